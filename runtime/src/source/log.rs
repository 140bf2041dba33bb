//! Runs a build's commands into its log, and reads its progress from what they print.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};

use modelcut_fetch::redact;
use modelcut_io::progress::{Progress, Unit};
use modelcut_io::{AtPath, Error, one_line};

pub const FILE_NAME: &str = "build.log";

/// What a whole command advances its task by.
pub const STEPS: u64 = 1000;

/// How much of the log an error shows.
const SHOWN_LINES: usize = 12;
const SHOWN_CHARACTERS: usize = 240;

pub struct Log<'a> {
    label: &'a str,
    path: &'a Path,
    file: File,
    progress: &'a dyn Progress,
}

impl<'a> Log<'a> {
    pub fn create(path: &'a Path, label: &'a str, progress: &'a dyn Progress) -> Result<Self, Error> {
        Ok(Self { label, path, file: File::create(path).at(path)?, progress })
    }

    /// `step` is what the command is called. Errors show the paths in `work` from there, as it will be gone.
    pub fn run(&mut self, step: &str, total: Option<u64>, command: Command, work: &Path) -> Result<(), Error> {
        let task = self.progress.start(&format!("{step} {}", self.label), total, Unit::Steps);
        let (mut meter, mut excerpt) = (Meter::default(), Excerpt::default());
        let status = self.follow(command, |line| {
            task.advance(meter.read(line));
            excerpt.add(line);
        });
        let status = status.at(self.path)?;
        if status.success() {
            return Ok(());
        }
        let shown = |line: &String| {
            let line = line.replace(&format!("{}/", work.display()), "");
            format!("\n  {:.SHOWN_CHARACTERS$}", one_line(&line))
        };
        let lines = String::from_iter(excerpt.lines.iter().map(shown));
        let cause = format!("{} failed ({status}){lines}", step.to_lowercase());
        Err(Error::new(self.label, cause, format!("the whole log is {}", self.path.display())))
    }

    fn follow(&mut self, mut command: Command, mut watch: impl FnMut(&str)) -> io::Result<ExitStatus> {
        let words = [command.get_program()].into_iter().chain(command.get_args()).map(|word| word.to_string_lossy());
        writeln!(self.file, "$ {}", redacted(&Vec::from_iter(words).join(" ")))?;
        let (reader, writer) = io::pipe()?;
        let mut child = command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).spawn()?;
        // It holds the pipe open.
        drop(command);
        let copied = BufReader::new(reader).split(b'\n').try_for_each(|line| {
            let line = redacted(&String::from_utf8_lossy(&line?));
            watch(&line);
            writeln!(self.file, "{line}")
        });
        copied.and(child.wait())
    }
}

/// Without the password or the query of any URL in it. CMake's lists have `;` between their items.
pub fn redacted(text: &str) -> String {
    let item = |item: &str| if item.contains("://") { redact(item) } else { item.to_owned() };
    Vec::from_iter(text.split(' ').map(|word| Vec::from_iter(word.split(';').map(item)).join(";"))).join(" ")
}

/// The lines from the first error on, or else the last ones: a parallel build prints much after it has failed.
#[derive(Default)]
struct Excerpt {
    lines: VecDeque<String>,
    has_error: bool,
}

impl Excerpt {
    fn add(&mut self, line: &str) {
        let is_error = ["error:", "CMake Error", "undefined reference"].iter().any(|mark| line.contains(mark));
        if is_error && !self.has_error {
            self.lines.clear();
            self.has_error = true;
        }
        if !self.has_error && self.lines.len() == SHOWN_LINES {
            self.lines.pop_front();
        }
        if self.lines.len() < SHOWN_LINES && !line.trim().is_empty() {
            self.lines.push_back(line.to_owned());
        }
    }
}

/// Follows Ninja's `[12/340]` and Make's `[ 12%]`.
#[derive(Default)]
struct Meter {
    reached: u64,
    largest_total: u64,
}

impl Meter {
    /// How many steps further the line shows the build to be.
    fn read(&mut self, line: &str) -> u64 {
        let Some((done, total)) = fraction(line) else { return 0 };
        self.largest_total = self.largest_total.max(total);
        // A small build nested in this one counts its own steps.
        let steps = if total < self.largest_total / 2 { 0 } else { (done.min(total) * STEPS) / total.max(1) };
        let further = steps.saturating_sub(self.reached);
        self.reached += further;
        further
    }
}

fn fraction(line: &str) -> Option<(u64, u64)> {
    let (mark, _) = line.strip_prefix('[')?.split_once(']')?;
    let (done, total) = mark.split_once('/').or_else(|| Some((mark.strip_suffix('%')?, "100")))?;
    let number = |text: &str| text.trim().parse::<u32>().ok().map(u64::from);
    number(done).zip(number(total))
}
