//! The locks of npm, Yarn, pnpm and Bun, workspaces, and what is installed.

use std::os::unix::fs::symlink;

use super::*;

const LOCKS: [(&str, &str); 7] = [
    ("package-lock.json", include_str!("locks/npm-11.txt")),
    ("yarn.lock", include_str!("locks/yarn-1.txt")),
    ("yarn.lock", include_str!("locks/yarn-4.txt")),
    ("pnpm-lock.yaml", include_str!("locks/pnpm-7.txt")),
    ("pnpm-lock.yaml", include_str!("locks/pnpm-8.txt")),
    ("pnpm-lock.yaml", include_str!("locks/pnpm-10.txt")),
    ("bun.lock", include_str!("locks/bun-1.txt")),
];

/// A lone app, whose `yarn.lock` pins these versions.
pub fn app_pinning(packages: &[&str]) -> App {
    let (app, mut lock, mut wants) = (App::empty(), String::new(), json!({}));
    for package in packages {
        let (name, version) = package.rsplit_once('@').unwrap();
        lock += &format!("\"{package}\":\n  version \"{version}\"\n\n");
        wants[name] = version.into();
    }
    app.write("yarn.lock", lock).package("", json!({ "private": true, "dependencies": wants }));
    app
}

#[test]
fn a_member_of_a_workspace_answers_for_its_own_packages_in_every_kind_of_lock() {
    for (index, (name, lock)) in LOCKS.into_iter().enumerate() {
        let app = App::workspace(name, lock);
        let audit = app.json(&format!("verify apps/mobile --require {BARRIER}"), 0);
        assert_eq!(holders(&audit), ["@acme/engine@1.0.0", "react-native-executorch@0.9.3"], "{index}");

        let audit = app.json(&format!("verify apps/old --require {PAGES}"), 0);
        let found = Vec::from_iter(holders(&audit).into_iter().map(|holder| holder.trim_end_matches("@1.0.0")));
        assert_eq!(found, ["@acme/engine@2.0.0", "forked", "react-native-executorch@0.8.5", "vendored.tgz"], "{index}");

        // The library with small pages comes through the shared package, and the tool's build for Android is no part of an app.
        let alerts = app.alerts(&format!("verify . --require {BARRIER},{PAGES}"), 1);
        assert_eq!(
            Vec::from_iter(alerts.iter().map(|alert| (&*alert.0, &*alert.1))),
            [(PAGES, name), (BARRIER, name)],
            "{index}"
        );
        assert!(
            alerts[1].2.contains(RNE) && !alerts[1].2.contains("0.9") && alerts[0].2.contains("@acme/engine"),
            "{alerts:?}"
        );
    }
}

#[test]
fn a_lock_is_read_as_people_save_it_and_refused_when_it_is_damaged() {
    for (name, lock) in LOCKS {
        let windows = format!("\u{feff}{}", lock.replace('\n', "\r\n"));
        let saved = if name.ends_with(".json") {
            windows.replace("  ", "\t").replace("root", r"\ud83d\ude00")
        } else {
            windows
        };
        let alerts = App::workspace(name, &saved).alerts(&format!("verify apps/mobile --require {PAGES}"), 1);
        assert!(alerts[0].1 == name && alerts[0].2.contains("@acme/engine"), "{alerts:?}");

        App::workspace(name, &lock.replace('\n', "\r")).run(&format!("verify apps/mobile --require {PAGES}"), 1);

        let conflict = App::workspace(name, &lock.replacen("\n", "\n<<<<<<< HEAD\n", 1)).run("verify apps/mobile", 2);
        assert!(conflict.contains(&format!("{name}: line 2: a merge conflict")), "{conflict}");
    }
    let (name, lock) = LOCKS[5];
    assert!(App::workspace(name, &lock.replace("'9.0'", "'12.0'")).run("verify .", 2).contains("lockfileVersion 12.0"));
    // A lock that was cut between two entries is well formed, and lacks what the others need.
    for (name, lock) in [LOCKS[1], LOCKS[2], LOCKS[4]] {
        let entry = lock.rfind("ui-kit@").and_then(|within| lock[..within].rfind("\n\n")).unwrap();
        let report = App::workspace(name, &lock[..entry]).run(&format!("verify apps/mobile --require {BARRIER}"), 3);
        assert!(report.contains("ui-kit"), "{report}");
    }
}

