//! Runs independent steps side by side, as far as the cores and the memory allow.

use std::num::NonZeroUsize;
use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc;
use std::thread;

use anyhow::Result;

use super::memory::free;

#[derive(Clone, Copy, Default)]
pub struct Budget {
    /// The most steps at once; by default, one for each core.
    pub jobs: Option<NonZeroUsize>,
    /// What they may hold together; by default, three quarters of what is free.
    pub memory_bytes: Option<u64>,
}

/// The result of `work` for each item, in their order, or else the first error.
///
/// Items start in order. One that needs more `memory` than the whole budget runs alone. After a failure none is
/// started, but those under way end, so that their results reach the cache.
pub fn map<I: Sync, T: Send>(
    items: &[I],
    budget: Budget,
    memory: impl Fn(&I) -> u64,
    work: impl Fn(&I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let jobs = budget.jobs.or(thread::available_parallelism().ok()).map_or(1, usize::from);
    let room = budget.memory_bytes.unwrap_or(free()?.unwrap_or(0) / 4 * 3);
    let (report, reports) = mpsc::channel();
    thread::scope(|scope| {
        let (mut threads, mut running, mut held) = (Vec::new(), 0, 0u64);
        'items: for item in items {
            let need = memory(item);
            while running >= jobs || running > 0 && held.saturating_add(need) > room {
                let Ok((freed, true)) = reports.recv() else { break 'items };
                (running, held) = (running - 1, held - freed);
            }
            (running, held) = (running + 1, held + need);
            let (report, work) = (&report, &work);
            threads.push(scope.spawn(move || {
                // Even a step that panics must report, or the wait above would never end.
                let ending = panic::catch_unwind(AssertUnwindSafe(|| work(item)));
                report.send((need, matches!(ending, Ok(Ok(_))))).ok();
                ending.unwrap_or_else(|cause| panic::resume_unwind(cause))
            }));
        }
        threads.into_iter().map(|thread| thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause))).collect()
    })
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU64;
    use std::sync::atomic::Ordering::SeqCst;
    use std::sync::{Barrier, Mutex};
    use std::time::Duration;

    use super::*;

    fn budget(jobs: usize, memory_bytes: u64) -> Budget {
        Budget { jobs: NonZeroUsize::new(jobs), memory_bytes: Some(memory_bytes) }
    }

    #[test]
    fn steps_that_fit_run_together_and_their_results_keep_their_order() {
        let all_three = Barrier::new(3);
        let work = |&item: &u64| {
            all_three.wait();
            Ok(item * 2)
        };
        assert_eq!(map(&[30, 20, 50], budget(3, 100), |&item| item, work).unwrap(), [60, 40, 100]);
    }

    #[test]
    fn the_budget_is_passed_only_by_a_step_that_runs_alone() {
        let held = AtomicU64::new(0);
        let work = |&need: &u64| {
            held.fetch_add(need, SeqCst);
            thread::sleep(Duration::from_millis(5));
            Ok(held.fetch_sub(need, SeqCst))
        };
        let needs = [60, 30, 60, 500, 10, 90, 40, 40, 40];
        let peaks = map(&needs, budget(8, 100), |&need| need, work).unwrap();
        assert!(peaks.iter().zip(needs).all(|(&peak, need)| peak <= need.max(100)), "{peaks:?}");
    }

    #[test]
    fn a_failure_starts_nothing_more() {
        let started = Mutex::new(Vec::new());
        let work = |&item: &u64| {
            started.lock().unwrap().push(item);
            anyhow::ensure!(item != 2, "two");
            Ok(())
        };
        assert_eq!(map(&[1, 2, 3], budget(1, 100), |_| 1, work).unwrap_err().to_string(), "two");
        assert_eq!(*started.lock().unwrap(), [1, 2]);
    }
}
