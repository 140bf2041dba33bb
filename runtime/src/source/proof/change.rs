//! What a commit changed, hunk by hunk, and what has become of each hunk since.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use modelcut_io::Error;

use crate::source::git::Git;

/// Forks leave these behind when they take a fix, and no runtime is built from them.
const UNBUILT_FOLDERS: [&str; 4] = ["test", "tests", "docs", "examples"];
const UNBUILT_ENDINGS: [&str; 2] = [".md", ".rst"];

/// From the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Intact,
    /// The code around it has moved on, and all of the hunk's own lines are still there.
    Edited,
    /// Some of its lines are not there, and the code is not as it was either.
    Gone,
    /// The code is as it was before the commit.
    Undone,
}

pub struct Change {
    files: Vec<(String, Vec<Hunk>)>,
}

/// Each text is whole lines, as [`normalize`] gives them.
struct Hunk {
    /// With the lines around the change. `None` if the file's other side has the same text somewhere.
    before: Option<String>,
    after: Option<String>,
    /// Single lines that only one side of the file has.
    added: Vec<String>,
    removed: Vec<String>,
}

impl Change {
    /// Against its first parent. `None` if the repository cannot show that.
    pub fn of(git: &Git, commit: &str) -> Option<Self> {
        let parent = format!("{commit}^");
        let diff = |options: &[&str], path: &[&str]| {
            let start = ["diff-tree", "-r", "--no-renames", "--ignore-submodules"];
            git.run(start.iter().chain(options).chain(&[&parent, commit, "--"]).chain(path)).ok()
        };
        let names = diff(&["--name-only", "-z"], &[])?;
        let (built, unbuilt): (Vec<&str>, Vec<&str>) = names.split_terminator('\0').partition(|name| is_built(name));
        let file = |name: &str| {
            let [old, new] = [&parent, commit].map(|side| text_at(git, side, name));
            let patch = diff(&["--patch", "--unified=2"], &[name])?;
            let hunks = patch.split("\n@@").skip(1).map(|hunk| Hunk::parse(hunk, &old, &new));
            Some((name.to_owned(), Vec::from_iter(hunks.filter(Hunk::is_telling))))
        };
        let names = if built.is_empty() { unbuilt } else { built };
        Some(Self { files: names.into_iter().map(file).collect::<Option<_>>()? })
    }

    /// The file of each hunk.
    pub fn files(&self) -> impl Iterator<Item = &str> + Clone {
        self.files.iter().flat_map(|(name, hunks)| hunks.iter().map(|_| name.as_str()))
    }

    /// Before the patches.
    pub fn fates_in_commit(&self, git: &Git) -> Vec<Fate> {
        let fates = |(name, hunks): &(String, Vec<Hunk>)| fates(hunks, &text_at(git, "HEAD", name));
        self.files.iter().flat_map(fates).collect()
    }

    pub fn fates_on_disk(&self, folder: &Path) -> Result<Vec<Fate>, Error> {
        let mut all = Vec::new();
        for (name, hunks) in &self.files {
            let path = folder.join(name);
            // As git has them, a link is the name of its target, and what is no file is empty.
            let bytes = match fs::read_link(&path).map(|to| to.into_os_string().into_encoded_bytes()) {
                Ok(target) => target,
                Err(_) => match fs::read(&path) {
                    Err(error) if error.kind() == ErrorKind::PermissionDenied => return Err(Error::io(path, error)),
                    bytes => bytes.unwrap_or_default(),
                },
            };
            all.extend(fates(hunks, &normalize(String::from_utf8_lossy(&bytes).lines())));
        }
        Ok(all)
    }
}

impl Hunk {
    /// `hunk` begins within its `@@` line.
    fn parse(hunk: &str, old: &str, new: &str) -> Self {
        let lines = |marks: &'static [char]| hunk.lines().skip(1).filter_map(move |line| line.strip_prefix(marks));
        let unless_in = |other: &str, text: String| (!other.contains(&text)).then_some(text);
        let own = |marks, other| lines(marks).filter_map(|line| unless_in(other, normalize([line]))).collect();
        Self {
            before: unless_in(new, normalize(lines(&[' ', '-']))),
            after: unless_in(old, normalize(lines(&[' ', '+']))),
            added: own(&['+'], old),
            removed: own(&['-'], new),
        }
    }

    /// One that changes only white space reads the same with and without the fix, and would be found in any text.
    fn is_telling(&self) -> bool {
        self.before.is_some() || self.after.is_some()
    }

    fn fate(&self, text: &str) -> Fate {
        let has = |block: &Option<String>| block.as_ref().is_some_and(|block| text.contains(block));
        let count = |lines: &[String]| lines.iter().filter(|line| text.contains(*line)).count();
        let (kept, returned) = (count(&self.added), count(&self.removed));
        let has_returned = returned > 0 && returned == self.removed.len();
        // Lines taken from the end of a file, or a whole file, leave no text of their own.
        let is_only_a_removal = self.after.is_none() && self.added.is_empty() && returned == 0;
        if has(&self.after) || (is_only_a_removal && !has(&self.before)) {
            Fate::Intact
        } else if has(&self.before) || (has_returned && kept == 0) {
            Fate::Undone
        } else if kept == self.added.len() && returned == 0 && kept + self.removed.len() > 0 {
            Fate::Edited
        } else {
            Fate::Gone
        }
    }
}

fn fates(hunks: &[Hunk], text: &str) -> Vec<Fate> {
    hunks.iter().map(|hunk| hunk.fate(text)).collect()
}

fn is_built(path: &str) -> bool {
    !path.split('/').any(|part| UNBUILT_FOLDERS.contains(&part)) && !UNBUILT_ENDINGS.iter().any(|it| path.ends_with(it))
}

/// Empty if the commit has no such file.
fn text_at(git: &Git, commit: &str, path: &str) -> String {
    normalize(git.run(["cat-file", "blob", &format!("{commit}:{path}")]).unwrap_or_default().lines())
}

/// Without indentation or blank lines, and with a line's end on both sides of each line, so that only whole lines match.
fn normalize<'a>(lines: impl IntoIterator<Item = &'a str>) -> String {
    let lines = lines.into_iter().map(str::trim).filter(|line| !line.is_empty());
    lines.fold("\n".to_owned(), |text, line| text + line + "\n")
}
