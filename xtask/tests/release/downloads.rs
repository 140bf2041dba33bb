//! Downloads and the cache, against servers that fail in the ways that real ones do.

use std::fs::{self, File};
use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use modelcut_fetch::{Bucket, Cache, Fetched, Fetcher};
use modelcut_io::Error;
use modelcut_io::disk::Scratch;
use modelcut_io::progress::Silent;
use modelcut_manifests::Digest;
use tempfile::TempDir;
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use crate::project::{Project, run};
use crate::server::{Reply, Request, Server};
use crate::{assert_holds, names_in};

const THINGS: Bucket = Bucket::new("things", 1);

fn payload() -> Vec<u8> {
    (0..25_000_u32).flat_map(u32::to_le_bytes).collect()
}

fn fetch_pinned(cache: &TempDir, server: &Server) -> Result<Fetched, Error> {
    let url = format!("{}/libs/core.tar.gz", server.url);
    Fetcher::new(&Cache::at(cache), &Silent).url(&url, Some(Digest::of(payload())))
}

fn starts(server: &Server) -> Vec<usize> {
    server.take_requests().iter().map(|request| request.range_start().unwrap_or(0)).collect()
}

/// Answers the first requests with `faults`, and then as it should.
fn faulty(faults: Vec<fn(&Request) -> Reply>) -> Server {
    let mut faults = faults.into_iter();
    Server::start(move |request| faults.next().map_or_else(|| Reply::file(&payload(), request), |fault| fault(request)))
}

#[test]
fn a_pinned_file_is_fetched_once_and_again_only_if_it_is_damaged() {
    let (cache, server) = (TempDir::new().unwrap(), faulty(vec![]));
    let file = fetch_pinned(&cache, &server).unwrap().path;
    assert_eq!(file.file_name().unwrap(), "core.tar.gz");
    fetch_pinned(&cache, &server).unwrap();
    assert_eq!(starts(&server), [0]);

    fs::write(&file, "rot").unwrap();
    assert_eq!(fs::read(fetch_pinned(&cache, &server).unwrap().path).unwrap(), payload());
}

#[test]
fn an_unpinned_file_is_never_served_from_the_cache() {
    let mut bodies = ["old", "new"].into_iter();
    let server = Server::start(move |_| bodies.next().map_or(Reply::new(404, ""), |body| Reply::new(200, body)));
    let cache = TempDir::new().unwrap();
    let fetch = || Fetcher::new(&Cache::at(&cache), &Silent).url(&server.url, None);
    assert_eq!([fetch().unwrap().sha256, fetch().unwrap().sha256], [Digest::of("old"), Digest::of("new")]);
    assert!(fetch().unwrap_err().is_not_found());
    assert_eq!(server.take_requests().len(), 3, "a 404 is not retried");
}

#[test]
fn dropped_connections_are_resumed_for_as_long_as_they_make_progress() {
    let server = Server::start(|request| Reply::file(&payload(), request).cut_after(15_000));
    fetch_pinned(&TempDir::new().unwrap(), &server).unwrap();
    assert_eq!(starts(&server), [0, 15_000, 30_000, 45_000, 60_000, 75_000, 90_000]);
}

#[test]
fn the_next_run_resumes_what_a_failed_one_left() {
    let server = faulty(vec![|_| Reply::new(200, payload()).cut_after(40_000), |_| Reply::new(403, "")]);
    let cache = TempDir::new().unwrap();
    assert_holds(fetch_pinned(&cache, &server).unwrap_err(), ["core.tar.gz", "403"]);
    fetch_pinned(&cache, &server).unwrap();
    assert_eq!(starts(&server), [0, 40_000, 40_000]);
}

#[test]
fn a_server_that_ignores_ranges_is_read_from_the_start() {
    let server = faulty(vec![|_| Reply::new(200, payload()).cut_after(40_000), |_| Reply::new(200, payload())]);
    fetch_pinned(&TempDir::new().unwrap(), &server).unwrap();
    assert_eq!(starts(&server), [0, 40_000]);
}

#[test]
fn a_wrong_beginning_is_thrown_away() {
    let server = faulty(vec![|_| Reply::new(200, vec![7; 100_000]).cut_after(40_000)]);
    fetch_pinned(&TempDir::new().unwrap(), &server).unwrap();
    assert_eq!(starts(&server), [0, 40_000, 0]);
}

#[test]
fn a_busy_server_is_retried_but_not_for_ever() {
    let busy: fn(&Request) -> Reply = |_| Reply::new(503, "").header("Retry-After", "0");
    let server = faulty(vec![busy, |_| Reply::new(429, "")]);
    fetch_pinned(&TempDir::new().unwrap(), &server).unwrap();

    let server = Server::start(busy);
    assert_holds(fetch_pinned(&TempDir::new().unwrap(), &server).unwrap_err(), ["503", "run again later"]);
    assert_eq!(server.take_requests().len(), 5);
}

