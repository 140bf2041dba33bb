//! The machine that a bench ran on.

use std::env::consts::{ARCH, OS};
use std::fs;
use std::process::Command;

use modelcut_manifests::fleet::bench::Machine;
use modelcut_manifests::smoke::GpuDevice;

/// Without a `name` it goes by its CPU, since a host's own name may be private.
pub fn this_machine(name: Option<String>, gpu: Option<GpuDevice>) -> Machine {
    let (cpu, memory_bytes) = if cfg!(target_os = "macos") {
        (sysctl("machdep.cpu.brand_string"), sysctl("hw.memsize").and_then(|size| size.parse().ok()))
    } else {
        let kibibytes =
            field("/proc/meminfo", "MemTotal").and_then(|size| size.trim_end_matches(" kB").parse::<u64>().ok());
        let part = || Some(format!("{ARCH} part {}", field("/proc/cpuinfo", "CPU part")?));
        (field("/proc/cpuinfo", "model name").or_else(part), kibibytes.map(|size| size * 1024))
    };
    let cpu = cpu.filter(|cpu| !cpu.is_empty() && cpu != "unknown").unwrap_or_else(|| format!("{OS}-{ARCH}"));
    Machine {
        name: name.unwrap_or_else(|| cpu.clone()),
        platform: OS.to_owned(),
        cpu,
        cores: std::thread::available_parallelism().map_or(1, usize::from),
        memory_mb: memory_bytes.map(|bytes| bytes / 1_000_000),
        gpu,
    }
}

fn field(file: &str, key: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    text.lines()
        .filter_map(|line| line.split_once(':'))
        .find(|(name, _)| name.trim() == key)
        .map(|(_, value)| value.trim().to_owned())
}

fn sysctl(name: &str) -> Option<String> {
    Some(String::from_utf8(Command::new("sysctl").args(["-n", name]).output().ok()?.stdout).ok()?.trim().to_owned())
}
