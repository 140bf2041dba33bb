//! Calibration is done once for all that would do it alike, and not at all where memory cannot hold it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::thread;

use tempfile::TempDir;

use crate::gguf::{self, SMOLLM};
use crate::harness::{checkpoint, scale_tensors};
use crate::support::Tiny;

const TEXT: &str = "reusing the sampled text";
const STATISTICS: &str = "reusing the statistics";
const LAYERS: &str = "reusing the rounded layers";

/// A folder to work in, with a cache of its own.
struct Desk {
    model: TempDir,
    folder: TempDir,
    memory_mb: &'static str,
}

impl Desk {
    fn of(model: TempDir) -> Self {
        Self { model, folder: TempDir::new().unwrap(), memory_mb: "" }
    }

    /// Its manifest releases one GGUF file, which needs no runtime.
    fn decoder(precision: &str) -> Self {
        let desk = Self::of(gguf::checkpoint(&Tiny::new("llama"), SMOLLM));
        let model = format!("name = 'tiny'\npath = '{}'\nmax_tokens = 16", desk.model.path().display());
        let variant = format!("{{ backend = 'gguf', precision = '{precision}', untested = 'no llama.cpp' }}");
        let manifest = format!("version = 1\ntag = 'v1'\n[[models]]\n{model}\nvariants = [{variant}]");
        fs::write(desk.path("modelcut.toml"), manifest).unwrap();
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Returns all that it printed.
    #[track_caller]
    fn run(&self, line: &str, status: i32) -> String {
        let mut command = Command::new(env!("CARGO_BIN_EXE_modelcut"));
        command.args(line.split_whitespace()).current_dir(&self.folder).env("MODELCUT_CACHE", self.path("cache"));
        let output = command.env("MODELCUT_MEMORY_MB", self.memory_mb).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(status), "{line}\n{text}");
        text
    }

    fn export_line(&self, backend: &str, precision: &str) -> String {
        format!("export {} --backend {backend} --precision {precision} --max-tokens 16", self.model.path().display())
    }

    /// What it printed, and the file.
    fn export(&self, backend: &str, precision: &str, options: &str) -> (String, Vec<u8>) {
        let said = self.run(&format!("{} -o {backend} {options}", self.export_line(backend, precision)), 0);
        (said, fs::read(self.path(backend)).unwrap())
    }

    /// Whether it reused the text, the statistics and the layers. The file must be the one that an export by itself gives.
    #[track_caller]
    fn reuses(&self, backend: &str, precision: &str, options: &str) -> [bool; 3] {
        let (said, file) = self.export(backend, precision, options);
        let (alone, expected) = self.export(backend, precision, &format!("{options} --no-cache"));
        assert!(file == expected && !alone.contains("reusing"), "{said}\n{alone}");
        [TEXT, STATISTICS, LAYERS].map(|words| said.contains(words))
    }
}

#[test]
fn forms_share_text_and_statistics_and_targets_the_rounding_and_no_byte_changes() {
    let desk = Desk::decoder("q4_0");
    assert_eq!(desk.reuses("xnnpack", "8da4w", ""), [false; 3]);
    assert_eq!(desk.reuses("vulkan", "8da4w", "--prefill-chunk 4"), [true; 3]);
    assert_eq!(desk.reuses("xnnpack", "8da4w-row", ""), [true, true, false]);
    assert_eq!(desk.reuses("xnnpack", "8da4w", "--layer *.0.mlp.*=fp16"), [true, false, false]);
    assert_eq!(desk.reuses("litert", "8da4w", ""), [true; 3]);
    assert_eq!(desk.reuses("gguf", "q4_0", "--layer *embed*=q8_0 --layer lm_head=q8_0"), [true, true, false]);
    desk.export("gguf", "q4_0", "");

    assert!(desk.run("release", 0).contains("tiny gguf q4_0: reusing the rounded layers of"));
    assert!(desk.run("cache info", 0).contains("calibrations-v1"));
    assert!(!desk.run("reproduce dist/v1", 0).contains("reusing"));
}

#[test]
fn of_two_exports_side_by_side_one_rounds_the_tower_and_the_layers() {
    let desk = Desk::of(checkpoint(&Tiny::new("idefics3")));
    let export = |backend| desk.export(backend, "8da4w", "");
    let [first, second] = thread::scope(|scope| {
        ["xnnpack", "vulkan"].map(|backend| scope.spawn(move || export(backend))).map(|it| it.join().unwrap())
    });
    for words in ["reusing the rounded tower", TEXT, LAYERS] {
        assert!(first.0.contains(words) != second.0.contains(words), "{words}:\n{}\n{}", first.0, second.0);
    }
    assert!(desk.export("vulkan", "8da4w", "--no-cache").1 == second.1);
}

#[test]
fn nothing_is_reused_that_was_damaged_or_made_of_other_inputs_and_a_cache_is_not_needed() {
    let desk = Desk::decoder("q4_0");
    let (_, first) = desk.export("xnnpack", "8da4w", "");
    let entries = fs::read_dir(desk.path("cache/calibrations-v1")).unwrap().map(|entry| entry.unwrap().path());
    for product in entries.filter(|entry| entry.is_dir()).map(|entry| entry.join("product")) {
        let mut bytes = fs::read(&product).unwrap();
        bytes[40] ^= 1;
        fs::write(product, bytes).unwrap();
    }
    let (said, again) = desk.export("xnnpack", "8da4w", "");
    assert!(!said.contains("reusing") && again == first, "{said}");

    for word in ["one ", "two "] {
        fs::write(desk.path("text"), word.repeat(600)).unwrap();
        assert!(!desk.export("xnnpack", "8da4w", "--calibration-text text").0.contains("reusing"));
    }
    scale_tensors(desk.model.path(), "down_proj.weight", 0.5);
    let (said, changed) = desk.export("xnnpack", "8da4w", "");
    assert!(!said.contains("reusing") && changed != first, "{said}");

    fs::remove_dir_all(desk.path("cache")).unwrap();
    fs::write(desk.path("cache"), "no folder").unwrap();
    assert!(desk.export("xnnpack", "8da4w", "").1 == changed);
}

#[test]
fn what_memory_cannot_hold_is_refused_before_anything_is_made() {
    let refusal = |desk: &Desk, line: &str, words: [&str; 2]| {
        let said = desk.run(line, 2);
        let amounts = ["MB of memory, and MODELCUT_MEMORY_MB allows 50.0 MB"];
        assert!(words.iter().chain(&amounts).all(|words| said.contains(words)), "{said}");
        assert!(!said.contains("Exporting") && !desk.path("cache/calibrations-v1").exists(), "{said}");
    };
    let desk = Desk { memory_mb: "50", ..Desk::decoder("q4_0") };
    refusal(&desk, "release", ["tiny gguf q4_0: calibration holds", r#"calibration = "none""#]);
    refusal(&desk, &(desk.export_line("xnnpack", "8da4w") + " -o file"), ["calibration holds", "--calibration none"]);
    desk.export("xnnpack", "8da4w", "--calibration none");

    let mut desk = Desk { memory_mb: "50", ..Desk::decoder("q8_0") };
    refusal(&desk, "release", ["tiny: the reference that judges it", "`max_tokens`"]);
    desk.memory_mb = "1000";
    desk.run("release", 0);
    // What is in the cache takes none.
    desk.memory_mb = "50";
    desk.run("release --tag v2", 0);
    desk.memory_mb = "8 GB";
    assert!(desk.run("release --tag v3", 2).contains("`8 GB` is not a number"));
}
