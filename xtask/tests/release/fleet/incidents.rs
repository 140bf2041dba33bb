//! Each fault that reached users ends in the safe choice, with its reason shown, even where the GPU is the faster.

use serde_json::json;

use super::column;
use crate::assert_holds;
use crate::project::Project;

#[test]
fn an_image_never_goes_to_vulkan_on_powervr_with_or_without_the_upload_fix() {
    let project = Project::empty();
    let rows = "gemma,vulkan,8da4w,Pixel 10,900,3600,vision-language
                gemma,xnnpack,8da4w,Pixel 10,4000,3300,vision-language";
    assert_eq!(project.decide(",task", rows, "")["comparisons"][0]["default"], "xnnpack 8da4w");
    for facts in ["--input image", "--input image --fix executorch-22147", "--fix executorch-22147"] {
        let explanation = project.explanation(&format!("--device pixel10 {facts}"));
        assert_holds(
            explanation,
            ["gemma: xnnpack 8da4w", "denied, by powervr-multimodal", "12 minutes", "issues/1475"],
        );
    }
    let text = project.explanation("--device pixel10 --input text");
    assert_holds(text, ["gemma: xnnpack 8da4w", "powervr-lost-uploads", "counted as affected: fix:executorch-22147"]);
    assert_eq!(project.choice("--device pixel10 --input text --fix executorch-22147"), "vulkan 8da4w");

    project.decide(",task", &rows.replace("vulkan", "gguf-vulkan").replace("xnnpack", "gguf"), "");
    let explanation = project.explanation("--device pixel10 --input image --subgroup-size 128 --runtime ggml=0.28.0");
    assert_holds(explanation, ["gemma: gguf 8da4w", "powervr-multimodal", "since gguf-vulkan 8da4w is denied"]);
}

#[test]
fn the_pixel_7_is_kept_off_mediapipes_gpu_path_from_the_version_that_broke_it() {
    let project = Project::empty();
    let rows =
        |device| format!("gemma,mediapipe-gpu,int4,{device},300,2000\ngemma,mediapipe-cpu,int4,{device},900,2000\n");
    project.decide("", &(rows("Pixel 7") + &rows("Pixel 8")), "");
    for version in ["0.10.25", "0.10.13", "unknown"] {
        let explanation = project.explanation(&format!("--device pixel7 --runtime mediapipe={version}"));
        assert_holds(explanation, ["gemma: mediapipe-cpu int4", "mediapipe-pixel-7", "exhausts", "issues/5406"]);
    }
    assert_eq!(project.choice("--device pixel7 --runtime mediapipe=0.10.9"), "mediapipe-gpu int4");
    assert_eq!(project.choice("--device pixel8 --memory-mb 8000 --runtime mediapipe=0.10.25"), "mediapipe-gpu int4");

    project.decide("", &(rows("Pixel 7") + "gemma,litert-lm-gpu,int4,Pixel 7,500,2000"), "");
    assert_eq!(project.choice("--device pixel7 --runtime mediapipe=0.10.25"), "litert-lm-gpu int4");
}

fn with_gguf(architecture: &str) -> Project {
    let project = Project::empty();
    let rows = format!("m,gguf-vulkan,q4_0,p8,100,800,{architecture},Mali-G715\nm,gguf,q4_0,p8,300,800,{architecture}");
    project.decide(",architecture,gpu", &rows, "");
    project
}

#[test]
fn qwen35_on_small_subgroups_is_limited_until_ggml_0_28_0_and_on_any_version_that_cannot_be_read() {
    let limited = json!({ "draft_tokens": 0, "embeddings": 0, "micro_batch": 8 });
    // A file that does not say what it is counts as Qwen3.5.
    for project in ["qwen35", ""].map(with_gguf) {
        for runtime in ["", "0.27.0", "0.9.7", "0.28.0-dev", "unknown", "b9222"] {
            let runtime = if runtime.is_empty() { String::new() } else { format!("--runtime ggml={runtime}") };
            let text = project.select(&format!("--device p8 --subgroup-size 16 --input text {runtime}"), 0);
            assert_eq!([&text["variant"]["id"], &text["caps"]], [&json!("gguf-vulkan q4_0"), &limited], "{runtime}");
            assert_eq!(project.choice(&format!("--device p8 --subgroup-size 16 --input image {runtime}")), "gguf q4_0");
        }
        for version in ["0.28.0", "v0.28", "1.0.0"] {
            let image =
                project.select(&format!("--device p8 --subgroup-size 16 --input image --runtime ggml={version}"), 0);
            assert_eq!(image["variant"]["id"], "gguf-vulkan q4_0");
            assert_eq!([&image["caps"], &image["on_cpu"]], [&json!({}), &json!(["vision_encoder"])]);
        }
        let explanation = project.explanation("--device p8 --input text --runtime ggml=unknown");
        assert_holds(
            explanation,
            ["micro_batch at most 8", "wrong output", "ggml_version, subgroup_size", "issues/28637"],
        );
    }
}

#[test]
fn any_gguf_has_its_micro_batch_capped_on_small_or_unknown_subgroups_only() {
    let project = with_gguf("llama");
    let limits = |subgroup: &str| {
        column(&project.select(&format!("--device p8 --runtime ggml=0.27.0 {subgroup}"), 0)["limits"], "caps")
    };
    for affected in ["", "--subgroup-size 4", "--subgroup-size 16"] {
        assert_eq!(limits(affected), json!([{ "micro_batch": 8 }]));
    }
    for spared in ["--subgroup-size 8", "--subgroup-size 32", "--subgroup-size 128"] {
        assert_eq!(limits(spared), json!([]));
    }
}

