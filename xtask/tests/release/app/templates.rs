//! A bundle's prompts from three sides: the app's own code, our model of it, and `transformers`.
//!
//! `transformers.json` holds a digest of the ids that library made of each sample, so the comparison needs no Python.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use modelcut_formats::settings;
use modelcut_manifests::Digest;
use modelcut_manifests::export::{ExportOptions, Interface};
use modelcut_manifests::smoke::{Conversation, Limits};
use modelcut_manifests::{Precision, Target};
use modelcut_runtime::{App, AppTokenizer, Executor};
use modelcut_smoke::tasks::text_generation::app::chat::Convention;
use modelcut_text::{Tokenizer, bundled, samples};
use serde_json::{Value, json};

use super::families::{FAMILIES, Family, PUBLISHED};
use super::rne::{ENGINES, on_a_phone};
use super::tokenizers::SHIPPED;
use crate::assert_holds;
use crate::project::{Project, run};

/// A checkpoint's tokenizer files in `tiny`, and a bundle's in `bundle`.
struct Files {
    project: Project,
    tokenizer: Tokenizer,
    samples: Vec<Conversation>,
    end_of_turn: &'static str,
}

/// The ids of a prompt, or why there is none.
type Prompt = Result<Vec<u32>, String>;

impl Files {
    fn of(family: &Family) -> Self {
        Self::new(family, &PUBLISHED[family.template]).unwrap()
    }

    /// `None` if the template holds no chat in `transformers` either.
    fn new(family: &Family, template: &str) -> Option<Self> {
        Self::from_checkpoint(family.with_template(template), family)
    }

    fn from_checkpoint(project: Project, family: &Family) -> Option<Self> {
        let checkpoint = project.path("tiny");
        let options = ExportOptions::new(Target::Xnnpack, Precision::Fp32);
        let interface: Interface = modelcut_exporter::preview(&checkpoint, &options).unwrap().interface;
        let files = bundled::files(&checkpoint, &interface, bundled::Reader::App).unwrap();
        project.write("bundle/tokenizer.json", files.tokenizer.to_string());
        project.write("bundle/tokenizer_config.json", files.config.to_string());
        let tokenizer = Tokenizer::open(&checkpoint).unwrap();
        let samples = samples::conversations(&tokenizer, interface.image().is_some()).ok()?;
        Some(Self { project, tokenizer, samples, end_of_turn: family.end_of_turn() })
    }

    fn modelled(&self, folder: &str, app: App, sample: &Conversation) -> Prompt {
        let mut template = Tokenizer::open(&self.project.path(folder)).unwrap().for_app();
        template.image = self.tokenizer.image_marks().ok().filter(|_| sample.has_image);
        let tokenizer = &AppTokenizer::read(&self.project.path(folder).join("tokenizer.json")).unwrap();
        Convention { app, template, tokenizer }.prompt(&samples::messages(sample)).map_err(|it| it.to_string())
    }

    fn job(&self, folder: &str, (app, jinja): (App, &str), sample: &Conversation) -> Value {
        let marks = self.tokenizer.image_marks().unwrap_or_default();
        json!({
            "app": app.to_string(), "jinja": jinja, "config": settings::tokenizer(&self.project.path(folder)).unwrap(),
            "conversation": sample, "stop": self.end_of_turn,
            "visionToken": { "start": marks.opening, "end": marks.closing },
        })
    }

    fn prompt_in(&self, result: &Value) -> Prompt {
        let tokenizer = AppTokenizer::read(&self.project.path("bundle/tokenizer.json")).unwrap();
        self.prompt_by(&tokenizer, result)
    }

    fn prompt_by(&self, tokenizer: &AppTokenizer, result: &Value) -> Prompt {
        let encode = |piece: &Value| match piece.as_str() {
            Some(text) => tokenizer.encode(text, false).unwrap(),
            None => vec![self.tokenizer.image_token().unwrap()],
        };
        Ok(result["pieces"].as_array().ok_or_else(|| result["error"].to_string())?.iter().flat_map(encode).collect())
    }

