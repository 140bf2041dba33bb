//! Lists the files of `ledger/`, so that adding a fix means adding one file.

use std::error::Error;
use std::fmt::Write;
use std::path::PathBuf;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=ledger");
    let mut list = String::new();
    for entry in fs::read_dir("ledger")? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if name.ends_with(".toml") {
            writeln!(list, r#"("{name}", include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/ledger/{name}"))),"#)?;
        }
    }
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("ledger.rs"), format!("&[{list}]"))?;
    Ok(())
}
