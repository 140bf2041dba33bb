//! The rules of `docs/architecture.md` that can be read off the source.

use std::fs;
use std::path::{Path, PathBuf};

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Each Rust file below `folder`, without its comments.
fn sources(folder: impl AsRef<Path>) -> Vec<(PathBuf, String)> {
    let entries = repository().join(folder).read_dir().unwrap().map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| match path.extension() {
        None => sources(path),
        Some(extension) if extension == "rs" => {
            let text = fs::read_to_string(&path).unwrap();
            vec![(
                path,
                text.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n"),
            )]
        }
        Some(_) => Vec::new(),
    };
    entries.flat_map(read).collect()
}

#[track_caller]
fn assert_never_names(folder: &str, words: &[&str]) {
    let files = sources(folder);
    assert!(!files.is_empty());
    for (path, code) in files {
        let named: Vec<_> = words.iter().filter(|word| code.contains(*word)).collect();
        assert!(named.is_empty(), "{} names {named:?}", path.display());
    }
}

#[test]
fn each_crate_uses_exactly_the_crates_that_the_page_allows() {
    let page = fs::read_to_string(repository().join("docs/architecture.md")).unwrap();
    let folders = repository().read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    for folder in folders.filter(|folder| folder != "xtask" && repository().join(folder).join("Cargo.toml").exists()) {
        let row = page.lines().find(|line| line.starts_with(&format!("| `{folder}/`"))).expect("a row for each crate");
        let allowed = row.trim_end_matches([' ', '|']).rsplit("| ").next().unwrap();
        let manifest = fs::read_to_string(repository().join(&folder).join("Cargo.toml")).unwrap();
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
    for folder in ["exporter/src/arch", "exporter/src/graph"] {
        assert_never_names(folder, &["Backend", "Precision", "lower::", "quant::"]);
    }
}

#[test]
fn lowering_names_no_architecture() {
    for folder in ["exporter/src/lower", "exporter/src/quant", "exporter/src/calibrate", "exporter/src/eval"] {
        assert_never_names(folder, &["arch::", ".architecture", "model_type"]);
    }
}

#[test]
fn the_audit_and_the_fleet_run_nothing() {
    for folder in ["verify/src/binary", "verify/src/compat", "fleet/src"] {
        assert_never_names(folder, &["process::", "modelcut_runtime"]);
    }
}

#[test]
fn libraries_print_nothing() {
    for folder in ["manifests", "artifacts", "exporter", "runtime", "verify", "fleet"] {
        assert_never_names(&format!("{folder}/src"), &["print!(", "println!(", "dbg!("]);
    }
}
