//! The runner as a supervised child: one exchange at a time, within a deadline and a memory cap.

use std::collections::VecDeque;
use std::io::{self, BufReader, Read, Write};
use std::process::{Child, Command};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use super::bounds::Bounds;
use super::memory::{self, MB};
use super::{Failure, Output, wire};

/// How often a call in progress is checked against its bounds.
const CHECK_INTERVAL: Duration = Duration::from_millis(20);
/// How long a runner that has closed its pipes gets to finish dying.
const GRACE: Duration = Duration::from_secs(2);
const STDERR_BYTES: usize = 4096;
const STDERR_LINES: usize = 8;
/// What runtimes and drivers log on every start.
const ROUTINE: [&str; 6] = [
    "Resetting threadpool",
    "Registering override fallback regex",
    "Logging before InitGoogle",
    "INFO: [",
    "XDG_RUNTIME_DIR",
    "artificially reduced",
];

// The runner's exit statuses.
const REFUSED: i32 = 1;
const NO_DEVICE: i32 = 69;
const BAD_LIBRARY: i32 = 78;

pub struct Process {
    pub child: Child,
    requests: Sender<Vec<u8>>,
    replies: Receiver<io::Result<Output>>,
    stderr: Receiver<Vec<u8>>,
    pub bounds: Bounds,
    started: Instant,
    pub peak_memory: u64,
}

impl Process {
    pub fn start(mut command: Command, bounds: Bounds) -> Result<Self, Failure> {
        let program = command.get_program().display().to_string();
        let cannot_start = |error| Failure::CannotStart(format!("{program}: {error}"));
        let (child_stdin, mut stdin) = io::pipe().map_err(cannot_start)?;
        let (stdout, child_stdout) = io::pipe().map_err(cannot_start)?;
        let (log, child_stderr) = io::pipe().map_err(cannot_start)?;
        command.stdin(child_stdin).stdout(child_stdout).stderr(child_stderr);
        let child = command.spawn().map_err(cannot_start)?;

        // A write to a runner that hangs would block as surely as a read, so both happen on another thread.
        let (requests, pending) = mpsc::channel::<Vec<u8>>();
        let (answer, replies) = mpsc::channel();
        thread::spawn(move || {
            let mut stdout = BufReader::new(stdout);
            let mut exchange = |request: Vec<u8>| stdin.write_all(&request).and_then(|()| wire::reply(&mut stdout));
            pending.into_iter().try_for_each(|request| answer.send(exchange(request)))
        });
        let (tail_sender, stderr) = mpsc::channel();
        thread::spawn(move || tail_sender.send(tail(log)));
        Ok(Self { child, requests, replies, stderr, bounds, started: Instant::now(), peak_memory: 0 })
    }

    /// `asked` is when the input that this request serves was given, if it serves one.
    pub fn exchange(&mut self, request: Vec<u8>, asked: Option<Instant>) -> Result<Output, Failure> {
        let sent = Instant::now();
        if self.requests.send(request).is_err() {
            return Err(self.cause_of_exit());
        }
        loop {
            let reply = match self.replies.recv_timeout(CHECK_INTERVAL) {
                Ok(Ok(output)) => Some(output),
                Err(RecvTimeoutError::Timeout) => None,
                Ok(Err(error)) if error.kind() == io::ErrorKind::InvalidData => {
                    self.stop();
                    return Err(Failure::Contract(error.to_string()));
                }
                Ok(Err(_)) | Err(RecvTimeoutError::Disconnected) => return Err(self.cause_of_exit()),
            };
            self.enforce_bounds(sent, asked)?;
            if let Some(output) = reply {
                return Ok(output);
            }
        }
    }

    fn enforce_bounds(&mut self, sent: Instant, asked: Option<Instant>) -> Result<(), Failure> {
        self.peak_memory = self.peak_memory.max(memory::resident(self.child.id()).unwrap_or(0));
        if self.peak_memory > self.bounds.memory_mb * MB {
            self.stop();
            return Err(Failure::OverMemory { used_mb: self.peak_memory.div_ceil(MB), cap_mb: self.bounds.memory_mb });
        }
        let deadlines =
            [(self.started, self.bounds.total, "deadline_seconds"), (sent, self.bounds.call, "call_seconds")];
        let first_token = asked.map(|asked| (asked, self.bounds.first_token, "first_token_seconds"));
        let mut deadlines = deadlines.into_iter().chain(first_token);
        if let Some((_, limit, setting)) = deadlines.find(|(since, limit, _)| since.elapsed() > *limit) {
            self.stop();
            return Err(Failure::Hung { seconds: limit.as_secs(), setting, stderr: self.stderr_tail() });
        }
        Ok(())
    }

    /// Why the runner stopped answering.
    fn cause_of_exit(&mut self) -> Failure {
        // Its stderr closes when it ends, so this waits for the true exit status before anything is killed.
        let stderr = self.stderr_tail();
        let _ = self.child.kill();
        match self.child.wait() {
            Ok(status) if status.code() == Some(REFUSED) => Failure::Refused { stderr },
            Ok(status) if status.code() == Some(NO_DEVICE) => Failure::NoDevice,
            Ok(status) if status.code() == Some(BAD_LIBRARY) => Failure::BadLibrary { stderr },
            Ok(status) => Failure::Crashed { status: status.to_string(), stderr },
            Err(error) => Failure::Crashed { status: error.to_string(), stderr },
        }
    }

    /// The last lines of stderr, each indented on a line of its own.
    fn stderr_tail(&self) -> String {
        let bytes = self.stderr.recv_timeout(GRACE).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let telling = |line: &&str| !line.trim().is_empty() && !ROUTINE.iter().any(|words| line.contains(words));
        let lines: Vec<&str> = text.lines().filter(telling).collect();
        lines.iter().skip(lines.len().saturating_sub(STDERR_LINES)).flat_map(|line| ["\n  ", line]).collect()
    }

    fn stop(&mut self) {
        // Either fails only if the runner has already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Reads to the end, and keeps only the last bytes however much is written.
fn tail(log: impl Read) -> Vec<u8> {
    let mut kept = VecDeque::with_capacity(STDERR_BYTES);
    for byte in BufReader::new(log).bytes().map_while(Result::ok) {
        if kept.len() == STDERR_BYTES {
            kept.pop_front();
        }
        kept.push_back(byte);
    }
    kept.into()
}