    /// The text of a prompt, for a failure that can be read.
    fn spelled(&self, prompt: &Prompt) -> Result<String, String> {
        prompt.clone().map(|tokens| self.tokenizer.library().decode(&tokens, false).unwrap())
    }
}

/// Every sample of all `files` in each engine, with what the app's code made of it from the files in `folder`.
fn tried<'a>(
    files: &'a [Files],
    folder: &str,
    engines: &[(App, &str)],
) -> Vec<(&'a Files, &'a Conversation, App, Value)> {
    let samples = files.iter().flat_map(|files| files.samples.iter().map(move |sample| (files, sample)));
    let trials =
        Vec::from_iter(samples.flat_map(|(files, sample)| engines.iter().map(move |&engine| (files, sample, engine))));
    let jobs = Vec::from_iter(trials.iter().map(|&(files, sample, engine)| files.job(folder, engine, sample)));
    let results = trials.into_iter().zip(on_a_phone(&jobs));
    results.map(|((files, sample, (app, _)), result)| (files, sample, app, result)).collect()
}

#[track_caller]
fn assert_right(files: &[Files]) {
    for (files, sample, app, result) in tried(files, "bundle", &ENGINES) {
        let expected = Ok(sample.tokens.clone());
        for prompt in [files.prompt_in(&result), files.modelled("bundle", app, sample)] {
            assert_eq!(files.spelled(&prompt), files.spelled(&expected), "in {app}");
            assert_eq!(prompt, expected, "in {app}");
        }
        assert_eq!(result["reply"], "Yes.", "in {app}");
    }
}

fn digests(prompts: impl IntoIterator<Item = Value>) -> Vec<String> {
    prompts.into_iter().map(|ids| Digest::of(ids.to_string()).to_string()[..16].to_owned()).collect()
}

fn recorded() -> BTreeMap<String, Vec<String>> {
    serde_json::from_str(include_str!("transformers.json")).unwrap()
}

#[test]
fn both_versions_make_the_prompts_of_transformers_and_show_no_stop_token() {
    let files = FAMILIES.each_ref().map(Files::of);
    assert_right(&files);
    for (family, Files { samples, .. }) in FAMILIES.iter().zip(&files) {
        assert_eq!(digests(samples.iter().map(|it| json!(it.tokens))), recorded()[family.name], "{}", family.name);
    }
}

#[test]
fn a_checkpoints_own_files_go_wrong_in_the_app_and_in_our_model_of_it_alike() {
    let files = FAMILIES.each_ref().map(Files::of);
    let mut faults = String::new();
    // The oldest engine has faults of its own, which no bundled template meets.
    for (files, sample, app, result) in tried(&files, "tiny", &ENGINES[1..]) {
        let (theirs, ours) = (files.prompt_in(&result), files.modelled("tiny", app, sample));
        faults += &format!("{app} {:?} {}\n", files.spelled(&theirs), result["reply"]);
        assert_eq!(
            files.spelled(&ours).ok(),
            files.spelled(&theirs).ok(),
            "in {app}: {:?}",
            (ours.err(), theirs.err())
        );
    }
    let without_start = ["0.10 Ok(\"<|turn>user", "0.10 Ok(\"<|start_header_id|>", "0.9 Ok(\"<s><|start_header_id|>"];
    assert_holds(&faults, without_start);
    assert_holds(faults, ["not monotonic", "\"Yes.<turn|>\"", "missing 'image_token'"]);
}

const TURNS: &str = "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}";
const OPENING: &str = "{% if add_generation_prompt %}<|assistant|>{% endif %}";