#[test]
fn no_time_is_carried_to_another_device_and_each_length_has_its_own_winner() {
    let project = Project::empty();
    let rows = "minilm,xnnpack,fp32,old,120,400,Mali-G76,254
                minilm,vulkan,fp16,old,50,350,Mali-G76,254
                minilm,xnnpack,fp32,old,20,400,Mali-G76,62
                minilm,vulkan,fp16,old,45,350,Mali-G76,62
                minilm,xnnpack,fp32,new,30,400,Mali-G77,254
                minilm,vulkan,fp16,new,50,350,Mali-G77,254";
    let decision = project.decide(",gpu,length", rows, "");
    assert_eq!(
        decision["flip_details"],
        json!([{ "model": "minilm", "between_devices": true, "between_lengths": true }])
    );
    assert_holds(
        project.explanation("--device old --length 254"),
        ["minilm: vulkan fp16", "2.40x as fast as xnnpack fp32"],
    );
    assert_holds(project.explanation("--device old --length 62"), ["minilm: xnnpack fp32", "on old at 62 tokens"]);
    assert_eq!(project.choice("--device old --length 125"), "xnnpack fp32");
    assert_eq!(project.choice("--device old --length 126"), "vulkan fp16");
    assert_eq!(project.choice("--device new --length 254"), "xnnpack fp32");
    for stranger in ["--device other --gpu Mali-G76", "--device old --gpu Adreno-640", "--device old --gpu Mali-G52"] {
        assert_holds(
            project.explanation(&format!("{stranger} --length 254")),
            ["minilm: xnnpack fp32", "no measurement"],
        );
    }
}

#[test]
fn mpnets_vulkan_int8_is_denied_on_mali_and_on_an_unknown_gpu() {
    let project = Project::empty();
    project.decide(",architecture", "m,vulkan,int8,phone,10,400,mpnet\nm,xnnpack,fp32,phone,30,700,mpnet", "");
    for gpu in ["Mali-G77", "Immortalis-G925"] {
        assert_holds(project.explanation(&format!("--device phone --gpu {gpu}")), ["m: xnnpack fp32", "7 to 8 times"]);
    }
    assert_eq!(project.choice("--device phone --gpu G77 --fix executorch-22147"), "xnnpack fp32");
    assert_eq!(project.choice("--device phone --gpu Adreno-840"), "vulkan int8");
}

#[test]
fn a_peak_of_1466_mb_is_kept_off_a_phone_of_4_gb() {
    let project = Project::empty();
    project.decide("", "whisper,xnnpack,fp16,phone,100,1466\nwhisper,xnnpack,int8,phone,300,1000", "");
    assert_eq!(project.choice("--device phone --memory-mb 8000"), "xnnpack fp16");
    for facts in ["--device phone --memory-mb 4096", "--device phone"] {
        assert_holds(
            project.explanation(facts),
            ["whisper: xnnpack int8", "peak-memory", "1466 MB (measured on phone)"],
        );
    }
    assert_holds(
        project.run("select defaults.json --memory-mb 2000", 1).stdout,
        ["NO SAFE VARIANT", "a device of 3200 MB"],
    );
}

#[test]
fn gpu_memory_is_carried_to_the_same_vendor_and_to_no_other() {
    let project = Project::empty();
    let rows = |device, gpu, peak| {
        format!("m,vulkan,fp16,{device},10,{peak},{gpu},400\nm,xnnpack,fp32,{device},30,500,{gpu},100\n")
    };
    let all = [rows("a", "Mali-G76", "590"), rows("b", "Mali-G77", ""), rows("c", "Adreno 840", "")].concat();
    project.decide(",gpu,size_mb", &all, "");
    assert_holds(project.explanation("--device b --memory-mb 2300"), ["590 MB (measured on a)"]);
    assert_holds(project.explanation("--device c --memory-mb 2300"), ["900 MB (estimated from its file)"]);
}

#[test]
fn a_win_is_not_carried_to_a_length_whose_rows_were_set_aside() {
    let project = Project::empty();
    let long = "m,xnnpack,fp32,s20plus,100,1,254\nm,vulkan,fp16,s20plus,40,1,254\nm,vulkan,fp16,s20plus,25,1,16,yes";
    for short in ["m,xnnpack,fp32,s20plus,10,1,16", "m,xnnpack,fp32,s20plus,10,1,16,yes"] {
        project.decide(",tokens,throttled", &format!("{long}\n{short}"), "");
        for length in ["--length 8", "--length 16", "--length 126", ""] {
            assert_eq!(project.choice(&format!("--device s20plus {length}")), "xnnpack fp32", "{length}");
        }
        assert_eq!(project.choice("--device s20plus --length 127"), "vulkan fp16");
    }
}

#[test]
fn a_peak_counts_even_if_its_time_was_set_aside() {
    let project = Project::empty();
    project.decide(",throttled", "m,xnnpack,int8,a,10,3000,yes\nm,xnnpack,fp16,a,20,500\nm,xnnpack,8da4w,a,,", "");
    assert_holds(project.explanation("--device z --memory-mb 2500"), ["m: xnnpack fp16", "3000 MB (measured on a)"]);
}
