//! The runner as a child process: crashes, hangs and memory become results, and nothing is left running.

use std::num::NonZeroU32;
use std::process::Command;

use modelcut_manifests::Precision::{Fp32, Int8};
use modelcut_manifests::export::ExportOptions;
use modelcut_manifests::smoke::Outcome;
use modelcut_runtime::Failure;
use modelcut_smoke::tasks::text_embedding::calls::embed;
use modelcut_smoke::tasks::text_generation::decoder::Decoder;

use crate::harness::{Artifact, assert_check, assert_failed, assert_passed, options};
use crate::support::Tiny;
use crate::support::tokenizer::VOCABULARY;

fn embedder() -> Artifact {
    Artifact::of(&Tiny::new("bert"), Int8)
}

fn signal(name: &str, process: u32) -> bool {
    Command::new("sh").arg("-c").arg(format!("kill -{name} {process}")).output().unwrap().status.success()
}

#[test]
fn a_crash_fails_with_its_signal_and_the_end_of_stderr() {
    let noisy = r#"for (int i = 0; i < 99999; i++) fprintf(stderr, "line %d\n", i); raise(SIGKILL);"#;
    let result = embedder().with_backend(noisy).smoke();
    assert_failed(&result, "load", "SIGKILL");
    assert_failed(&result, "load", "line 99998");
    assert!(result.checks.iter().all(|check| check.detail.len() < 1000));
}

#[test]
fn a_crash_on_one_input_names_it_and_later_checks_are_not_run() {
    let result = embedder().with_fault("crashes-at-one-token").smoke();
    assert_failed(&result, "outputs", "on one token: the runner crashed");
    assert_failed(&result, "outputs", "assertion failed in a kernel");
    assert_check(&result, "cosine", Outcome::NotRun, "ended at `outputs`");
}

#[test]
fn the_real_runtimes_errors_and_aborts_are_survived() {
    let artifact = embedder();
    let past_the_table = embed(&mut artifact.load(), &[VOCABULARY + 9]).unwrap_err();
    assert!(matches!(past_the_table, Failure::Crashed { .. } | Failure::Refused { .. }), "{past_the_table}");
    let too_long = embed(&mut artifact.load(), &[7; 49]).unwrap_err();
    assert!(too_long.to_string().contains("cannot run `forward`"), "{too_long}");
    let not_a_program = artifact.executorch().load(&artifact.checkpoint.join("config.json"), &artifact.limits);
    assert!(matches!(not_a_program, Err(Failure::Refused { stderr }) if stderr.contains("cannot load the program")));
    assert!(
        matches!(Decoder::new(artifact.load()), Err(Failure::Contract(cause)) if cause.contains("get_max_seq_len"))
    );
}

#[test]
fn a_hang_fails_at_either_deadline() {
    let mut artifact = embedder().with_backend("sleep(60);");
    artifact.limits.deadline_seconds = NonZeroU32::new(1);
    assert_failed(&artifact.smoke(), "load", "the deadline of 1 s (`deadline_seconds`)");

    let mut artifact = Artifact::of(&Tiny::new("llama"), Fp32).with_fault("hangs-at-33-tokens");
    artifact.limits.call_seconds = NonZeroU32::new(5);
    assert_failed(&artifact.smoke(), "prompts", "the runner was stopped at the deadline of 5 s (`call_seconds`)");
}

#[test]
fn a_prompt_that_is_slow_as_a_whole_fails_though_no_call_is() {
    let options = ExportOptions { prefill_chunk: Some(4), ..options(Fp32) };
    let mut artifact = Artifact::with_options(&Tiny::new("llama"), &options).with_fault("slow");
    artifact.limits.first_token_seconds = NonZeroU32::new(3);
    let mut decoder = Decoder::new(artifact.load()).unwrap();
    decoder.longest_call = 4;
    assert!(decoder.feed(&[7; 4], 0).is_ok());
    assert!(matches!(decoder.feed(&[7; 160], 0), Err(Failure::Hung { setting: "first_token_seconds", .. })));
}

#[test]
fn a_runner_that_stops_reading_is_killed() {
    let mut artifact = embedder();
    artifact.limits.call_seconds = NonZeroU32::new(2);
    let mut session = artifact.load();
    let process = session.process_id();
    assert!(signal("STOP", process));
    // More than a pipe holds, so that even the request cannot be delivered.
    assert!(matches!(embed(&mut session, &[7; 100_000]), Err(Failure::Hung { .. })));
    assert!(!signal("0", process));
}

#[test]
fn memory_past_the_cap_fails() {
    let mut artifact =
        embedder().with_backend("static char* volatile held = (char*)malloc(150000000); memset(held, 1, 150000000);");
    assert!(artifact.smoke().cost.unwrap().peak_memory_bytes > 150_000_000);
    artifact.limits.memory_mb = NonZeroU32::new(100);
    assert_failed(&artifact.smoke(), "load", "over the cap of 100 MB");
}

#[test]
fn what_a_backend_prints_does_not_disturb_the_replies() {
    assert_passed("chatty", &embedder().with_backend(r#"puts("GPU found"); fflush(stdout);"#).smoke());
}

#[test]
fn dropping_a_session_ends_its_process() {
    let session = embedder().load();
    let process = session.process_id();
    assert!(signal("0", process));
    drop(session);
    assert!(!signal("0", process));
}

#[test]
fn a_hung_runner_ends_when_its_parent_dies() {
    let artifact = embedder()
        .with_backend(r#"fputs("hanging", stderr); kill(getppid(), SIGKILL); sleep(30); fputs(" on", stderr);"#);
    let mut parent = Command::new("sh");
    parent.args(["-c", "\"$@\" & wait", "sh"]).arg(&artifact.executorch().runner).arg(&artifact.file).arg("1");
    // This returns only once the runner has closed the pipes that it inherited.
    let output = parent.args(&artifact.executorch().backends).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "hanging");
}