#[test]
fn corrupt_bytes_are_refused_and_not_kept() {
    let (cache, server) = (TempDir::new().unwrap(), Server::start(|_| Reply::new(200, "not the file")));
    let digests = [Digest::of("not the file").to_string(), Digest::of(payload()).to_string()];
    assert_holds(fetch_pinned(&cache, &server).unwrap_err(), [&digests[0], &digests[1]]);
    assert_eq!(names_in(&cache.path().join("downloads-v1")), [format!("{}.lock", digests[1])]);
}

#[test]
fn an_error_shows_no_password_and_no_query() {
    let cache = TempDir::new().unwrap();
    let loop_back = |_: &Request| Reply::new(302, "").header("Location", "/a.tgz?token=secret");
    for server in [Server::start(|_| Reply::new(401, "")), Server::start(loop_back)] {
        let url = format!("{}/a.tgz?token=secret", server.url.replace("//", "//user:secret@"));
        let error = Fetcher::new(&Cache::at(&cache), &Silent).url(&url, None).unwrap_err().to_string();
        assert!(error.contains("/a.tgz") && !error.contains("secret"), "{error}");
    }
}

#[test]
fn a_package_name_cannot_become_an_option_a_path_or_an_address() {
    let folder = TempDir::new().unwrap();
    let cache = Cache::at(&folder);
    let fetcher = Fetcher::new(&cache, &Silent);
    for (name, version) in [("--help", "1"), ("../x", "1"), ("user/repo", "1"), ("x", "file:."), ("x", "."), ("", "1")]
    {
        assert_holds(fetcher.npm(name, version, None).unwrap_err(), ["not a package's name and version"]);
        assert_holds(fetcher.pypi(name, version, None, None).unwrap_err(), ["not a package's name and version"]);
    }
}

#[test]
fn a_source_distribution_is_refused_and_its_script_never_runs() {
    let project = Project::empty();
    let script = format!("open({:?}, 'w')", project.path("ran"));
    let mut sdist = ZipWriter::new(File::create(project.path("sample-1.0.zip")).unwrap());
    sdist.start_file("sample-1.0/setup.py", SimpleFileOptions::default()).unwrap();
    sdist.write_all(script.as_bytes()).unwrap();
    sdist.finish().unwrap();

    let mut verify = project.command("verify pypi:sample==1.0");
    verify.env("PIP_NO_INDEX", "1").env("PIP_FIND_LINKS", project.path(""));
    // `from versions: none` shows that pip did not even consider it.
    assert_holds(run(&mut verify, 2).stderr, ["pypi:sample==1.0", "from versions: none"]);
    assert!(!project.path("ran").exists());
}

#[test]
fn without_npm_the_error_says_what_to_install() {
    let project = Project::empty();
    let ran = run(project.command("verify npm:sample@1.0.0").env("PATH", project.path("nothing")), 2);
    assert_holds(ran.stderr, ["npm:sample@1.0.0", "install Node.js"]);
}

#[test]
fn an_entry_is_filled_once_however_many_ask() {
    let (cache, fills) = (TempDir::new().unwrap(), AtomicUsize::new(0));
    let ask = || {
        let entry = Cache::at(&cache).entry(THINGS, Digest::of("key"), &Silent, |folder| {
            fills.fetch_add(1, Ordering::SeqCst);
            thread::sleep(std::time::Duration::from_millis(50));
            fs::write(folder.join("thing"), "whole").map_err(|error| Error::io(folder, error))
        });
        assert_eq!(fs::read_to_string(entry.unwrap().join("thing")).unwrap(), "whole");
    };
    thread::scope(|scope| drop([(); 4].map(|()| scope.spawn(ask))));
    assert_eq!(fills.into_inner(), 1);
}

#[test]
fn a_failed_fill_leaves_no_entry() {
    let (cache, key) = (TempDir::new().unwrap(), Digest::of("key"));
    let entry = Cache::at(&cache).entry(THINGS, key, &Silent, |folder| {
        fs::write(folder.join("thing"), "half").unwrap();
        Err(Error::new("thing", "failed", "retry"))
    });
    assert!(entry.is_err());
    assert_eq!(names_in(&cache.path().join("things-v1")), [format!("{key}.lock")]);
}

#[test]
fn scratch_folders_of_dead_processes_are_swept_and_those_in_use_are_not() {
    let parent = TempDir::new().unwrap();
    let in_use = Scratch::within(parent.path()).unwrap();
    let abandoned = parent.path().join(".modelcut-scratch-dead");
    fs::create_dir(&abandoned).unwrap();
    fs::write(abandoned.join("lock"), "").unwrap();
    Scratch::within(parent.path()).unwrap();
    assert!(in_use.path().exists() && !abandoned.exists());
}
