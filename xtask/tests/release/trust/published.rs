//! A tag as the web serves it: `publish --public-url`, and `verify URL`.

use std::fs;

use super::local_hub::LocalHub;
use super::to_hub::publish;
use super::{INT8, files_in, signed};
use crate::assert_holds;
use crate::project::{Project, Ran, run};
use crate::server::{Reply, Server};

/// Serves the project's folder, and forbids what is absent, as a CDN before a bucket does.
fn serve(project: &Project) -> Server {
    let root = project.path("");
    Server::start(move |request| {
        let file = root.join(request.target.split('?').next().unwrap().trim_start_matches('/'));
        fs::read(file).map_or(Reply::new(403, ""), |bytes| Reply::new(200, bytes))
    })
}

#[track_caller]
fn ask(project: &Project, arguments: &str, status: i32) -> Ran {
    run(project.command(arguments).env("NO_PROXY", "127.0.0.1").env("no_proxy", "127.0.0.1"), status)
}

#[test]
fn a_folder_is_read_back_from_where_apps_get_it() {
    let project = signed();
    let (server, publish) = (serve(&project), "publish dist/v1 --to site --public-url");
    let stdout = ask(&project, &format!("{publish} {}/site?token=hunter2", server.url), 0).stdout;
    assert!(stdout.contains(&format!("{}/site/v1/\n", server.url)) && !stdout.contains("hunter2"), "{stdout}");
    assert_eq!(server.take_requests().len(), files_in(&project.path("dist/v1")).len());
    assert_holds(ask(&project, &format!("{publish} {}/other", server.url), 1).stdout, ["FAILED to read back"]);
}

#[test]
fn a_published_tag_is_verified_at_its_url() {
    let project = signed();
    let url = serve(&project).url;
    let verify = |rest: &str, status| ask(&project, &format!("verify {url}/{rest}"), status);
    for place in ["dist/v1", "dist/v1/", "dist/v1/release.json", "dist/v1.zip", "dist/v1?token=hunter2"] {
        let stdout = verify(&format!("{place} --key release.pub"), 0).stdout;
        assert!(stdout.contains("(v1) is intact, and signed") && !stdout.contains("hunter2"), "{stdout}");
    }
    assert_holds(verify("dist/v1", 0).stdout, ["pass --key"]);
    assert_holds(verify("dist/v1 --key other.pub", 1).stdout, ["is from the key"]);
    assert_holds(verify("dist/v7 --key release.pub", 2).stderr, ["/dist/v7: has no release.json"]);

    let files = files_in(&project.path("dist/v1"));
    ["v2/", "latest/"].iter().for_each(|folder| project.write_all(folder, &files));
    verify("latest --key release.pub", 0);
    assert_holds(verify("v2 --key release.pub", 1).stdout, ["that of v2, and it serves v1"]);
    project.reissue("march-2027-1", |_, _| {});
    project.write_all("march-2027-2/", &files_in(&project.path("dist/march-2027-1")));
    verify("dist/march-2027-1/", 0);
    assert_holds(verify("march-2027-2/", 1).stdout, ["that of march-2027-2, and it serves march-2027-1"]);
    project.write(&format!("latest/{INT8}"), [&files[INT8][..], b"more"].concat());
    ["latest/model.sig", "latest/README.md"].iter().for_each(|name| fs::remove_file(project.path(name)).unwrap());
    assert_holds(verify("latest --key release.pub", 1).stdout, [INT8, "README.md is missing", "not signed"]);
    project.write("latest/release.json", "<html>");
    assert_holds(verify("latest --key release.pub", 1).stdout, [&format!("{url}/latest/release.json")]);
}

#[test]
fn a_private_tag_on_the_hub_is_verified_at_the_address_that_was_printed() {
    let (project, hub) = (signed(), LocalHub::start());
    let report = publish(&project, &hub, "dist/v1 --format json", 0).json();
    let mut verify = project.command(&format!("verify {} --key release.pub", report["address"].as_str().unwrap()));
    assert_holds(run(hub.admit(&mut verify, &project), 0).stdout, ["signed by the key"]);
    assert_holds(run(verify.env_remove("HF_TOKEN"), 2).stderr, ["is not open to you"]);
}