#[test]
fn a_package_of_any_name_is_audited_whether_it_is_installed_or_only_locked() {
    let app = app_pinning(&["react-native-executorch@0.9.3", "@acme/engine@1.0.0"]);
    let line = format!("verify . --require {PAGES}");
    assert_eq!(holders(&app.json(&line, 1))[0], "@acme/engine@1.0.0");
    app_pinning(&["bundler-android-arm64@1.0.0"]).run(&line, 1);

    // What is installed needs no registry, and is read as it is, with any library that was swapped in.
    fs::remove_dir_all(app.path("../registry")).unwrap();
    assert_gap(&app.json(&line, 3), "the registry does not have it");
    app.install("node_modules/@acme/engine", "@acme/engine@1.0.0", json!({}));
    app.install("node_modules/react-native-executorch", "react-native-executorch@0.9.3", json!({}));
    assert_eq!(app.alerts(&line, 1), [(PAGES.into(), "yarn.lock".into(), "\"@acme/engine@1.0.0\":".into())]);
    app.write(&format!("node_modules/@acme/engine/{ANDROID_LIBRARY}"), &*LARGE_PAGES).run(&line, 0);
    let unlisted = format!("node_modules/unlisted/{ANDROID_LIBRARY}");
    assert_eq!(app.write(&unlisted, &*SMALL_PAGES).alerts(&line, 1)[0].1, unlisted);
}

#[test]
fn an_optional_package_for_another_system_is_not_fetched() {
    for (name, lock) in LOCKS {
        let lock = lock.replace("bundler-android-arm64", "fsevents");
        App::workspace(name, &lock.replace("cpu", "other")).run(&format!("verify apps/mobile --require {BARRIER}"), 0);
    }
}

#[test]
fn files_that_disagree_on_the_runtime_never_pass() {
    let line = format!("verify . --require {BARRIER}");
    let installed = |package| {
        let app = app_pinning(&[package]);
        app.install("node_modules/react-native-executorch", "react-native-executorch@0.9.3", json!({}));
        app
    };
    let disagreement = "pins react-native-executorch 0.10.2, but 0.9.3 is installed";
    assert_gap(&installed("react-native-executorch@0.10.2").json(&line, 3), disagreement);
    installed("react-native-executorch@0.8.5").run(&line, 1);

    let app = installed("react-native-executorch@0.9.3");
    app.run(&line, 0);
    let asking = |more: Value| app.package("", json!({ "private": true, "dependencies": more }));
    assert_gap(&asking(json!({ RNE: "^0.10.0" })).json(&line, 3), "but the lock file pins 0.9.3");
    assert_gap(&asking(json!({ RNE: "0.9.3", "ui-kit": "^1.0.0" })).json(&line, 3), "no lock file pins it");
    app.package("", json!({ "dependencies": { RNE: "^0.8.0" }, "resolutions": { RNE: "0.9.3" } })).run(&line, 0);

    fs::remove_file(app.path("yarn.lock")).unwrap();
    assert_gap(&asking(json!({ RNE: "^0.10.0" })).json(&line, 3), "but 0.9.3 is installed");
    assert_gap(&asking(json!({ RNE: "^0.9.0" })).write("bun.lockb", [0xff, 0]).json(&line, 3), "--save-text-lockfile");
}

