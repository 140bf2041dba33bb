//! The manual's calls of the app, and the generated module, against the app's own types.

use std::os::unix::fs::symlink;
use std::process::Command;

use modelcut_runtime::App;
use serde_json::json;

use super::rne::TOOLS;
use crate::project::{Project, run};
use crate::support::Tiny;

const MANUAL: &str = include_str!("../../../../docs/guide/app.md");

/// The names that the manual's snippets select.
const MODELS: [(&str, &str); 5] = [
    ("all-minilm-l6-v2", "bert"),
    ("smollm2", "llama"),
    ("smolvlm", "idefics3"),
    ("whisper-tiny", "whisper"),
    ("vit", "vit"),
];

/// The app's types must be in force: with `any` in their place, this would be no error.
const WRONG: &str = "import * as app from \"react-native-executorch\";\n// @ts-expect-error\napp.noSuchThing();\n";

#[test]
fn the_manuals_snippets_compile_and_the_module_knows_each_models_sizes() {
    let project = Project::empty();
    let mut manifest = "version = 1\ntag = \"v1\"\n[smoke]\nthreads = 1\n".to_owned();
    for (name, model_type) in MODELS {
        Tiny::new(model_type).write(project.path(name));
        manifest +=
            &format!("[[models]]\npath = \"{name}\"\nvariants = [{{ backend = \"xnnpack\", precision = \"fp32\" }}]\n");
    }
    project.write("modelcut.toml", manifest).run("release", 0);
    let module = project.run("defaults --bundle dist/v1 --format typescript --url https://example.com/v1", 0).stdout;

    for app in App::ALL {
        let section = MANUAL.split("\n## ").find(|section| section.starts_with(&format!("Version {app}\n"))).unwrap();
        let snippets = Vec::from_iter(section.split("```ts\n").skip(1).map(|it| it.split("```").next().unwrap()));
        assert!(snippets.len() >= 4);
        let mut tsc = Command::new("node");
        tsc.arg(TOOLS.join("node_modules/typescript/bin/tsc")).current_dir(project.path(&app.to_string()));
        for (snippet, number) in snippets.into_iter().chain([WRONG]).zip(1..) {
            project.write(&format!("{app}/snippet-{number}.ts"), snippet);
            tsc.arg(format!("snippet-{number}.ts"));
        }
        project.write(&format!("{app}/models.ts"), &module).write(&format!("{app}/node_modules/.keep"), "");
        symlink(TOOLS.join(app.to_string()), project.path(&format!("{app}/node_modules/react-native-executorch")))
            .unwrap();
        let strictly = "--strict --noUncheckedIndexedAccess --skipLibCheck --target es2022 --lib es2022 \
                        --module es2022 --moduleResolution bundler";
        run(tsc.args(strictly.split_whitespace()), 0);
    }

    let script = format!(
        "import {{ select }} from './models.mjs';
         const sizes = ({{ maxTokens, dimension, maxSamples, image }}) => [maxTokens, dimension, maxSamples, image];
         console.log(JSON.stringify({}.map((name) => sizes(select(name)))));",
        json!(MODELS.map(|model| model.0))
    );
    project.write("models.mjs", project.read("0.10/models.js")).write("sizes.mjs", script);
    let square = json!({ "height": 32, "width": 32 });
    let classes = project.json("dist/v1/vit/labels.json").as_array().unwrap().len();
    assert_eq!(
        run(Command::new("node").arg(project.path("sizes.mjs")), 0).json(),
        json!([
            [48, 64, null, null],
            [160, null, null, null],
            [160, null, null, square],
            [48, null, 16000, null],
            [null, classes, null, square]
        ])
    );
}
