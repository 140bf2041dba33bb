//! Generates Rust for our declarations of the FlatBuffers tables in `schemas/`.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=schemas");
    let mut schemas = fs::read_dir("schemas")?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    schemas.sort();
    let declarations = planus_translation::translate_files(&schemas).ok_or("a schema does not parse")?;
    let code = planus_codegen::generate_rust(&declarations, false)?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("tables.rs"), code)?;
    Ok(())
}
