//! What an app gets: the TypeScript module, and the table with its schema.

use std::path::Path;
use std::process::Command;

use rand::rngs::ChaCha8Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Map, Value, json};

use super::names::SPELLINGS;
use super::{RELEASED, column};
use crate::assert_holds;
use crate::project::{Project, run};

const TOOLS: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/node");
const DEVICES: usize = 150;

/// Each line that is expected to be an error must be one, or the check fails.
const APP: &str = r#"
import { select, type Selection } from "./models";
export const chosen: Selection | null = select("tiny", { device: "Pixel 10", memory_mb: 8000, "fix:executorch-22147": "present" });
// @ts-expect-error
select("huge");
// @ts-expect-error
select("tiny", { gpu_family: "powervvr" });
"#;

const SCRIPT: &str = r#"
const { select, limitsOn } = require("./models.js");
const validate = new (require("ajv/dist/2020"))({ strict: false, validateFormats: false }).compile(require("./schema.json"));
const table = require("./defaults.json");
const answers = require("./devices.json").map((device) => ({ ...select("tiny", device), limits: limitsOn("tiny", device) }));
const broken = [{ ...table, version: 2 }, { ...table, models: [{ name: "tiny" }] }];
console.log(JSON.stringify({ answers, valid: [table, ...broken].map((it) => validate(it)) }));
"#;

/// A device as an app describes it, and the same as options of `select`.
fn generate(random: &mut ChaCha8Rng) -> (Map<String, Value>, Vec<String>) {
    let facts = [
        (
            "device",
            "--device=",
            0.9,
            json!(
                [&["Fast One", "fast_one", "Pixel 10", "pıxel10", "Crashy", "Crash\u{200d}y", "", "İ"], &SPELLINGS[..]]
                    .concat()
            ),
        ),
        ("gpu", "--gpu=", 0.3, json!(["Adreno (TM) 830", "PowerVR D-Series", "Mali-G57", "unknown", "X1"])),
        (
            "driver",
            "--driver=",
            0.6,
            json!(["512.6", "512.7", "512.7.0", "v512.10", "512@8", "r44p0", "512.", "9999999999999999"]),
        ),
        ("subgroup_size", "--subgroup-size=", 0.6, json!([0, 8, 16, 32])),
        ("memory_mb", "--memory-mb=", 0.8, json!([1999, 2000, 4199, 4200, 8000, 12000])),
        ("input", "--input=", 0.3, json!(["text", "image"])),
        ("length", "--length=", 0.7, json!([0, 7, 8, 63, 64, 256, 4096])),
        ("fix:executorch-22147", "--fix=executorch-22147=", 0.6, json!(["present", "present", "missing"])),
    ];
    let (mut device, mut options) = (Map::new(), Vec::new());
    for (name, option, chance, values) in facts {
        if random.random_bool(chance) {
            let value = values.as_array().unwrap().choose(random).unwrap();
            options.push(format!("{option}{}", value.as_str().map_or_else(|| value.to_string(), str::to_owned)));
            device.insert(name.to_owned(), value.clone());
        }
    }
    (device, options)
}

fn node(project: &Project, script: impl AsRef<Path>) -> Command {
    let mut node = Command::new("node");
    node.arg(script.as_ref()).current_dir(project.path("")).env("NODE_PATH", format!("{TOOLS}/node_modules"));
    node
}

#[test]
fn the_module_type_checks_and_agrees_with_select_and_the_table_fits_its_schema() {
    let packages = ["typescript@5.9.3", "ajv@8.17.1"];
    run(
        Command::new("npm")
            .args(["install", "--prefer-offline", "--ignore-scripts", "--no-audit", "--prefix", TOOLS])
            .args(packages),
        0,
    );
    let url = "https://example.com/{model}/resolve/{tag}/{file}";
    let module =
        RELEASED.run(&format!("defaults --bundle dist/v1 --format typescript --include-private --url {url}"), 0).stdout;
    assert!(module.is_ascii() && !module.contains("</script>"));

    let project = Project::empty();
    project.write("models.ts", module).write("app.ts", APP).write("script.js", SCRIPT);
    project.write("defaults.json", RELEASED.read("dist/v1/defaults.json"));
    project.write("schema.json", RELEASED.read("dist/v1/defaults.schema.json"));
    let strictly = "--strict --noUncheckedIndexedAccess --exactOptionalPropertyTypes --noUnusedLocals --skipLibCheck \
                    --target es2020 --lib es2020 --module commonjs app.ts";
    run(node(&project, format!("{TOOLS}/node_modules/typescript/bin/tsc")).args(strictly.split_whitespace()), 0);

    let mut random = ChaCha8Rng::seed_from_u64(8);
    let (devices, options): (Vec<_>, Vec<_>) = (0..DEVICES).map(|_| generate(&mut random)).unzip();
    let output = run(&mut node(project.write("devices.json", json!(devices).to_string()), "script.js"), 0).json();
    assert_eq!(output["valid"], json!([true, false, false]));
    let answers = output["answers"].as_array().unwrap();
    for (theirs, options) in answers.iter().zip(options) {
        let status = i32::from(theirs["variant"].is_null());
        let ours =
            &run(project.command("select defaults.json --format json").args(&options), status).json()["selections"][0];
        assert_eq!(column(&theirs["limits"], "why"), column(&ours["limits"], "why"), "{options:?}");
        assert_eq!([&theirs["variant"], &theirs["why"]], [&ours["variant"]["id"], &ours["why"]], "{options:?}");
        if status == 0 {
            assert_eq!([&theirs["caps"], &theirs["onCpu"]], [&ours["caps"], &ours["on_cpu"]], "{options:?}");
            assert_eq!(theirs["model"]["sha256"], ours["variant"]["file"]["sha256"]);
        }
    }
    // The devices must reach every kind of answer, or agreeing would show little.
    assert!(answers.len() == DEVICES && answers.iter().any(|answer| answer["variant"].is_null()));
    let urls = ["tiny/resolve/v1/vulkan/tiny_vulkan_fp16.pte", "v1/xnnpack/tiny_xnnpack_fp32.pte", "v1/tokenizer.json"];
    assert_holds(&output, urls);
    assert_holds(&output, [r#""onCpu":["pooling"]"#, "worst length", "</script><b>died</b> */ `${1}`"]);
}

#[test]
fn a_module_needs_urls_that_tell_the_files_apart() {
    let module = "defaults --bundle dist/v1 --format typescript";
    assert_holds(RELEASED.run(module, 2).stderr, ["--url"]);
    assert_holds(RELEASED.run(&format!("{module} --url https://example.com/{{name}}"), 2).stderr, ["is not a URL"]);
    let stdout = RELEASED.run(&format!("{module} --url https://example.com/v1/"), 0).stdout;
    assert_holds(stdout, ["\"https://example.com/v1/tiny/tokenizer.json\""]);
    let stdout = RELEASED.run(&format!("{module} --url https://example.com/v1?sig=1"), 0).stdout;
    assert_holds(stdout, ["\"https://example.com/v1/tiny/tokenizer.json?sig=1\""]);
}
