//! Tiny speech models in ONNX. Each detector goes by loudness, so that it does find speech.

use std::fs;
use std::path::{Path, PathBuf};

use modelcut_manifests::export::SourceFiles;
use serde_json::json;

use super::onnx::{F32, Graph, I64};

/// Two classes of `power`, of which the first wins where its logarithm is below `threshold`.
fn classify(graph: Graph, threshold: f32) -> Graph {
    (graph.floats("tiny", &[], &[1e-12]).node("Add", "power,tiny", "some").node("Log", "some", "level"))
        .floats("sides", &[2], &[-1.0, 1.0])
        .floats("threshold", &[], &[threshold])
        .node("Sub", "level,threshold", "above")
        .node("Mul", "above,sides", "logits")
}

/// With the app's contract. `ending` is its last operator.
pub fn fsmn(threshold: f32, ending: &str) -> Graph {
    let graph = (Graph::new().input("frames", F32, "F,512").weight("w", &[32, 512]))
        .node("Gemm", "frames,w", "bands")
        .with("transB", 1)
        .node("Mul", "bands,bands", "squares")
        .node("ReduceMean", "squares", "power")
        .with("axes", [1]);
    (classify(graph, threshold).node(ending, "logits", "rows").ints("zero", &[1], &[0]))
        .node("Unsqueeze", "rows,zero", "scores")
        .output("scores", F32, "1,F,2")
}

/// FunASR's: stacked features and a cache in, with an `am.mvn`. Every feature has a say.
pub fn funasr(folder: &Path) -> PathBuf {
    let list = |of: fn(usize) -> f32| String::from_iter((0..400).map(|index| format!("{} ", of(index))));
    let (shift, scale) = (list(|it| -13.0 - (it % 7) as f32 / 4.0), list(|it| 0.1 + (it % 5) as f32 / 50.0));
    let mvn =
        format!("<Nnet>\r\n<AddShift> 400 400\r\n<LearnRateCoef> 0 [ {shift}]\r\n<Rescale> 400 400\r\n0 [ {scale}]");
    fs::write(folder.join("am.mvn"), mvn).unwrap();
    let mixing = Vec::from_iter((0..400 * 640).map(|index| (index * 7 % 11) as f32 / 2000.0));
    let graph = (Graph::new().input("speech", F32, "1,F,400").input("in_cache0", F32, "1,2,3,1"))
        .floats("w", &[400, 640], &mixing)
        .node("MatMul", "speech,w", "wide")
        .node("ReduceMean", "wide", "mean")
        .with("axes", [2])
        .node("ReduceSum", "in_cache0", "cached")
        .with("keepdims", 0)
        .node("Add", "mean,cached", "loudness")
        .node("Exp", "loudness", "power");
    (classify(graph, -0.5).node("Softmax", "logits", "scores").node("Relu", "in_cache0", "out_cache0"))
        .output("scores", F32, "1,F,2")
        .output("out_cache0", F32, "1,2,3,1")
        .write(folder.join("funasr.onnx"))
}

/// Its state is the fading power of what it has heard.
pub fn silero() -> Graph {
    let graph = (Graph::new().input("input", F32, "B,S").input("state", F32, "2,B,128").input("sr", I64, ""))
        .weight("w", &[128, 576])
        .node("Gemm", "input,w", "bands")
        .with("transB", 1)
        .node("Mul", "bands,bands", "squares")
        .floats("fading", &[], &[0.4])
        .node("Mul", "state,fading", "faded")
        .node("Add", "faded,squares", "stateN")
        .node("ReduceMean", "stateN", "power");
    (classify(graph, -7.0).node("Softmax", "logits", "both").ints("second", &[], &[1]))
        .node("Gather", "both,second", "output")
        .with("axis", 2)
        .output("output", F32, "B,1")
        .output("stateN", F32, "2,B,128")
}

/// A voice of two speakers, whose length depends on its ids, with its `.onnx.json`. It reads letters.
pub fn piper(folder: &Path, frames_per_id: f32) -> PathBuf {
    let ids = "_^$ .abcdefghijklmnopqrstuvwxyz".chars().zip(0..).map(|(letter, id)| (letter.to_string(), json!([id])));
    let config = json!({
        "audio": { "sample_rate": 22050 }, "phoneme_type": "text", "phoneme_id_map": serde_json::Map::from_iter(ids),
        "num_speakers": 2, "speaker_id_map": { "low": 0, "high": 1 },
    });
    fs::write(folder.join("voice.onnx.json"), format!("\u{feff}{config}")).unwrap();
    let graph = (Graph::new().input("input", I64, "B,phonemes").input("input_lengths", I64, "B"))
        .input("scales", F32, "3")
        .input("sid", I64, "B")
        .weight("letters", &[32, 32])
        .weight("speakers", &[2, 32])
        .weight("vocoder", &[32, 1, 128])
        .floats("pace", &[], &[frames_per_id])
        .ints("zero", &[], &[0])
        .ints("one", &[], &[1]);
    // Each frame takes the id at its place, and starts over when they run out.
    (graph.node("Gather", "letters,input", "rows").node("Gather", "speakers,sid", "speaker"))
        .node("Add", "rows,speaker", "voiced")
        .node("Gather", "scales,one", "length_scale")
        .node("Cast", "input_lengths", "count")
        .with("to", i64::from(F32))
        .node("Mul", "count,pace", "usual")
        .node("Mul", "usual,length_scale", "scaled")
        .node("Cast", "scaled", "whole")
        .with("to", i64::from(I64))
        .node("Gather", "whole,zero", "frames")
        .node("Range", "zero,frames,one", "times")
        .node("Mod", "times,input_lengths", "places")
        .node("Gather", "voiced,places", "held")
        .with("axis", 1)
        .node("Transpose", "held", "latent")
        .with("perm", [0, 2, 1])
        .node("RandomNormalLike", "latent", "noise")
        .node("Gather", "scales,zero", "noise_scale")
        .floats("damping", &[], &[0.1])
        .node("Mul", "noise_scale,damping", "spread")
        .node("Mul", "noise,spread", "jitter")
        .node("Add", "latent,jitter", "drawn")
        .node("ConvTranspose", "drawn,vocoder", "wave")
        .with("strides", [128])
        .node("Tanh", "wave", "output")
        .output("output", F32, "B,1,samples")
        .write(folder.join("voice.onnx"))
}

