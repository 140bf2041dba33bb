//! Releases of models that detect speech and that speak, and what `run` makes with them.

use std::fs;
use std::process::Command;

use modelcut_media::Audio;
use serde_json::json;

use crate::project::{Project, example, run};
use crate::support::speech;

const HEAD: &str = "version = 1\ntag = 'v1'\nsmoke = { threads = 1 }\n";

const SUPERTONIC: &str = r#"[[models]]
name = "tts"
path = "supertonic/onnx"
task = "text-to-speech"
variants = [{ backend = "xnnpack", precision = "fp32" }]

[models.graphs]
duration_predictor = "duration_predictor.onnx"
text_encoder = "text_encoder.onnx"
vector_estimator = "vector_estimator.onnx"
vocoder = "vocoder.onnx"

[[models.smoke]]
text = "Hello"
"#;

const DETECTOR: &str = r#"[[models]]
path = "vad.onnx"
task = "voice-activity"
variants = [{ backend = "xnnpack", precision = "fp32" }]

[[models.smoke]]
audio = "tone.wav"
"#;

#[test]
fn supertonic_is_released_as_four_files_and_writes_a_wav() {
    let project = Project::empty();
    speech::supertonic(&project.path("supertonic"), 0.003);
    let refused = project.write("modelcut.toml", format!("{HEAD}{SUPERTONIC}seconds = [1, 2]")).run("release", 1);
    assert!(format!("{}{}", refused.stdout, refused.stderr).contains("is heard for 0.07 s"));
    project.write("modelcut.toml", format!("{HEAD}{SUPERTONIC}seconds = [0.05, 0.1]")).run("release", 0);

    let model = &project.json("dist/v1/defaults.json")["models"][0];
    assert_eq!(model["variants"][0]["parts"]["vocoder"]["path"], "tts/xnnpack/vocoder-tts_xnnpack_fp32.pte");
    let files = Vec::from_iter(model["files"].as_array().unwrap().iter().map(|file| &file["path"]));
    assert_eq!(json!(files), json!(["tts/unicode_indexer.json", "tts/voice-F1.json", "tts/voice-M1.json"]));

    let say = |arguments: &str| {
        let said = project.run(&format!("run dist/v1 Hello there -o said.wav --format json{arguments}"), 0).json();
        assert!(
            (Audio::read(&project.path("said.wav")).unwrap().seconds() - said["seconds"].as_f64().unwrap()).abs()
                < 0.01
        );
        (said["voice"].clone(), project.read("said.wav"))
    };
    let (first, second) = (say(""), say(" --voice M1 --language en"));
    assert!(first.0 == "F1" && second.0 == "M1" && first.1 != second.1);
    assert!(project.run("run dist/v1 Hello", 2).stderr.contains("-o speech.wav"));
    assert!(project.run("run dist/v1 Hello -o said.wav --voice M2", 2).stderr.contains("M1"));
    assert!(project.run("run dist/v1 Hello -o modelcut.toml", 2).stderr.contains("modelcut.toml"));
    project.run("bench dist/v1 --repeats 3", 0);
}

#[test]
fn a_detector_is_held_to_the_users_segments_and_shows_its_own() {
    let project = Project::empty();
    speech::fsmn(-13.0, "Softmax").write(project.path("vad.onnx"));
    let tone = (0..48_000).map(|time| if (16_000..32_000).contains(&time) { (time as f32).sin() / 2.0 } else { 0.0 });
    project.write("tone.wav", Audio { samples: tone.collect() }.to_wav().unwrap());
    let with_case = |answer: &str| project.write("modelcut.toml", format!("{HEAD}{DETECTOR}{answer}"));
    assert!(with_case("speech = [[2, 1]]").run("plan", 2).stderr.contains("rising order"));
    assert!(with_case("expect = 'hello'").run("release", 2).stderr.contains("this model detects speech"));
    let refused = with_case("speech = [[1.5, 2]]").run("release", 1);
    assert!(format!("{}{}", refused.stdout, refused.stderr).contains("not within 0.25 s"));
    with_case("speech = [[1, 2]]").run("release", 0);

    let found = project.run("run dist/v1 tone.wav --format json", 0).json();
    assert_eq!(found["recordings"][0]["speech"], json!([[0.95, 2.03]]));
    project.run("bench dist/v1 --repeats 3", 0);
}

#[test]
#[ignore = "downloads Silero's package with pip"]
fn silero_finds_the_phrases_of_a_real_recording() {
    let project = Project::empty();
    let python =
        |arguments: &str| run(Command::new("python3").args(arguments.split(' ')).current_dir(project.path("")), 0);
    python("-m pip download --no-deps --only-binary :all: silero-vad==6.3");
    python("-m zipfile -e silero_vad-6.3-py3-none-any.whl .");
    project.write("talk.ogg", fs::read(example("../../verify/smoke/src/media/kennedy.ogg")).unwrap());
    let manifest = DETECTOR.replace("vad.onnx", "silero_vad/data/silero_vad.onnx").replace("tone.wav", "talk.ogg");
    let phrases = "speech = [[0.3, 2.2], [3.3, 3.8], [4.0, 4.4], [5.4, 7.6], [8.2, 10.5]]";
    project.write("modelcut.toml", format!("{HEAD}{manifest}{phrases}")).run("release", 0);
    assert_eq!(project.run("run dist/v1 talk.ogg", 0).stdout.matches("talk.ogg").count(), 5);
}

#[test]
#[ignore = "downloads a voice and Whisper, and needs espeak-ng"]
fn piper_says_what_whisper_writes_down() {
    const SENTENCE: &str = "The quick brown fox jumps over the lazy dog, and then it runs into the forest.";
    let project = Project::empty();
    let whisper = "[[models]]\nname = 'whisper'\nid = 'openai/whisper-tiny.en'\nvariants = [{ backend = 'xnnpack', precision = 'int8' }]";
    project.write("modelcut.toml", fs::read_to_string(example("piper.toml")).unwrap() + whisper).run("release", 0);

    run(project.command("run dist/piper-v0.1.0 --model ljspeech --precision fp32 -o said.wav").arg(SENTENCE), 0);
    let heard = project.run("run dist/piper-v0.1.0 --model whisper said.wav", 0).stdout;
    println!("{heard}");
    let words = |text: &str| text.to_lowercase().replace([',', '.'], "").trim().to_owned();
    assert_eq!(words(&heard), words(SENTENCE));
}
