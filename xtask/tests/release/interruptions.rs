//! A kill, a full disk, a bad download, a rival release and a prune: none leaves a partial tag or a bad cache entry.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once};
use std::time::{Duration, SystemTime};

use modelcut_bundle::Bundle;
use modelcut_io::progress::Silent;
use modelcut_manifests::Digest;
use modelcut_manifests::lock::Lock;

use crate::project::{CACHE, Project, run};
use crate::server::{Reply, Repository, Server};
use crate::support::Tiny;
use crate::{assert_holds, names_in};

const STEPS: [&str; 3] = ["exports-v1", "smoke-cases-v1", "smoke-passes-v1"];

impl Project {
    /// A cache with no step's result. It borrows the SDK and the runner, which take long to make.
    pub fn fresh_cache(&self, name: &str) -> PathBuf {
        static BUILT: Once = Once::new();
        BUILT.call_once(|| drop(Self::empty().run("runtime build", 0)));
        let cache = self.path(name);
        fs::remove_dir_all(&cache).ok();
        fs::create_dir(&cache).unwrap();
        for bucket in ["sdks-v1", "runners-v1"] {
            symlink(Path::new(CACHE).join(bucket), cache.join(bucket)).unwrap();
        }
        cache
    }

    /// Whatever has a name that a later run or a person would trust is whole.
    #[track_caller]
    fn assert_nothing_is_partial(&self) {
        for name in names_in(&self.path("dist")).iter().filter(|name| !name.starts_with('.')) {
            Bundle::open(&self.path("dist").join(name), &Silent).unwrap();
        }
        Lock::read(&self.path("modelcut.lock")).unwrap();
        for entry in STEPS.iter().flat_map(|bucket| entries(&self.path("cache").join(bucket))) {
            assert!(modelcut_fetch::is_intact(&entry), "{entry:?}");
        }
    }
}

fn entries(bucket: &Path) -> Vec<PathBuf> {
    names_in(bucket).iter().filter(|name| name.parse::<Digest>().is_ok()).map(|name| bucket.join(name)).collect()
}

