//! Work on several files at once, since one core hashes more slowly than a disk reads.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::{panic, thread};

/// More would only make a disk seek.
const MOST_THREADS: usize = 8;

/// The result of `work` for each item, in their order, or else the first error. None is started after a failure.
///
/// Its threads are its own, because they wait for the disk, and a shared pool may be busy with a calibration.
pub fn side_by_side<I: Copy + Sync, T: Send, E: Send>(
    items: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> Result<T, E> + Sync,
) -> Result<Vec<T>, E> {
    let (items, next, has_failed) = (Vec::from_iter(items), AtomicUsize::new(0), AtomicBool::new(false));
    let take = || (!has_failed.load(Relaxed)).then(|| next.fetch_add(1, Relaxed)).filter(|&index| index < items.len());
    let perform = |index: usize| (index, work(items[index]).inspect_err(|_| has_failed.store(true, Relaxed)));
    let worker = || Vec::from_iter(std::iter::from_fn(take).map(perform));
    let threads = thread::available_parallelism().map_or(1, NonZeroUsize::get).min(MOST_THREADS).min(items.len());
    let mut results = thread::scope(|scope| {
        let others = Vec::from_iter((1..threads).map(|_| scope.spawn(worker)));
        let mut results = worker();
        results.extend(others.into_iter().flat_map(|it| it.join().unwrap_or_else(|cause| panic::resume_unwind(cause))));
        results
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
