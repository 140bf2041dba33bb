//! `publish --to s3://…`, against a real server on this machine.

use serde_json::json;

use super::local_store::{KEY, LocalStore, SECRET};
use super::{FP32, INT8, files_in, signed};
use crate::project::{Project, Ran, run};
use crate::{assert_holds, names_in};

struct Scene {
    project: Project,
    store: LocalStore,
}

/// One test, as the server takes seconds to start.
#[test]
fn a_bucket_holds_whole_tags_and_never_changes_one() {
    let scene = Scene { project: signed(), store: LocalStore::start() };
    scene.a_tag_is_published_once_and_anyone_can_verify_it();
    scene.nothing_shows_until_all_has_arrived_and_no_part_is_sent_twice();
    scene.what_a_dead_run_leaves_is_no_tag_and_never_part_of_another();
    scene.others_files_and_claims_are_left_alone();
    scene.a_private_bucket_is_called_so_and_a_wrong_public_url_fails();
    scene.credentials_come_from_a_profile_too_and_wrong_ones_are_explained();
    assert!(!scene.project.path("s3:").exists());
}

impl Scene {
    /// No run may show a secret or a signed address.
    #[track_caller]
    fn run(&self, arguments: &str, status: i32) -> Ran {
        let ran = run(self.store.admit(&mut self.project.command(arguments)), status);
        assert!([SECRET, KEY, "X-Amz"].iter().all(|it| !ran.stdout.contains(it) && !ran.stderr.contains(it)));
        ran
    }

    fn a_tag_is_published_once_and_anyone_can_verify_it(&self) {
        let (Self { project, store }, url) = (self, format!("{}/store/open/a/b/v1/", self.store.url));
        assert_holds(self.run("publish dist/v1 --to s3://store/open/a/b --dry-run", 0).stdout, ["Nothing was changed"]);
        assert!(store.take_writes().is_empty());

        let report = self.run("publish dist/v1.zip --folder s3://store/open/a/b/ --format json", 0).json();
        assert_eq!(
            [&report["decision"], &report["warnings"], &report["address"]],
            [&json!("published"), &json!([]), &json!(url)]
        );
        let writes = store.take_writes();
        assert_holds(&writes[writes.len() - 2], ["POST /store/open/a/b/v1/release.json?", "uploadId"]);
        assert_holds(self.run(&format!("verify {url} --key release.pub"), 0).stdout, ["signed by the key"]);
        assert_holds(self.run("publish dist/v1 --to s3://store/open/a/b", 0).stdout, ["Kept v1"]);
        project.reissue("again", |record, _| record["tag"] = "v1".into());
        assert_holds(self.run("publish dist/again --to s3://store/open/a/b", 1).stdout, ["never moved"]);
        assert!(store.take_writes().is_empty());

        let mut rotten = project.read(&format!("dist/v1/{INT8}"));
        rotten[1000] ^= 1;
        store.direct.put(&format!("a/b/v1/{INT8}"), &rotten);
        assert_holds(self.run("publish dist/v1 --to s3://store/open/a/b", 1).stdout, ["FAILED to read back", INT8]);
        assert_holds(self.run("verify s3://store/open/a/b/v1 --key release.pub", 1).stdout, [INT8, "has the sha256"]);
    }

    fn nothing_shows_until_all_has_arrived_and_no_part_is_sent_twice(&self) {
        let Self { project, store } = self;
        project.reissue("v2+b", |_, files| drop(files.insert("tiny/z.bin".into(), vec![7; 9 << 20])));
        let (publish, names) = ("publish dist/v2+b --to s3://store/open", files_in(&project.path("dist/v2+b")));
        let visible = || Vec::from_iter(names.keys().filter(|name| store.direct.serves(&format!("v2+b/{name}"))));
        store.set_fault(|line| (line.contains("z.bin") && line.contains("partNumber=2")).then_some(503));
        assert_holds(self.run(publish, 2).stderr, ["503", "run the same command again"]);
        assert!(visible().is_empty());

        store.take_writes();
        store.set_fault(|line| (line.starts_with("POST") && line.contains("z.bin")).then_some(500));
        self.run(publish, 2);
        let parts = store.take_writes().into_iter().filter(|line| line.starts_with("PUT") && line.contains("/tiny/"));
        let parts = Vec::from_iter(parts.filter(|line| !line.contains("config.json")));
        assert!(matches!(&parts[..], [only] if only.contains("z.bin") && only.contains("partNumber=2")), "{parts:?}");
        assert!(visible().iter().all(|name| name.starts_with("tiny/")));
        assert_holds(self.run("verify s3://store/open/v2+b", 2).stderr, ["has no release.json"]);

        store.set_fault(|_| None);
        assert_holds(self.run(publish, 0).stdout, ["Published v2+b", "already there"]);
        assert_holds(self.run(&format!("verify {}/store/open/v2%2Bb", store.url), 0).stdout, ["is intact"]);
    }

    /// Its folder has a space, which a store may list as `+`.
    fn what_a_dead_run_leaves_is_no_tag_and_never_part_of_another(&self) {
        let Self { project, store } = self;
        let publish = |bundle: &str, status| {
            let mut command = project.command(&format!("publish dist/{bundle} --to"));
            run(store.admit(&mut command).arg("s3://store/open/dead run"), status).stdout
        };
        store.set_fault(|line| {
            (line.starts_with("POST") && line.contains("release.json?") && line.contains("uploadId")).then_some(403)
        });
        publish("v1", 2);
        store.set_fault(|_| None);
        assert!(store.direct.serves("dead run/v1/model.sig"));
        let verify = format!("verify {}/store/open/dead%20run/v1", store.url);
        for key in ["", " --key release.pub"] {
            assert_holds(self.run(&format!("{verify}{key}"), 2).stderr, ["has no release.json"]);
        }
        let mut download = files_in(&project.path("dist/v1"));
        download.remove("release.json");
        project.write_all("download/", &download);
        assert_holds(self.run("verify download", 1).stdout, ["release.json is missing"]);

        store.take_writes();
        assert_holds(publish("again", 1), ["is not this bundle's", "another bundle is being published"]);
        assert!(store.take_writes().is_empty());
        assert_holds(publish("v1", 0), ["Published v1"]);
        assert_holds(publish("v1", 0), ["Kept v1"]);
        self.run(&format!("{verify} --key release.pub"), 0);
    }

