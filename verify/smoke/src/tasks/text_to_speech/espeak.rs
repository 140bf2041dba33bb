//! From text to phonemes through the user's `espeak-ng`, on whose phonemes Piper's voices were trained.

use std::io::{self, Write};
use std::process::{Command, Stdio};

use modelcut_io::{Error, one_line};

const PROGRAM: &str = "espeak-ng";
const MARKS: [char; 6] = ['.', '?', '!', ',', ':', ';'];
const CLOSERS: [char; 6] = ['"', '\'', '”', '’', ')', '»'];

/// The program drops the mark that ends a clause, and a voice needs it, so each clause is asked for alone.
pub fn phonemes(text: &str, voice: &str) -> Result<String, Error> {
    let (words, mut phonemes) = (Vec::from_iter(text.split_whitespace()), Vec::new());
    for clause in words.split_inclusive(|word| mark(word).is_some()) {
        let spoken = without_language_tags(&run(&clause.join(" "), voice)?);
        let ending = clause.last().and_then(|word| mark(word)).map(String::from).unwrap_or_default();
        phonemes.push(Vec::from_iter(spoken.split_whitespace()).join(" ") + &ending);
    }
    Ok(phonemes.join(" "))
}

fn mark(word: &str) -> Option<char> {
    word.trim_end_matches(CLOSERS).chars().next_back().filter(|last| MARKS.contains(last))
}

/// A foreign word stands between tags such as `(en)`.
fn without_language_tags(phonemes: &str) -> String {
    phonemes.split(['(', ')']).step_by(2).collect()
}

fn run(clause: &str, voice: &str) -> Result<String, Error> {
    let exchange = || -> io::Result<_> {
        let mut command = Command::new(PROGRAM);
        command.args(["-q", "--ipa", "-b", "1", "--stdin", "-v", voice]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        // It reads all before it writes. If it ends early, its status says why.
        let _ = child.stdin.take().map(|mut input| writeln!(input, "{clause}"));
        child.wait_with_output()
    };
    let hint = "install it (apt install espeak-ng, or brew install espeak-ng), or write IPA phonemes in [[ ]]";
    let output = exchange().map_err(|error| Error::new(PROGRAM, error, hint))?;
    if !output.status.success() {
        let said = one_line(String::from_utf8_lossy(&output.stderr).trim());
        return Err(Error::new(
            format!("{PROGRAM} -v {voice:?}"),
            said,
            "`espeak-ng --voices` lists those that it has",
        ));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
