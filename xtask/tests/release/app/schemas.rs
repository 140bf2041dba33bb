//! Each kind of file against the schema that the app's own task asks of it.

use std::path::Path;

use modelcut_formats::pte::read::{Summary, Value as Stored};
use serde_json::{Value, json};

use super::rne::on_a_phone;
use crate::assert_holds;
use crate::project::Project;
use crate::support::{Tiny, speech};

const TEXT_EMBEDDER: [&str; 2] = ["nlp/tasks/textEmbedding", "createTextEmbedder"];

/// What the app's native part hands on: `get_model_schema`, and for other methods their shapes as constants.
fn schema(model_type: &str) -> Value {
    let project = Project::of(&Tiny::new(model_type));
    project.run("export ./tiny --backend xnnpack --precision fp32 -o tiny.pte", 0);
    schema_of(&project.path("tiny.pte"))
}

fn schema_of(file: &Path) -> Value {
    let parameters = |values: &[Stored]| {
        let parameter = |value: &Stored| {
            let Stored::Tensor(tensor) = value else { return Value::Null };
            let shape = Vec::from_iter(tensor.dims.iter().map(|value| json!({ "kind": "constant", "value": value })));
            json!({ "kind": "Tensor", "dtype": tensor.dtype.replace("fp", "float"), "shape": shape })
        };
        Vec::from_iter(values.iter().map(parameter))
    };
    let (mut schema, mut stated) = (serde_json::Map::new(), serde_json::Map::new());
    for method in Summary::read(file).unwrap().methods {
        if let ("get_model_schema", [Stored::String(text)]) = (&*method.name, &method.outputs[..]) {
            stated = serde_json::from_str(text).unwrap();
        } else if !method.constant {
            let (inputs, outputs) = (parameters(&method.inputs), parameters(&method.outputs));
            schema.insert(method.name, json!({ "inputs": inputs, "outputs": outputs, "runtimeConstraints": [] }));
        }
    }
    schema.extend(stated);
    schema.into()
}

#[test]
fn each_task_of_the_app_takes_our_file_and_not_one_with_another_schema() {
    let tasks = [
        ("bert", TEXT_EMBEDDER),
        ("mpnet", TEXT_EMBEDDER),
        ("clip_text_model", TEXT_EMBEDDER),
        ("clip_vision_model", ["cv/tasks/imageEmbedding", "createImageEmbedder"]),
        ("vit", ["cv/tasks/classification", "createClassifier"]),
        ("whisper", ["speech/tasks/whisperSpeechToText", "createWhisperSpeechToText"]),
    ];
    let job = |(model_type, task)| {
        let schema = schema(model_type);
        json!({ "task": task, "labels": schema["forward"]["outputs"][0]["shape"][1]["value"], "schema": schema })
    };
    let mut jobs = tasks.map(job).to_vec();
    let mut unconstrained = jobs[0].clone();
    unconstrained["schema"]["forward"]["runtimeConstraints"] = json!([]);
    jobs.push(unconstrained);

    let mut results = on_a_phone(&jobs);
    assert_holds(results.pop().unwrap()["error"].to_string().to_lowercase(), ["constraint"]);
    assert_eq!(results, tasks.map(|_| json!({})));
}

#[test]
fn the_apps_speech_tasks_take_our_files_and_each_only_in_its_role() {
    let project = Project::empty();
    speech::fsmn(0.0, "Softmax").write(project.path("vad.onnx"));
    let roles = speech::supertonic(&project.path("."), 0.003).graphs.into_keys();
    let graphs = String::from_iter(roles.map(|role| format!("{role}=onnx/{role}.onnx ")));
    project.run("export vad.onnx --task voice-activity --backend xnnpack --precision fp32 -o vad.pte", 0);
    project.run(&format!("export {graphs}--task text-to-speech --backend xnnpack --precision fp32 -o tts.pte"), 0);

    let files = ["duration_predictor-tts", "text_encoder-tts", "tts", "vocoder-tts", "vad"];
    let schemas = files.map(|name| schema_of(&project.path(&format!("{name}.pte"))));
    let supertonic = |vocoder: usize| {
        let paths = json!({ "durationPredictor": 0, "textEncoder": 1, "vectorEstimator": 2, "vocoder": vocoder });
        json!({
            "task": ["speech/tasks/supertonicTextToSpeech", "createSupertonicTextToSpeech"],
            "schemas": schemas, "config": [], "options": { "modelPaths": paths, "voiceStyles": {} },
        })
    };
    let task = ["speech/tasks/fsmnVoiceActivityDetection", "createFsmnVoiceActivityDetector"];
    let results = on_a_phone(&[json!({ "task": task, "schema": schemas[4] }), supertonic(3), supertonic(2)]);
    assert_eq!(results[..2], [json!({}), json!({})]);
    assert_holds(results[2]["error"].to_string(), ["Input count mismatch"]);
}
