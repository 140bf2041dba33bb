//! How much memory this process may take, and the refusal of work that needs more.

use std::env;
use std::path::Path;

use anyhow::{Context, Result, bail};

use super::machine::{output, read};
use crate::terminal::bytes;

/// The user's word for how much there is, in place of what the system says.
const STATED: &str = "MODELCUT_MEMORY_MB";

/// What holds much of a model in memory.
#[derive(Clone, Copy)]
pub enum Work {
    Calibration,
    Tuning,
    Reference,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Room {
    /// What can be had before the system kills the process.
    most: u64,
    /// What can be had without swapping.
    free: u64,
    limit: Limit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Limit {
    Machine,
    Container,
    Stated,
}

impl Work {
    /// Where the system does not say how much there is, it passes.
    pub fn require_memory(self, subject: &str, need: u64) -> Result<()> {
        let Some(Room { most, limit, .. }) = room()?.filter(|room| room.most < need) else { return Ok(()) };
        let (cause, otherwise) = match self {
            Self::Calibration => (
                "calibration holds the activations of its samples and the rounded weights, which needs",
                r#"round without it: calibration = "none" (--calibration none)"#,
            ),
            Self::Tuning => (
                "tuning holds the activations and the gradients of its texts, which needs",
                "choose a precision in place of auto",
            ),
            Self::Reference => (
                "the reference that judges it holds all its weights, which needs",
                "release a smaller model, or a decoder with a lower `max_tokens`",
            ),
        };
        let (has, step) = match limit {
            Limit::Machine => ("this machine has free".to_owned(), "free some memory, or use a larger machine"),
            Limit::Container => ("this container's limit leaves".to_owned(), "raise that limit"),
            Limit::Stated => (format!("{STATED} allows"), "allow more"),
        };
        let (need, most) = (bytes(need), bytes(most));
        bail!(
            "{subject}: {cause} about {need} of memory, and {has} {most}\n\
             hint: {step}; or {otherwise}. To try all the same, set {STATED} above the estimate"
        )
    }
}

/// The memory that may still be taken without swapping, within any limit of a container.
pub fn free() -> Result<Option<u64>> {
    Ok(room()?.map(|room| room.free))
}

fn room() -> Result<Option<Room>> {
    if let Some(stated) = env::var(STATED).ok().filter(|stated| !stated.is_empty()) {
        let advice = || format!("{STATED}: `{stated}` is not a number\nhint: give whole megabytes, as in 8000");
        let most = number(&stated).with_context(advice)?.saturating_mul(1_000_000);
        return Ok(Some(Room { most, free: most, limit: Limit::Stated }));
    } else if cfg!(target_os = "macos") {
        let all = number(&output("sysctl", &["-n", "hw.memsize"]));
        return Ok(all.map(|most| Room { most, free: most / 2, limit: Limit::Machine }));
    }
    Ok(on_linux(Path::new("/")))
}

/// The tightest of the machine and of each control group around this process, in either version of those.
fn on_linux(root: &Path) -> Option<Room> {
    let (info, groups) = (read(root.join("proc/meminfo")), read(root.join("proc/self/cgroup")));
    let (free, swap) = (field(&info, "MemAvailable:")? * 1024, field(&info, "SwapFree:").unwrap_or(0) * 1024);
    let mut rooms = vec![Room { most: free + swap, free, limit: Limit::Machine }];
    for (line, mount, limit, used) in [
        ("0::/", "sys/fs/cgroup", "memory.max", "anon "),
        (":memory:/", "sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss "),
    ] {
        let own = groups.lines().find_map(|it| it.split_once(line)).map_or("", |(_, path)| path);
        for group in Path::new(own).ancestors().map(|group| root.join(mount).join(group)) {
            let Some(limit) = number(&read(group.join(limit))) else { continue };
            // The files that it has read count against it too, and are given up when need be.
            let free = limit.saturating_sub(field(&read(group.join("memory.stat")), used).unwrap_or(0));
            let swap = number(&read(group.join("memory.swap.max"))).map_or(swap, |most| most.min(swap));
            rooms.push(Room { most: free.saturating_add(swap), free, limit: Limit::Container });
        }
    }
    Some(Room { free: rooms.iter().map(|room| room.free).min()?, ..rooms.into_iter().min()? })
}

fn field(text: &str, name: &str) -> Option<u64> {
    number(text.lines().find_map(|line| line.strip_prefix(name))?.trim_end_matches("kB"))
}

fn number(text: &str) -> Option<u64> {
    text.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_tightest_limit_counts_less_what_is_in_use() {
        let root = tempfile::tempdir().unwrap();
        let with = |path: &str, text: &str| {
            fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            fs::write(root.path().join(path), text).unwrap();
            on_linux(root.path()).map(|room| (room.most, room.free, room.limit))
        };
        assert_eq!(with("proc/self/cgroup", "4:memory:/old\n0::/ci/job\n"), None);
        let machine = Some((10_240, 8192, Limit::Machine));
        assert_eq!(with("proc/meminfo", "MemAvailable:   8 kB\nSwapFree:   2 kB\n"), machine);
        assert_eq!(with("sys/fs/cgroup/ci/job/memory.max", "max\n"), machine);
        assert_eq!(with("sys/fs/cgroup/ci/memory.max", "5000\n"), Some((7048, 5000, Limit::Container)));
        with("sys/fs/cgroup/ci/memory.swap.max", "0\n");
        assert_eq!(
            with("sys/fs/cgroup/ci/memory.stat", "anon 1000\nfile 3000\n"),
            Some((4000, 4000, Limit::Container))
        );
        assert_eq!(
            with("sys/fs/cgroup/memory/old/memory.limit_in_bytes", "100\n"),
            Some((2148, 100, Limit::Container))
        );
    }
}