#[test]
fn templates_with_other_habits_are_made_right() {
    let [.., sees, writes] = &FAMILIES;
    let refusal = "{% if messages[0].role == 'system' %}{{ raise_exception('no system') }}{% endif %}";
    let of_text = [
        [refusal, "{{ bos_token + '' }}", TURNS, OPENING].concat(),
        // It opens a reply whether it is asked to or not, and its lines matter.
        ["\n", TURNS, "<|assistant|>\n\n"].concat(),
        [TURNS, "{% if tools is not none %}Tools!{% endif %}{{ eos_token }}{{ unk_token }}", OPENING].concat(),
        [&TURNS.replace("{{ m.content }}", "{% generation %}{{ m.content }}{% endgeneration %}"), OPENING].concat(),
    ];
    // As SmolVLM's, it takes only parts, and writes a message otherwise if an image opens it.
    let parts = "{% for m in messages %}{{ m.role }}{{ ':' if m.content[0].type == 'image' else ': ' }}\
                 {% for part in m.content %}{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}\
                 <|im_end|>\n{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}";
    let of_images = [parts.to_owned(), ["{{ bos_token }}", refusal, parts].concat()];
    let templates = of_text.iter().map(|it| (writes, it)).chain(of_images.iter().map(|it| (sees, it)));
    assert_right(&Vec::from_iter(templates.map(|(family, template)| Files::new(family, template).unwrap())));
}

#[test]
fn what_the_apps_engine_computes_otherwise_than_python_is_rewritten() {
    let cases = [
        ("{{ not [] }} {{ not {} }} {{ none }} {{ 1 ~ none ~ nothing }} {{ [1] == [1] }}", "True True None 1None True"),
        (
            "{{ nothing == none }} {{ none in {'a': 1} }} {{ nothing in ['a'] }} {{ none in [none] }}",
            "False False False True",
        ),
        ("[{{ '\\n a\\n'.strip('\\n') }}] {{ 'xax'.lstrip('x') }} {{ 'xax' | trim('x') }}", "[ a] ax a"),
        (
            "{% for n in range(2, -1, -1) %}{{ n }}{% endfor %} {{ 7 // 2 }} {{ -(1 + 1) }} {{ 1 < 2 < 2 }}",
            "210 3 -2 False",
        ),
        ("{% for n in [1, 2, 3] %}{{ n }}{% if n < 2 %}{% continue %}{% endif %}!{% break %}{% endfor %}", "12!"),
        (
            "{% set a, namespace = 0, 'its own' %}{% for n in [1, 2] %}{{ a }}{% set a = n %}{% endfor %}{% for n in nothing %}{% endfor %}",
            "00",
        ),
        ("{% macro m(a, b) %}{{ a.n }}{{ b }}{% endmacro %}{{ m(namespace(n=1)) }}{{ m(b=2, a={'n': 3}) }}", "132"),
        (
            "{% set a = [1, 2] %}{{ a | reverse | join }}{{ a | join }} {{ {} is iterable }} {{ nothing | length }}",
            "2112 True 0",
        ),
        ("{% raw %}{{ a -}} b{% endraw %}{{ '\\u00e9 {%- ' }}", "{{ a -}} bé {%- "),
    ];
    let files = cases.map(|(construct, expected)| {
        let files = Files::new(&FAMILIES[6], &[construct, "|", TURNS, OPENING].concat()).unwrap();
        assert!(
            files.spelled(&Ok(files.samples[0].tokens.clone())).unwrap().starts_with(&format!("{expected}|")),
            "{construct}"
        );
        files
    });
    assert_right(&files);
}

#[test]
fn what_the_apps_engine_cannot_do_is_refused_by_name() {
    let cases = [
        ("{% set budgets = {512: 128} %}", "numbers as keys"),
        ("{{ '=' * 3 }}", "repetition by `*`"),
        ("{{ 4 is divisibleby(2) }}", "tests with arguments"),
        ("{% with a = 1 %}{% endwith %}", "`with`"),
        ("{{ ['a'] }}", "prints no list"),
    ];
    for (construct, words) in cases {
        let files = Files::new(&FAMILIES[6], &[construct, TURNS, OPENING].concat()).unwrap();
        for app in App::ALL {
            assert_holds(files.modelled("bundle", app, &files.samples[0]).unwrap_err(), [words]);
        }
    }
}

