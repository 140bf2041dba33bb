//! Releases of models that see and hear, a manifest's own smoke cases, and `run` on images and recordings.

use std::fs;

use modelcut_manifests::export::ImageSize;
use modelcut_media::{Audio, Image};

use crate::project::{MANIFEST, Project, run};
use crate::stand_in::FIXED;
use crate::support::Tiny;
use crate::support::tokenizer::{ASSISTANT, END, PARIS};
use crate::{assert_holds, names_in};

impl Project {
    /// An fp32 variant, two drawings, and recordings of half a second and of two and a half.
    fn with_media(model: &Tiny) -> Self {
        let project = Self::of(model);
        for (name, blue) in [("red.png", 0), ("pink.png", 200)] {
            let drawing = Image::draw(ImageSize { height: 20, width: 50 }, |x, _| [255, x as u8, blue]);
            project.write(name, drawing.to_png().unwrap());
        }
        for (name, samples) in [("short.wav", 8000), ("long.wav", 40_000)] {
            project.write(
                name,
                Audio { samples: (0..samples).map(|time| (time as f32).sin() / 2.0).collect() }.to_wav().unwrap(),
            );
        }
        project.with_cases(&[]);
        project
    }

    fn with_cases(&self, cases: &[&str]) -> &Self {
        let tables: String =
            cases.iter().map(|case| format!("[[models.smoke]]\n{}\n", case.replace("; ", "\n"))).collect();
        let manifest = MANIFEST.replace("    { backend = \"xnnpack\", precision = \"int8\" },\n", "");
        self.write("modelcut.toml", manifest.replace("[smoke]", &format!("{tables}[smoke]")))
    }
}

#[test]
fn a_classifier_ships_its_labels_and_answers_the_manifests_cases() {
    let project = Project::with_media(&Tiny::new("vit"));
    project.run("release", 0);
    let files = names_in(&project.path("dist/v1/tiny")).join(" ");
    assert!(files.contains("labels.json preprocessor_config.json smoke.json") && !files.contains("token"), "{files}");
    let report = project.run("run dist/v1 --format json red.png --image pink.png", 0).json();
    let label = report["images"][1]["classes"][0]["label"].as_str().unwrap();
    assert_holds(project.run("run dist/v1 red.png", 0).stdout, ["probability", "red.png", label]);
    assert_holds(project.run("run dist/v1 short.wav", 2).stderr, ["short.wav: not a PNG"]);
    assert_holds(project.run("run dist/v1 --audio short.wav", 2).stderr, ["for speech models", "a classifier"]);
    assert_holds(project.run("run dist/v1", 2).stderr, ["there is no input"]);

    let right = format!("image = 'red.png'; expect = '{}'", label.to_uppercase());
    let wrong = format!("image = 'pink.png'; expect = {}", report["images"][0]["classes"][1]["label"]);
    let refused = project.with_cases(&[&right, &wrong]).run("release --tag v2", 1);
    assert_holds(refused.stdout, ["failed: case-2: the image \"pink.png\" got \"class", "and not \"class"]);
    assert!(!project.path("dist/v2").exists());

    project.with_cases(&[&right]).run("release --tag v2", 0);
    fs::remove_file(project.path("red.png")).unwrap();
    fs::remove_dir_all(project.path("tiny")).unwrap();
    assert_holds(project.run("smoke dist/v2.zip --verbose", 0).stdout, ["case-1", "the image \"red.png\" got"]);
}

#[test]
fn a_vision_language_model_is_asked_about_an_image() {
    let project = Project::with_media(&Tiny::new("idefics3").reciting(&[(ASSISTANT, PARIS), (PARIS, END)]));
    // The template moves to where only a processor looks for it.
    let mut config = project.json("tiny/tokenizer_config.json");
    project
        .write("tiny/chat_template.json", serde_json::json!({ "chat_template": config["chat_template"] }).to_string());
    config["chat_template"] = "for text alone".into();
    project.write("tiny/tokenizer_config.json", config.to_string());

    let cases = ["text = 'Where?'; image = 'red.png'; expect = ['paris']", "text = 'Where?'; expect = 'Paris'"];
    project.with_cases(&cases).run("release", 0);
    let bundled = project.json("dist/v1/tiny/tokenizer_config.json")["chat_template"].take();
    assert_holds(bundled.as_str().unwrap(), ["<image>"]);
    assert!(!bundled.to_string().contains("for text alone"), "{bundled}");
    let ran = project.run("run dist/v1 --image red.png Where?", 0);
    assert_eq!(ran.stdout, "Paris\n");
    assert_holds(ran.stderr, ["red.png: encoded", "17 prompt tokens"]);
    assert_holds(project.run("run dist/v1 Where?", 0).stderr, ["10 prompt tokens"]);
    assert_holds(project.run("run dist/v1 --image red.png --image red.png Where?", 2).stderr, ["one image at a time"]);
    assert_holds(project.run("run dist/v1 red.png Where?", 2).stderr, ["pass it with --image"]);
    assert_holds(project.run("run dist/v1 --image red.png <image>", 2).stderr, ["marks an image"]);
}

