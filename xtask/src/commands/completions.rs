//! `modelcut completions`

use anyhow::Result;
use clap_complete::Shell;

use crate::status::Status;
use crate::terminal::Terminal;

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_enum, ignore_case = true)]
    shell: Shell,
}

pub fn run(args: Args, mut cli: clap::Command, terminal: &Terminal) -> Result<Status> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut cli, "modelcut", &mut script);
    terminal.print(String::from_utf8(script)?)?;
    Ok(Status::Pass)
}