#[test]
fn the_apps_own_tokenizer_reads_the_white_space_beside_special_tokens_right() {
    let family = &FAMILIES[6];
    let changes: [fn(&mut Value); 2] = [
        // As `transformers` saves Llama 2's and Mistral's.
        |it| {
            it["pre_tokenizer"] =
                json!({ "type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false })
        },
        // As in Phi-3.
        |it| it["added_tokens"].as_array_mut().unwrap().iter_mut().for_each(|token| token["rstrip"] = true.into()),
    ];
    for change in changes {
        let project = family.project();
        let mut saved = project.json("tiny/tokenizer.json");
        change(&mut saved);
        project.write("tiny/tokenizer.json", saved.to_string());
        let files = [Files::from_checkpoint(project, family).unwrap()];
        assert_right(&files);
        for (folder, is_right) in [("tiny", false), ("bundle", true)] {
            let hosted = SHIPPED.tokenizer(&files[0].project.path(folder).join("tokenizer.json"), &Limits::default());
            for (files, sample, app, result) in tried(&files, folder, &ENGINES[1..3]) {
                let prompt = files.prompt_by(hosted.as_ref().unwrap(), &result);
                assert_eq!(prompt == Ok(sample.tokens.clone()), is_right, "in {app}: {:?}", files.spelled(&prompt));
            }
        }
    }
}

#[test]
fn an_app_need_not_know_the_marks_of_an_image() {
    let files = Files::of(&FAMILIES[0]);
    let sample = files.samples.last().unwrap();
    let mut job = files.job("bundle", ENGINES[3], sample);
    job["visionToken"] = json!({ "start": "", "end": "" });
    assert_eq!(files.prompt_in(&on_a_phone(&[job])[0]), Ok(sample.tokens.clone()));
}

#[test]
#[ignore = "takes a minute: cargo test --release --test release app::templates -- --ignored"]
fn published_templates_that_our_model_accepts_are_right_in_the_app() {
    let (mut names, mut accepted) = (Vec::new(), Vec::new());
    for (name, template) in &*PUBLISHED {
        let Some(files) = Files::new(&FAMILIES[2], template) else { continue };
        let modelled = |it: &Conversation| App::ALL.map(|app| files.modelled("bundle", app, it));
        let fault = |it: &Conversation| modelled(it).into_iter().find(|prompt| prompt.as_ref() != Ok(&it.tokens));
        match files.samples.iter().find_map(fault) {
            Some(prompt) => println!("refused: {name}: {:.200}", prompt.err().unwrap_or("other tokens".to_owned())),
            None => {
                names.push(name);
                accepted.push(files);
            }
        }
    }
    let mut wrong = BTreeMap::new();
    for (files, sample, app, result) in tried(&accepted, "bundle", &ENGINES) {
        let (prompt, place) = (files.prompt_in(&result), accepted.iter().position(|it| std::ptr::eq(it, files)));
        if prompt.as_ref() != Ok(&sample.tokens) {
            wrong.insert(names[place.unwrap()], (app, files.spelled(&prompt)));
        }
    }
    println!("{} of {} are accepted", accepted.len(), PUBLISHED.len());
    assert!(accepted.len() >= 50 && wrong.is_empty(), "{wrong:#?}");
}

#[test]
#[ignore = "needs transformers and jinja2: PEER_PYTHON=python cargo test --release --test release app::templates -- --ignored"]
fn transformers_makes_the_recorded_prompts_with_a_checkpoints_files_and_with_a_bundles() {
    let python = std::env::var("PEER_PYTHON").expect("PEER_PYTHON must name a Python that has transformers");
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../peer/chat_prompts.py");
    let of = |family: &Family| {
        let Files { project, tokenizer, samples, .. } = Files::of(family);
        let marks = tokenizer.image_marks().unwrap_or_default();
        let input = json!({ "conversations": samples, "marks": [marks.opening, marks.placeholder, marks.closing] });
        project.write("samples.json", input.to_string());
        let prompts = run(Command::new(&python).arg(&script).arg(project.path("")), 0).json();
        (family.name.to_owned(), digests(prompts.as_array().unwrap().clone()))
    };
    let fresh = BTreeMap::from_iter(FAMILIES.iter().map(of));
    assert!(fresh == recorded(), "write this to transformers.json, beside this test:\n{:#}", json!(fresh));
}