#[test]
fn a_gpu_that_is_right_on_text_and_hangs_or_raves_on_an_image_gets_no_tag() {
    let project = Project::with_twin("idefics3");
    project.with_vulkan("", &format!("first_token_seconds = 3\nrepeats = 1\n{}", project.pin(&FIXED)));
    for (fault, check, cause) in [
        ("stalls-on-images", "image-answer: on the 768x768 image of a red circle", "stopped at the deadline of 3 s"),
        ("garbles-images", "image-divergence: mean KL", "), on the "),
    ] {
        let stdout = run(project.command("release").env("STAND_IN_FAULT", fault), 1).stdout;
        assert_holds(&stdout, [&format!("tiny vulkan fp16, failed: {check}"), cause]);
        assert!(!stdout.contains("failed: divergence") && !project.path("dist/v1").exists(), "{stdout}");
    }
    project.run("release", 0);
}

#[test]
fn a_speech_model_transcribes_recordings_of_any_length() {
    let project = Project::with_media(&Tiny::new("whisper"));
    project.run("release", 0);
    let report = project.run("run dist/v1.zip --format json short.wav long.wav", 0).json();
    let [short, long] = [0, 1].map(|index| &report["transcripts"][index]);
    assert_eq!((short["seconds"].as_f64(), long["seconds"].as_f64()), (Some(0.5), Some(2.5)));
    assert!(long["text"].as_str().unwrap().len() > short["text"].as_str().unwrap().len());
    assert_holds(project.run("run dist/v1 --language de short.wav", 2).stderr, ["no choice of languages"]);

    let refused = project.with_cases(&["audio = 'short.wav'; expect = 'hello'"]).run("release --tag v2", 1);
    assert_holds(refused.stdout, ["failed: case-1: the recording \"short.wav\" got", "without \"hello\""]);
    let refused = project.with_cases(&["audio = 'long.wav'; expect = 'hello'"]).run("release --tag v2", 2);
    assert_holds(refused.stderr, ["modelcut.toml:", "lasts 2.5 s, and the model takes 1.0 s"]);
}

#[test]
fn an_embedders_case_says_what_is_closer() {
    for (model_type, key, [same, other]) in
        [("bert", "text", ["a cat", "tax law"]), ("clip_vision_model", "image", ["red.png", "pink.png"])]
    {
        let project = Project::with_media(&Tiny::new(model_type));
        let case = |to, than| format!("{key} = '{same}'; closer_to = '{to}'; than = ['{than}']");
        let stdout = project.with_cases(&[&case(same, other), &case(other, same)]).run("release", 1).stdout;
        assert!(!stdout.contains("case-1"), "{stdout}");
        assert_holds(stdout, ["failed: case-2", "and 1.000 to", same]);
    }
}

#[test]
fn a_case_that_cannot_be_run_is_shown_at_its_line() {
    let project = Project::with_media(&Tiny::new("vit"));
    for (case, cause) in [
        ("image = 'red.png'", "a case has one answer"),
        ("expect = 'cat'", "a case has one input"),
        ("image = 'red.png'; expect = ['cat', '?']", "expects no word"),
        ("image = 'red.png'; expects = 'cat'", "did you mean `expect`?"),
        ("image = 'red.png'; language = 'en'; expect = 'cat'", "only a case with `audio`"),
        ("image = 'blue.png'; expect = 'cat'", "there is no file blue.png"),
        ("image = 'short.wav'; expect = 'class 1'", "not a PNG"),
        ("image = 'red.png'; expect = 'class'", "the model has no label"),
        ("audio = 'short.wav'; expect = 'cat'", "this model classifies images"),
    ] {
        assert_holds(project.with_cases(&[case]).run("plan", 2).stderr, ["modelcut.toml:", cause]);
    }
    assert_holds(
        project.with_variant("precision = 'int8', floors = { max_wer = 0.1 }").run("plan", 2).stderr,
        ["a classifier"],
    );
}

#[test]
fn lfm2_vl_is_released_under_its_hyphenated_name_too() {
    let project = Project::of(&Tiny::new("lfm2_vl"));
    let mut config = project.json("tiny/config.json");
    config["model_type"] = "lfm2-vl".into();
    project.write("tiny/config.json", config.to_string());
    project.write("modelcut.toml", MANIFEST.replace(r#"{ backend = "xnnpack", precision = "int8" },"#, ""));
    assert_holds(project.run("release", 0).stdout, ["Tagged v1"]);
}