/// Strikes a release at `points` of its changes to the disk, evenly spread, or at every one.
fn strike(fault: &str, points: Option<usize>) {
    use std::os::unix::process::ExitStatusExt;

    let project = Project::embedder();
    project.write(
        "modelcut.toml",
        crate::project::MANIFEST.replace(r#"{ backend = "xnnpack", precision = "fp32" },"#, ""),
    );
    let mut compiler = std::process::Command::new("c++");
    compiler.args(["-shared", "-fPIC", "faults.cpp", "-o", "faults.so", "-ldl"]);
    run(compiler.current_dir(project.write("faults.cpp", include_str!("faults.cpp")).path("")), 0);
    let release = || {
        let mut command = project.command("release --jobs 1");
        command.env("MODELCUT_CACHE", project.path("cache"));
        command
    };
    let struck_at = |call: usize| {
        project.fresh_cache("cache");
        fs::remove_dir_all(project.path("dist")).ok();
        fs::remove_file(project.path("modelcut.lock")).ok();
        let mut command = release();
        command.env("LD_PRELOAD", project.path("faults.so")).env("FAULT_LOG", project.path("calls"));
        command.env("FAULT", fault).env("FAULT_AT", call.to_string()).output().unwrap()
    };
    let artifact = || project.read("dist/v1/tiny/xnnpack/tiny_xnnpack_int8.pte");

    assert!(struck_at(1 << 30).status.success());
    let (calls, expected) = (project.read("calls").len(), artifact());
    assert!(calls > 30, "only {calls} calls were seen");
    let step = points.map_or(1, |points| calls / points);
    for call in (step.div_ceil(2)..=calls).step_by(step) {
        let output = struck_at(call);
        let said = String::from_utf8_lossy(&output.stderr) + String::from_utf8_lossy(&output.stdout);
        match (fault, output.status.code()) {
            ("kill", _) => assert_eq!(output.status.signal(), Some(9), "call {call}: {said}"),
            // The tag was in place by then.
            (_, Some(0)) => assert_holds(&said, ["the lock could not be saved"]),
            (_, code) => assert!(code == Some(2) && said.contains("free some disk space"), "call {call}: {said}"),
        }
        project.assert_nothing_is_partial();
        run(&mut release(), 0);
        project.assert_nothing_is_partial();
        assert!(artifact() == expected && project.path("dist/v1.zip").exists(), "call {call}");
        assert!(project.path("modelcut.lock").exists(), "call {call}");
    }
    println!("struck at {} of {calls} calls", calls / step);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs LD_PRELOAD")]
fn after_a_kill_the_next_release_succeeds() {
    strike("kill", Some(3));
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs LD_PRELOAD")]
fn a_full_disk_is_named_and_the_next_release_succeeds() {
    strike("full", Some(3));
}

#[test]
#[ignore = "takes minutes, on Linux: cargo test --release --workspace --test release -- --ignored at_every_step"]
fn a_kill_at_every_step() {
    strike("kill", None);
}

#[test]
#[ignore = "takes minutes, on Linux: cargo test --release --workspace --test release -- --ignored at_every_step"]
fn a_full_disk_at_every_step() {
    strike("full", None);
}

/// Releases from a Hub that spoils the weights, and then from the same Hub mended. Returns the first error.
fn after_a_bad_download(spoil: fn(Vec<u8>, &crate::server::Request) -> Reply) -> String {
    let (repository, project) = (Repository::of(&Tiny::new("bert")), Project::empty());
    let (is_mended, weights) = (Arc::new(AtomicBool::new(false)), repository.files["model.safetensors"].clone());
    let (mended, served) = (is_mended.clone(), weights.clone());
    let hub = Server::start(move |request| match request.target.ends_with(".safetensors") {
        true if !mended.load(Ordering::SeqCst) => spoil(served.clone(), request),
        _ => repository.answer(request),
    });
    let cache = project.fresh_cache("cache");
    let error = run(project.on_hub(&hub, "release").env("MODELCUT_CACHE", &cache), 2).stderr;
    let blob = project.path(&format!("hf/models--org--model/blobs/{}", Digest::of(&weights)));
    assert!(!blob.exists() && !project.path("modelcut.lock").exists() && names_in(&project.path("dist")).is_empty());

    is_mended.store(true, Ordering::SeqCst);
    run(project.on_hub(&hub, "release").env("MODELCUT_CACHE", &cache), 0);
    assert!(fs::read(blob).unwrap() == weights);
    project.assert_nothing_is_partial();
    error
}

#[test]
fn a_corrupted_download_is_not_kept() {
    let error = after_a_bad_download(|mut weights, request| {
        weights[2000] ^= 1;
        Reply::file(&weights, request)
    });
    assert_holds(error, ["model.safetensors", "not the pinned"]);
}

#[test]
fn a_dropped_download_is_finished_by_the_next_release() {
    let error = after_a_bad_download(|weights, request| match request.range_start() {
        None => Reply::file(&weights, request).cut_after(2000),
        Some(_) => Reply::new(503, "").header("Retry-After", "0"),
    });
    assert_holds(error, ["org/model", "503"]);
}

#[test]
fn two_releases_on_one_cache_do_each_step_once() {
    let project = Project::embedder();
    let cache = project.fresh_cache("cache");
    let start = |tag| {
        let mut command = project.command(&format!("release --tag {tag}"));
        command.env("MODELCUT_CACHE", &cache).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
    };
    let logs = ["v1", "v2"].map(start).map(|child| {
        let output = child.wait_with_output().unwrap();
        let log = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{log}");
        log
    });
    for step in ["Exporting tiny xnnpack fp32\n", "Exporting tiny xnnpack int8\n", "Running the reference for tiny\n"] {
        assert_eq!(logs.concat().matches(step).count(), 1, "{logs:#?}");
    }
    assert_eq!(names_in(&project.path("dist")), ["v1", "v1.zip", "v2", "v2.zip"]);
    project.assert_nothing_is_partial();
}

#[test]
fn pruning_takes_only_its_own_idle_entries_and_waits_for_whoever_uses_the_cache() {
    let project = Project::embedder();
    let cache = project.fresh_cache("cache");
    let command = |arguments| {
        let mut command = project.command(arguments);
        command.env("MODELCUT_CACHE", &cache);
        command
    };
    let stored = || STEPS.iter().flat_map(|bucket| entries(&cache.join(bucket))).collect::<Vec<_>>();
    run(&mut command("release"), 0);
    project.write("cache/notes.txt", "mine").write("cache/exports-v1/notes.txt", "mine");
    let long_ago = SystemTime::now() - Duration::from_secs(40 * 24 * 3600);
    stored().iter().for_each(|entry| File::open(entry).unwrap().set_modified(long_ago).unwrap());

    // This uses the fp32 file, its smoke test and the cases again, and adds two entries for fp16.
    project.with_variant(r#"precision = "fp16""#);
    run(&mut command("release --tag v2"), 0);
    assert_eq!(
        (&run(&mut command("cache prune --dry-run --format json"), 0).json()["entries"], stored().len()),
        (&2.into(), 7)
    );
    run(&mut command("cache prune"), 0);
    assert_eq!(stored().len(), 5);

    // A release holds this claim from its first use of the cache to its end.
    let mut release = command("release --tag v3").stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(release.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(log.any(|line| line.starts_with("Exporting")));
    let claim = File::open(cache.join("in-use.lock")).unwrap();
    assert!(claim.try_lock().is_err() || release.try_wait().unwrap().is_some());
    claim.lock_shared().unwrap();
    let mut prune = command("cache prune --all").stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    assert!(BufReader::new(prune.stderr.take().unwrap()).lines().any(|line| line.unwrap().contains("Waiting")));
    log.for_each(drop);
    assert!(release.wait().unwrap().success() && stored().len() == 5);
    claim.unlock().unwrap();
    assert!(prune.wait().unwrap().success() && stored().is_empty());

    assert_eq!(names_in(&cache.join("exports-v1")), ["notes.txt"]);
    assert!(cache.join("notes.txt").exists() && !entries(&cache.join("sdks-v1")).is_empty());
}
