//! The command line, and the pipeline: the one place that knows the order of a release's steps.

mod commands;
mod pages;
mod pipeline;
mod status;
mod summary;
mod terminal;

use std::process::ExitCode;

use clap::Parser;

use crate::commands::Cli;
use crate::terminal::Terminal;

fn main() -> ExitCode {
    modelcut_smoke::forbid_telemetry();
    modelcut_smoke::count_threads();
    let Cli { command, quiet } = match Cli::try_parse() {
        Ok(cli) => cli,
        // A complaint quotes the arguments, so it is shown as any other error is.
        Err(error) if error.use_stderr() => {
            Terminal::new(false).note(error.to_string().trim_end());
            return status::of_error(&error.into());
        }
        Err(help) => help.exit(),
    };
    let terminal = Terminal::new(quiet);
    match command.run(&terminal) {
        Ok(status) => status::exit_code(status),
        Err(error) => {
            terminal.note(format!("error: {error:#}"));
            status::of_error(&error)
        }
    }
}