/// As it is published: the graphs and the indexer in `onnx`, and the voices in `voice_styles`.
pub fn supertonic(folder: &Path, seconds_per_character: f32) -> SourceFiles {
    ["onnx", "voice_styles"].into_iter().for_each(|name| fs::create_dir_all(folder.join(name)).unwrap());
    let indexer = Vec::from_iter((0..128).map(|unit| if unit < 32 { -1 } else { unit - 31 }));
    fs::write(folder.join("onnx/unicode_indexer.json"), json!(indexer).to_string()).unwrap();
    for (name, pitch) in [("F1", 0.3), ("M1", 0.7)] {
        let style = |rows: usize, width: u16| {
            let row = Vec::from_iter((0..width).map(|it| (f32::from(it) * pitch).sin()));
            json!({ "data": [vec![row; rows]], "type": "float32" })
        };
        let voice = json!({ "style_dp": style(8, 16), "style_ttl": style(50, 256) });
        fs::write(folder.join(format!("voice_styles/{name}.json")), voice.to_string()).unwrap();
    }
    let reader = || Graph::new().input("text_ids", I64, "B,T").input("text_mask", F32, "B,1,T");
    let duration = (reader().input("style_dp", F32, "B,8,16").floats("pace", &[], &[seconds_per_character]))
        .node("ReduceMean", "style_dp", "style")
        .node("Exp", "style", "slowness")
        .node("Mul", "text_mask,slowness", "each")
        .ints("inner", &[2], &[1, 2])
        .node("ReduceSum", "each,inner", "count")
        .with("keepdims", 0)
        .node("Mul", "count,pace", "duration")
        .output("duration", F32, "B");
    let encoder = (reader().input("style_ttl", F32, "B,50,256").weight("letters", &[97, 256]))
        .node("Gather", "letters,text_ids", "rows")
        .node("ReduceMean", "style_ttl", "style")
        .with("axes", [1])
        .node("Mul", "rows,style", "styled")
        .node("Transpose", "styled", "columns")
        .with("perm", [0, 2, 1])
        .weight("w", &[256, 256, 3])
        .node("Conv", "columns,w", "mixed")
        .with("pads", [1, 1])
        .node("Mul", "mixed,text_mask", "text_emb")
        .output("text_emb", F32, "B,256,T");
    // Its inputs are not in the app's order. Each frame attends to the text.
    let estimator = (Graph::new().input("noisy_latent", F32, "B,144,L").input("text_emb", F32, "B,256,T"))
        .input("style_ttl", F32, "B,50,256")
        .input("latent_mask", F32, "B,1,L")
        .input("text_mask", F32, "B,1,T")
        .input("current_step", F32, "B")
        .input("total_step", F32, "B")
        .weight("to_query", &[256, 144, 1])
        .weight("to_flow", &[144, 256, 1])
        .node("Conv", "noisy_latent,to_query", "queries")
        .node("Mul", "text_emb,text_mask", "text")
        .node("Transpose", "text", "keys")
        .with("perm", [0, 2, 1])
        .node("MatMul", "keys,queries", "scores")
        .node("Softmax", "scores", "attention")
        .with("axis", 1)
        .node("MatMul", "text,attention", "read")
        .node("Conv", "read,to_flow", "flow")
        .node("Div", "current_step,total_step", "time")
        .node("Mul", "flow,time", "change")
        .floats("fading", &[], &[0.8])
        .node("Mul", "noisy_latent,fading", "faded")
        .node("Add", "faded,change", "next")
        .node("Mul", "next,latent_mask", "denoised_latent")
        .output("denoised_latent", F32, "B,144,L");
    let vocoder = (Graph::new().input("latent", F32, "B,144,L").weight("w", &[3072, 144, 1]))
        .node("Conv", "latent,w", "blocks")
        .node("Transpose", "blocks", "in_turn")
        .with("perm", [0, 2, 1])
        .ints("flat", &[2], &[0, -1])
        .node("Reshape", "in_turn,flat", "wave")
        .node("Tanh", "wave", "wav_tts")
        .output("wav_tts", F32, "B,A");
    let graphs = [
        ("duration_predictor", duration),
        ("text_encoder", encoder),
        ("vector_estimator", estimator),
        ("vocoder", vocoder),
    ];
    SourceFiles::of_graphs(graphs.map(|(role, graph)| (role, graph.write(folder.join(format!("onnx/{role}.onnx"))))))
}
