//! Progress as a bar on a terminal, and as an occasional line in a log.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};
use modelcut_io::progress::{Progress, Task, Unit};

use super::{Terminal, inert};

const TICK: Duration = Duration::from_millis(120);
const BETWEEN_LOG_LINES: Duration = Duration::from_secs(10);

impl Progress for Terminal {
    fn start(&self, label: &str, total: Option<u64>, unit: Unit) -> Box<dyn Task> {
        let label = inert(label);
        if self.bars.is_hidden() {
            if total.is_none() {
                self.note(format!("  {label}"));
            }
            let started = Instant::now();
            return Box::new(Log { terminal: self.clone(), label, total, started, state: Mutex::new((0, started)) });
        }
        let template = match (total, unit) {
            (Some(_), Unit::Bytes) => "  {msg} [{bar:24}] {decimal_bytes}/{decimal_total_bytes}, {eta} left",
            (Some(_), Unit::Steps) => "  {msg} [{bar:24}] {percent}%, {eta} left",
            (None, Unit::Bytes) => "  {msg} {spinner} {decimal_bytes}",
            (None, Unit::Steps) => "  {msg} {spinner} {elapsed}",
        };
        let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = self.bars.add(total.map_or_else(ProgressBar::no_length, ProgressBar::new));
        bar.set_style(style.progress_chars("=> "));
        bar.set_message(label);
        bar.enable_steady_tick(TICK);
        Box::new(Bar(bar))
    }
}

/// It is cleared from the screen when it is dropped.
struct Bar(ProgressBar);

impl Task for Bar {
    fn advance(&self, amount: u64) {
        self.0.inc(amount);
    }
}

struct Log {
    terminal: Terminal,
    label: String,
    total: Option<u64>,
    started: Instant,
    /// How much is done, and when that was last said.
    state: Mutex<(u64, Instant)>,
}

impl Task for Log {
    fn advance(&self, amount: u64) {
        let (Some(total), Ok(mut state)) = (self.total, self.state.lock()) else { return };
        let (done, said) = &mut *state;
        *done += amount;
        if said.elapsed() >= BETWEEN_LOG_LINES && (1..total).contains(done) {
            *said = Instant::now();
            let share = *done as f64 / total as f64;
            let left = Duration::try_from_secs_f64(self.started.elapsed().as_secs_f64() * (1.0 - share) / share);
            let left = HumanDuration(left.unwrap_or_default());
            self.terminal.note(format!("  {}: {:.0}%, about {left} left", self.label, share * 100.0));
        }
    }
}

impl Terminal {
    /// Says whose each task is, as several steps report at once.
    pub fn named<'a>(&'a self, owner: &'a str) -> impl Progress {
        Named(owner, self)
    }
}

struct Named<'a>(&'a str, &'a Terminal);

impl Progress for Named<'_> {
    fn start(&self, label: &str, total: Option<u64>, unit: Unit) -> Box<dyn Task> {
        self.1.start(&format!("{}: {label}", self.0), total, unit)
    }
}
