//! One manifest as the policy of both `release` and `verify`.

use super::node::app_pinning;
use super::*;

/// Its checkpoint is not there, as it need not be where an app is built.
fn manifest(backend: &str, more: &str) -> String {
    format!(
        "version = 1\n[[models]]\npath = 'absent'\nvariants = [{{ backend = '{backend}', precision = 'int8' }}]\n{more}"
    )
}

const WAIVER: &str = "[[audit.waivers]]\nfix = 'executorch-22147'\nreason = 'No PowerVR.'\nexpires = 2999-01-01\n";

#[test]
fn a_project_is_judged_by_the_fixes_and_waivers_of_its_manifest() {
    let app = app_pinning(&["react-native-executorch@0.8.5"]);
    app.run("verify .", 1);
    let report = app.write("modelcut.toml", manifest("xnnpack", "")).run("verify .", 1);
    assert!(report.ends_with("FAIL: nothing here runs the manifest's xnnpack files\n"), "{report}");
    app.write("libcpu.so", library(&[XNNPACK], &[])).run("verify .", 0);
    for stricter in ["--no-manifest", "--require executorch-22147"] {
        app.run(&format!("verify . {stricter}"), 1);
    }
    assert_eq!(app.write("modelcut.toml", manifest("vulkan", "")).alerts("verify .", 1).len(), 1);

    app.write("modelcut.toml", manifest("vulkan", WAIVER));
    assert_eq!(app.alerts("verify .", 0), []);
    assert!(app.run("verify . --require executorch-22147", 0).contains("is waived until 2999-01-01"));
    app.write("libet.so", &*UNFIXED).run("verify libet.so", 1);
    app.run("verify libet.so --manifest modelcut.toml", 0);

    // No manifest need ask for what every library of an app must have.
    let library = format!("android/{ANDROID_LIBRARY}");
    assert_eq!(app.write(&library, &*SMALL_PAGES).alerts("verify .", 1)[0].1, library);

    // The waiver that is offered for it is for no other library.
    let stderr = String::from_utf8(app.command("verify .").output().unwrap().stderr).unwrap();
    let offered = stderr.split_once("add this to modelcut.toml:").unwrap().1;
    app.write("modelcut.toml", manifest("vulkan", &format!("{WAIVER}{offered}"))).run("verify .", 0);
    app.write(&library.replace("libengine", "libother"), &*SMALL_PAGES).run("verify .", 1);
}

#[test]
fn a_manifest_with_no_model_requires_its_fixes_outright() {
    let app = app_pinning(&["react-native-executorch@0.8.5"]);
    app.write("modelcut.toml", "version = 1\n[audit]\nrequire = ['executorch-22147']\n").run("verify .", 1);
    app.write("modelcut.toml", format!("version = 1\n[audit]\nrequire = ['executorch-22147']\n{WAIVER}"))
        .run("verify .", 0);
}

#[test]
fn a_target_cannot_waive_its_own_faults() {
    let app = App::empty();
    app.write("theirs/libet.so", &*UNFIXED)
        .package("theirs/", json!({}))
        .write("theirs/modelcut.toml", manifest("vulkan", WAIVER));
    app.run("verify theirs", 1);
    app.run("verify theirs --manifest theirs/modelcut.toml", 0);
}

#[test]
fn each_abi_that_the_manifest_names_must_have_its_backends() {
    let app = App::empty();
    let built_for = |machine: u8, library: Vec<u8>| [&library[..18], &[machine], &library[19..]].concat();
    let linked = |sources| library(sources, &["-Wl,-z,max-page-size=16384,-z,common-page-size=16384"]);
    let ships = "[[audit.ships]]\npackage = 'jniLibs'\nabis = ['android-arm64-v8a', 'ios-arm64']";
    app.package("", json!({})).write("modelcut.toml", manifest("xnnpack", ships));
    app.write("jniLibs/x86_64/liba.so", built_for(62, linked(&[CORE, XNNPACK])));
    assert!(app.run("verify .", 1).contains("nothing here runs the manifest's xnnpack files"));
    app.write("jniLibs/arm64-v8a/liba.so", built_for(183, linked(&[CORE, XNNPACK]))).run("verify .", 0);
}
