//! The rules of `docs/architecture.md` that can be read off the source.

use std::fs;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The folder of each crate but the program.
fn libraries() -> Vec<String> {
    let workspace = read("Cargo.toml");
    let folders = workspace.lines().filter_map(|line| line.split_once("path = \"")?.1.split('"').next());
    folders.map(str::to_owned).collect()
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(repository().join(path)).unwrap()
}

/// Each Rust or C++ file at or below `path`, with its text.
fn files(path: impl AsRef<Path>) -> Vec<(PathBuf, String)> {
    let entries = WalkDir::new(repository().join(path)).into_iter().map(|entry| entry.unwrap().into_path());
    let is_code = |path: &PathBuf| path.extension().is_some_and(|it| ["rs", "cpp", "h"].iter().any(|ours| it == *ours));
    let files: Vec<_> = entries.filter(is_code).map(|path| (path.clone(), read(path))).collect();
    assert!(!files.is_empty());
    files
}

/// As [`files`], without comments and unit tests.
pub fn sources(path: &str) -> Vec<(PathBuf, String)> {
    let code = |text: String| {
        let lines = text.lines().take_while(|line| *line != "#[cfg(test)]");
        Vec::from_iter(lines.filter(|line| !line.trim_start().starts_with("//"))).join("\n")
    };
    files(path).into_iter().map(|(path, text)| (path, code(text))).collect()
}

pub fn source_folders() -> impl Iterator<Item = String> {
    libraries().into_iter().chain(["xtask".to_owned()]).map(|folder| format!("{folder}/src"))
}

#[track_caller]
fn assert_never_names(folder: &str, words: &[&str]) {
    for (path, code) in sources(folder) {
        let named: Vec<_> = words.iter().filter(|word| code.contains(*word)).collect();
        assert!(named.is_empty(), "{} names {named:?}", path.display());
    }
}

#[test]
fn each_crate_uses_exactly_the_crates_that_the_page_allows() {
    let page = read("docs/architecture.md");
    for folder in libraries() {
        let row = page.lines().find(|line| line.starts_with(&format!("| `{folder}/`"))).expect("a row for each crate");
        let allowed = row.trim_end_matches([' ', '|']).rsplit("| ").next().unwrap();
        let manifest = read(format!("{folder}/Cargo.toml"));
        let mut used: Vec<&str> =
            manifest.lines().filter_map(|line| line.strip_prefix("modelcut-")?.split(['.', ' ']).next()).collect();
        let mut allowed: Vec<&str> = allowed.split(", ").filter(|name| *name != "nothing").collect();
        used.sort();
        allowed.sort();
        assert_eq!(used, allowed, "{folder}");
    }
}

#[test]
fn an_architecture_names_no_backend_and_no_precision() {
    for folder in ["exporter/src/import", "exporter/src/ir"] {
        assert_never_names(folder, &["Backend", "Precision", "target::", "quant::"]);
    }
}

#[test]
fn lowering_names_no_architecture() {
    for folder in
        ["exporter/src/target/executorch", "exporter/src/quant", "exporter/src/calibrate", "exporter/src/passes"]
    {
        assert_never_names(folder, &[".architecture", "model_type"]);
    }
}

#[test]
fn only_an_importer_knows_the_task_or_reads_a_configuration() {
    for folder in ["ir", "passes", "quant", "calibrate", "target"] {
        assert_never_names(&format!("exporter/src/{folder}"), &["Interface::", "import::"]);
    }
}

#[test]
fn what_only_reads_or_decides_runs_nothing() {
    let readers = ["verify/audit/src", "verify/report/src"];
    for folder in readers.into_iter().chain(["manifests/src", "fleet/src", "exporter/src"]) {
        assert_never_names(folder, &["process::", "modelcut_runtime"]);
    }
}

#[test]
fn an_export_maps_no_file_and_knows_neither_the_time_nor_the_number_of_threads() {
    let time = ["Instant", "SystemTime", "Timestamp::now", "rand::rng(", "rand::random"];
    let threads = ["available_parallelism", "current_num_threads"];
    for folder in ["exporter/src", "artifacts/formats/src/pte/write"] {
        assert_never_names(folder, &[&["mmap", "Mmap"][..], &time, &threads].concat());
    }
}

#[test]
fn no_build_script_starts_a_program() {
    for folder in libraries().into_iter().chain(["xtask".to_owned()]) {
        let script = format!("{folder}/build.rs");
        if repository().join(&script).exists() {
            assert_never_names(&script, &["process::", "cc::", "cmake::", "reqwest"]);
        }
    }
}

#[test]
fn the_executorch_runner_knows_no_method_by_name() {
    for file in ["runtime/runner/main.cpp", "runtime/runner/wire.h"] {
        assert_never_names(file, &["forward", "token", "encode", "decode", "get_max", "get_eos"]);
    }
}

#[test]
fn the_only_server_that_the_code_knows_is_the_hub_and_releases_on_github() {
    // The others name formats, and are never asked.
    let known =
        ["huggingface.co", "hf.co", "github.com", "example.com", "in-toto.io", "slsa.dev", "docs.oasis-open.org"];
    for (path, code) in source_folders().flat_map(|folder| sources(&folder)) {
        for rest in code.split("https://").skip(1) {
            let host = rest.split(|c: char| !c.is_ascii_alphanumeric() && !".-".contains(c)).next().unwrap();
            let is_host = host.trim_matches('.').contains('.');
            assert!(!is_host || known.contains(&host), "{} names {host}", path.display());
        }
    }
}

#[test]
fn libraries_print_nothing_and_never_end_the_program() {
    for folder in libraries() {
        let words = ["print!(", "println!(", "dbg!(", "io::stdout", "io::stderr", "process::exit"];
        assert_never_names(&format!("{folder}/src"), &words);
        let manifest = read(format!("{folder}/Cargo.toml"));
        assert!(["anyhow", "clap", "indicatif"].iter().all(|name| !manifest.contains(name)), "{folder}");
    }
}

#[test]
fn the_pipeline_knows_no_command_and_no_stage_starts_a_run() {
    assert_never_names("xtask/src/pipeline", &["commands::", "clap"]);
    assert_never_names("xtask/src/pipeline/stages", &["Run::attempt"]);
}

#[test]
fn every_file_says_what_it_is_for() {
    for (path, text) in source_folders().flat_map(files) {
        assert!(text.starts_with("//! "), "{}", path.display());
    }
}

#[test]
fn the_page_on_the_command_line_has_every_command() {
    let (help, page) = (crate::modelcut(repository(), "--help", 0), read("docs/reference/cli.md"));
    let listing = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands: Vec<&str> = listing.filter_map(|line| line.split_whitespace().next()).collect();
    assert!(commands.contains(&"release"), "{help}");
    for command in commands.into_iter().filter(|command| *command != "help") {
        assert!(page.contains(&format!("`{command} ")), "{command}");
    }
}
