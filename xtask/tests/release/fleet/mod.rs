//! From results and rules to defaults, and the pages and comparisons that are drawn from a bundle.
//!
//! Every figure in these tests is made up.

mod app;
mod bench;
mod deciding;
mod general;
mod incidents;
mod logs;
mod names;
mod pages;
mod results;
mod rules;
mod spaces;
mod tags;

use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::project::Project;
use crate::stand_in::FIXED;

const HEADER: &str = "model,backend,precision,device,median_ms,peak_mb";

const MARKUP: &str = r#"<img src=x onerror="alert(1)">'&amp;*/`${1}`"#;

/// On "Fast One" the GPU wins at 256 tokens and loses at 16, on a Pixel 10 it wins, and on "Crashy" it fails.
const PHONES: &str = "model,backend,precision,device,gpu,length,median_ms,peak_mb,error
tiny,xnnpack,fp32,Fast One,Adreno 830,16,2,400,
tiny,vulkan,fp16,Fast One,Adreno 830,16,5,380,
tiny,xnnpack,fp32,Fast One,Adreno 830,256,30,400,
tiny,vulkan,fp16,Fast One,Adreno 830,256,10,1500,
tiny,xnnpack,fp32,Pixel 10,,,20,400,
tiny,vulkan,fp16,Pixel 10,,,9,400,
tiny,xnnpack,fp32,Crashy,Mali-G57,,20,400,
tiny,vulkan,fp16,Crashy,Mali-G57,,,,\u{2028}</script><b>died</b> */ `${1}` \\";

const OWN_RULES: &str = r#"version = 1

[[rules]]
id = "old-driver"
why = "it stalls"
source = "javascript:alert(1)"
reviewed = 2026-01-01
when = { processor = "gpu", gpu_family = "adreno", driver = { below = "512.7" } }
on_cpu = ["pooling"]
caps = { batch = 4, constructor = 2 }

[[rules]]
id = "narrow"
why = "it is slow"
source = "our own trials"
reviewed = 2026-01-01
when = { subgroup_size = { below = 32, not = 8 }, device = { contains = "one" } }
caps = { batch = 2 }
"#;

/// One release as `dist/v1`, with a tested Vulkan variant, results and rules, which no test may change.
static RELEASED: LazyLock<Project> = LazyLock::new(|| {
    let project = Project::with_twin("bert");
    let tables = "[defaults]\nresults = [\"phones.csv\"]\nrules = [\"rules.toml\"]\n";
    project.write("phones.csv", PHONES).write("rules.toml", OWN_RULES);
    project.with_vulkan("", &format!("{}{tables}", project.pin(&FIXED))).run("release", 0);
    project
});

/// Adds to the records a package on whose x86 runtime the fp32 file ran, and whose iOS runtime was not hosted.
fn hosted(release: &mut Value, package: &str) {
    let runtime = |abi: &str| json!({ "name": format!("{package} {abi}"), "package": package, "abi": abi, "libraries": [], "own_tokenizer": true });
    let (x86, mut ios) = (runtime("android-x86_64"), runtime("ios-arm64"));
    ios["not_hosted"] = json!("it is built for Apple's systems");
    let variants = release["models"][0]["variants"].as_array_mut().unwrap();
    let runs = [json!({ "smoke": variants[0]["smoke"] }), json!({ "not_run": "it has no Vulkan backend" })];
    for (variant, mut run) in variants.iter_mut().zip(runs) {
        run["runtime"] = x86["name"].clone();
        variant["runs"].as_array_mut().unwrap().push(run);
    }
    release["shipped"] = json!([x86, ios]);
}

impl Project {
    /// Copies the shared release to `folder`, with `edit` made to its records.
    fn copy_of_released(&self, folder: &str, edit: impl FnOnce(&mut Value)) -> &Self {
        let mut release = RELEASED.json("dist/v1/release.json");
        for name in release["files"].as_object().unwrap().keys() {
            self.write(&format!("{folder}/{name}"), RELEASED.read(&format!("dist/v1/{name}")));
        }
        edit(&mut release);
        self.forge(folder, &release)
    }

    /// Saves `rows` under [`HEADER`] and `columns`, and then the table that they give as `defaults.json`.
    fn decide(&self, columns: &str, rows: &str, options: &str) -> Value {
        let rows = Vec::from_iter(rows.lines().map(str::trim)).join("\n");
        self.write("results.csv", format!("{HEADER}{columns}\n{rows}"));
        let decision = self.run(format!("defaults results.csv --format json {options}").trim(), 0).json();
        self.write("defaults.json", decision["table"].to_string());
        decision
    }

    /// What `defaults.json` gives its first model.
    #[track_caller]
    fn select(&self, facts: &str, status: i32) -> Value {
        self.run(format!("select defaults.json --format json {facts}").trim(), status).json()["selections"][0].take()
    }

    #[track_caller]
    fn choice(&self, facts: &str) -> Value {
        self.select(facts, 0)["variant"]["id"].take()
    }

    #[track_caller]
    fn explanation(&self, facts: &str) -> String {
        self.run(&format!("select defaults.json {facts}"), 0).stdout
    }
}

fn column(rows: &Value, key: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}
