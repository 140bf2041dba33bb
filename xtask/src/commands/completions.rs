//! `modelcut completions`

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use crate::Cli;
use crate::status::Status;
use crate::terminal::Terminal;

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_enum, ignore_case = true)]
    shell: Shell,
}

pub fn run(args: Args, terminal: &Terminal) -> Result<Status> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "modelcut", &mut script);
    terminal.print(String::from_utf8(script)?)?;
    Ok(Status::Passed)
}
