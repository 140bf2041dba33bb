//! How many threads a runner gets if nobody says.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};
use std::{iter, thread};

/// Phones have about four fast cores, and more threads than that rarely help.
const MOST: NonZeroUsize = NonZeroUsize::new(4).unwrap();

/// Many of a scheduler's time slices.
const TRIAL: Duration = Duration::from_millis(60);
/// A thread that takes this long to read the clock again had lost its core.
const PAUSE: Duration = Duration::from_micros(200);

pub fn usual() -> NonZeroUsize {
    thread::available_parallelism().map_or(NonZeroUsize::MIN, |cores| cores.min(MOST))
}

/// As many of the usual ones as can run at once just now.
///
/// It tries them, since the load that a container reports is its host's.
pub fn on_free_cores() -> NonZeroUsize {
    let end = Instant::now() + TRIAL;
    let spin = || time_on_a_core(iter::repeat_with(Instant::now).take_while(|now| *now < end));
    thread::scope(|scope| {
        let threads: Vec<_> = (0..usual().get()).map(|_| scope.spawn(spin)).collect();
        whole_cores(threads.into_iter().filter_map(|thread| thread.join().ok()).sum())
    })
}

fn time_on_a_core(mut readings: impl Iterator<Item = Instant>) -> Duration {
    let Some(mut last) = readings.next() else { return Duration::ZERO };
    readings.map(|now| now - std::mem::replace(&mut last, now)).filter(|step| *step < PAUSE).sum()
}

/// Even an idle machine takes a little of the trial's time.
fn whole_cores(worked: Duration) -> NonZeroUsize {
    NonZeroUsize::new((worked.div_duration_f64(TRIAL) + 0.25) as usize).unwrap_or(NonZeroUsize::MIN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_core_that_is_shared_is_not_counted() {
        let start = Instant::now();
        // A reading every 0.1 ms, but for the slices of 3 ms that another process takes.
        let readings = |is_shared: bool| {
            let ticks = (0..580).filter(move |tick| !is_shared || tick / 30 % 2 == 0);
            ticks.map(move |tick| start + Duration::from_micros(100 * tick))
        };
        let cores = |threads: &[bool]| whole_cores(threads.iter().map(|&it| time_on_a_core(readings(it))).sum()).get();
        assert_eq!([cores(&[false, false]), cores(&[false, true]), cores(&[true])], [2, 1, 1]);
        assert_eq!([cores(&[false; 4]), cores(&[false, false, false, true])], [4, 3]);
    }
}