#[test]
fn what_a_member_has_installed_is_found_through_links_and_in_the_folders_around_it() {
    let (name, lock) = LOCKS[5];
    let app = App::workspace(name, lock);
    fs::remove_dir_all(app.path("../registry")).unwrap();
    let store = "node_modules/.pnpm/rne/node_modules/react-native-executorch";
    app.install(store, "react-native-executorch@0.9.3", json!({}))
        .install("node_modules/bundler", "bundler@1.0.0", json!({}))
        .install("node_modules/ui-kit", "ui-kit@1.0.0", json!({ "@acme/engine": "^1.0.0" }))
        .install("node_modules/ui-kit/node_modules/@acme/engine", "@acme/engine@1.0.0", json!({}))
        .install("node_modules/react-native-executorch", "react-native-executorch@0.8.5", json!({}));
    fs::create_dir(app.path("apps/mobile/node_modules")).unwrap();
    for (link, target) in [(RNE, store), ("shared", "packages/shared")] {
        symlink(format!("../../../{target}"), app.path(&format!("apps/mobile/node_modules/{link}"))).unwrap();
    }
    let audit = app.json(&format!("verify apps/mobile --require {BARRIER}"), 0);
    assert_eq!((holders(&audit).len(), &audit["checks"][PAGES]), (2, &json!("missing")));
}

#[test]
fn a_project_below_the_target_is_followed_but_a_lock_inside_a_package_pins_nothing() {
    let (app, lock) = (App::empty(), "react-native-executorch@0.8.5:\n  version \"0.8.5\"\n");
    let line = format!("verify . --require {BARRIER}");
    app.write("libet.so", &*FIXED)
        .write("node_modules/a/yarn.lock", lock)
        .write("a.tgz", tgz(&[("yarn.lock", lock.as_bytes())]));
    app.run(&line, 0);
    assert_eq!(app.write("mobile/yarn.lock", lock).alerts(&line, 1)[0].1, "mobile/yarn.lock");
    assert_gap(&app.write("mobile/yarn.lock", "<html>").json(&line, 3), "not a line of a lock file");
}

#[test]
fn a_package_for_several_systems_is_fetched() {
    for (name, lock) in LOCKS.into_iter().filter(|(_, lock)| lock.contains("cpu")) {
        let lock = lock
            .replace("os=android", "(os=darwin | os=linux)")
            .replace("[android]", "[darwin, linux]")
            .replace(r#""os": "android""#, r#""os": ["darwin", "linux"]"#)
            .replace(r#""android""#, r#""darwin", "linux""#);
        let audit = App::workspace(name, &lock).json(&format!("verify apps/mobile --require {BARRIER}"), 0);
        assert!(holders(&audit).contains(&"bundler-android-arm64@1.0.0"), "{name}");
    }
}

#[test]
fn an_app_without_a_lock_is_not_passed_on_what_happens_to_be_there() {
    let line = format!("verify . --require {BARRIER}");
    for folder in ["", "mobile/"] {
        let app = App::empty();
        app.write("libet.so", &*FIXED).package(folder, json!({ "dependencies": { "ui-kit": "^1.0.0" } })).run(&line, 0);
        app.package(folder, json!({ "dependencies": { "react-native": "^0.81.0" } }));
        assert_gap(&app.json(&line, 3), "no lock file pins it");
    }
    let app = App::empty();
    assert_gap(&app.write("libet.so", &*FIXED).write("package.json", "{ ,").json(&line, 3), "not valid JSON");
}

#[test]
fn a_react_native_from_before_16_kb_pages_is_not_passed_for_them() {
    let app = |react_native| app_pinning(&[react_native, "@acme/engine@2.0.0", "react-native-executorch@0.9.3"]);
    let (old, line) = (app("react-native@0.76.9"), format!("verify . --require {PAGES}"));
    assert_gap(&old.json(&line, 3), "only from 0.77 on");
    old.run(&format!("verify . --require {BARRIER}"), 0);
    app("react-native@0.77.0").run(&line, 0);
}
