//! What a release needs to know of the machine that it runs on.

use std::fs;
use std::path::Path;
use std::process::Command;

/// Its name, kernel and CPU: a cache may be shared, and a test that passed elsewhere says nothing of this machine.
pub fn identity() -> String {
    let cpu = read("/proc/cpuinfo");
    let is_lasting =
        |line: &&str| ["model name", "flags", "Features", "CPU part"].iter().any(|it| line.starts_with(it));
    output("uname", &["-a"]) + &String::from_iter(cpu.lines().take_while(|line| !line.is_empty()).filter(is_lasting))
}

pub fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

pub fn output(program: &str, arguments: &[&str]) -> String {
    let output = Command::new(program).args(arguments).output();
    output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default()
}