    fn others_files_and_claims_are_left_alone(&self) {
        let (store, direct) = (&self.store, self.store.direct);
        direct.put(&format!("taken/v1/{FP32}"), b"theirs");
        assert_holds(self.run("publish dist/v1 --to s3://store/open/taken", 1).stdout, [FP32, "is not this bundle's"]);

        // A rival stakes its claim between our survey and ours.
        store.set_fault(move |line| {
            line.starts_with("PUT /store/open/race/.v1").then(|| direct.put("race/.v1.incomplete/rival", b"{}"));
            None
        });
        assert_holds(
            self.run("publish dist/v1 --to s3://store/open/race", 1).stdout,
            ["another bundle is being published"],
        );
        assert!(!direct.serves(&format!("race/v1/{FP32}")));

        // Another program writes a file just before we would.
        store.set_fault(move |line| {
            let is_completion = line.starts_with("POST") && line.contains(INT8) && line.contains("uploadId");
            is_completion.then(|| direct.put(&format!("late/v1/{INT8}"), b"theirs"));
            None
        });
        assert_holds(
            self.run("publish dist/v1 --to s3://store/open/late", 2).stderr,
            ["someone else has written", INT8],
        );
        assert!(!direct.serves("late/v1/release.json"));
        store.set_fault(|_| None);
    }

    fn a_private_bucket_is_called_so_and_a_wrong_public_url_fails(&self) {
        let (publish, url) = ("publish dist/v1 --to s3://store", &self.store.url);
        assert_holds(self.run(publish, 0).stdout, ["Published v1", "the bucket is private"]);
        self.run("verify s3://store/v1 --key release.pub", 0);
        assert_holds(self.run(&format!("{publish} --public-url {url}/store"), 1).stdout, ["is not open to apps"]);
    }

    fn credentials_come_from_a_profile_too_and_wrong_ones_are_explained(&self) {
        let Self { project, store } = self;
        let publish = |profile, status| {
            let mut command = project.command("publish dist/v1 --to s3://store");
            store.admit(&mut command).env_remove("AWS_ACCESS_KEY_ID").env_remove("AWS_ENDPOINT_URL");
            run(command.env("AWS_PROFILE", profile), status)
        };
        let profiles = ["ci", "wrong", "empty"].map(|name| format!("[profile {name}]\nendpoint_url={}\n", store.url));
        let keys =
            |name, secret| format!("[{name}]\r\naws_access_key_id = {KEY}\r\nAWS_SECRET_ACCESS_KEY = {secret}\r\n");
        project.write("aws/config", profiles.concat());
        project.write("aws/credentials", format!("\u{feff}{}{}", keys("ci", SECRET), keys("wrong", "other")));
        assert_holds(publish("ci", 0).stdout, ["Kept v1"]);
        assert_holds(publish("typo", 2).stderr, ["has no [profile typo]"]);
        assert_holds(publish("wrong", 2).stderr, ["SignatureDoesNotMatch", "check the credentials"]);
        assert_holds(publish("empty", 2).stderr, ["there are no credentials", "AWS_ACCESS_KEY_ID"]);

        // Wherever one of these is misread, the endpoint is no address.
        let (url, none) = (&store.url, "endpoint_url = none");
        for config in [
            format!(
                "[profile ci]\n{none}\nservices = ours\n[services ours]\ns3 =\n  endpoint_url = {url}\nsqs =\n  {none}"
            ),
            format!(
                "[profile ci]\n{none}\n[ profile  \"ci\" ]\n  endpoint_url: {url} ; ours\n  sqs =\n    {none}\n# {none}"
            ),
        ] {
            project.write("aws/config", config);
            assert_holds(publish("ci", 0).stdout, ["Kept v1"]);
        }
    }
}

#[test]
fn no_address_is_taken_for_a_folder() {
    let project = signed();
    let before = names_in(&project.path(""));
    for (place, words) in [
        ("s3://bucket/x", "AWS_ENDPOINT_URL: not an http"),
        ("S3://bucket/x", "AWS_ENDPOINT_URL: not an http"),
        ("s3:/bucket/x", "names no bucket"),
        ("s3://key:hunter2@bucket/x", "names no bucket"),
        ("s3://bucket/../x", "not a plain path"),
        ("gs://bucket/x", "neither a path nor an s3://"),
        ("az://container/x", "neither a path nor an s3://"),
        ("https://me:hunter2@example.com/x", "neither a path nor an s3://"),
        ("~/site", "no shell has expanded"),
        ("me@example.com:/srv/models", "neither a path nor an s3://"),
    ] {
        let stderr = project.run(&format!("publish dist/v1 --folder {place}"), 2).stderr;
        assert!(stderr.contains(words) && !stderr.contains("hunter2"), "{place}: {stderr}");
    }
    assert_eq!(names_in(&project.path("")), before);
    project.run(&format!("publish dist/v1 --to file://{}", project.path("site").display()), 0);
    assert_eq!(names_in(&project.path("site")), ["v1"]);
}
