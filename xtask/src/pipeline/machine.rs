//! What a release needs to know of the machine that it runs on.

use std::fs;
use std::path::Path;
use std::process::Command;

pub const MB: u64 = 1_000_000;

/// The memory that may still be taken, within any limit of a container. On macOS, half of all there is.
pub fn free_memory() -> Option<u64> {
    let number = |text: &str| text.trim().trim_end_matches("kB").trim().parse::<u64>().ok();
    if cfg!(target_os = "macos") {
        return Some(number(&output("sysctl", &["-n", "hw.memsize"]))? / 2);
    }
    let host = number(read("/proc/meminfo").lines().find_map(|line| line.strip_prefix("MemAvailable:"))?)? * 1024;
    let groups = read("/proc/self/cgroup");
    let group = Path::new("/sys/fs/cgroup").join(groups.lines().find_map(|it| it.strip_prefix("0::/")).unwrap_or(""));
    let limits = group.ancestors().map(|group| group.join("memory.max"));
    let limits = limits.chain(["/sys/fs/cgroup/memory/memory.limit_in_bytes".into()]);
    Some(limits.filter_map(|file| number(&read(file))).fold(host, u64::min))
}

/// Its name, kernel and CPU: a cache may be shared, and a test that passed elsewhere says nothing of this machine.
pub fn identity() -> String {
    let cpu = read("/proc/cpuinfo");
    let is_lasting =
        |line: &&str| ["model name", "flags", "Features", "CPU part"].iter().any(|it| line.starts_with(it));
    output("uname", &["-a"]) + &String::from_iter(cpu.lines().take_while(|line| !line.is_empty()).filter(is_lasting))
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

fn output(program: &str, arguments: &[&str]) -> String {
    let output = Command::new(program).args(arguments).output();
    output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default()
}
