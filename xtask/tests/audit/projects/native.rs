//! The locks of Gradle, CocoaPods, Swift and Dart, against repositories that the tests set up.

use std::os::unix::fs::symlink;

use super::*;

const RUNTIME: &str = "org.pytorch:executorch-android:1.0.0";
const RUNTIME_PATH: &str = "org/pytorch/executorch-android/1.0.0/executorch-android-1.0.0";

const GRADLE_LOCK: &str = "# This is a Gradle generated file for dependency locking.
com.acme:bom:1=releaseRuntimeClasspath
com.acme:engine:2=abTestReleaseRuntimeClasspath,testflightReleaseRuntimeClasspath
com.acme:plain:3=releaseCompileClasspath,releaseRuntimeClasspath
junit:junit:4.13=releaseUnitTestRuntimeClasspath
org.pytorch:executorch-android:1.0.0=releaseRuntimeClasspath
empty=annotationProcessor
";

fn aar(library: &[u8]) -> Vec<u8> {
    zip(&[(ANDROID_LIBRARY, library)])
}

/// Its `engine` has a library for each type of build, which only Gradle's metadata names.
fn maven_repository() -> Vec<(String, Vec<u8>)> {
    let variant = |build: &str| {
        let attributes =
            json!({ "org.gradle.usage": "java-runtime", "com.android.build.api.attributes.BuildTypeAttr": build });
        json!({ "attributes": attributes, "files": [{ "url": format!("engine-2-{build}.aar") }] })
    };
    let module = json!({ "variants": [variant("debug"), variant("release")] });
    let files = [
        (&*format!("{RUNTIME_PATH}.aar"), aar(&FIXED)),
        ("com/acme/bom/1/bom-1.pom", b"<project><packaging>pom</packaging></project>".to_vec()),
        ("com/acme/engine/2/engine-2.module", module.to_string().into()),
        ("com/acme/engine/2/engine-2-release.aar", aar(&SMALL_PAGES)),
        ("com/acme/plain/3/plain-3.jar", zip(&[("A.class", b"class")])),
    ];
    files.map(|(path, bytes)| (format!("/{path}"), bytes)).into()
}

#[test]
fn a_gradle_lock_is_followed_to_the_users_repositories_and_to_gradles_cache() {
    let mut app = App::empty();
    app.write("android/app/gradle.lockfile", GRADLE_LOCK);
    let line = format!("verify . --require {BARRIER}");
    app.variables =
        vec![("MODELCUT_MAVEN_REPOSITORIES", format!("{}, {}/", serve(|_| Vec::new()), serve(|_| maven_repository())))];
    let expected = ["com.acme:engine:2/engine-2-release.aar", &format!("{RUNTIME}/executorch-android-1.0.0.aar")];
    assert_eq!(holders(&app.json(&line, 0)), expected);
    let alerts = app.alerts(&format!("verify . --require {PAGES}"), 1);
    assert!(
        alerts
            .iter()
            .any(|(_, file, line)| file == "android/app/gradle.lockfile" && line.starts_with("com.acme:engine:2="))
    );
    app.run(&format!("verify maven:{RUNTIME} --require {BARRIER}"), 0);
    assert!(app.run("verify maven:com.acme:bom:1", 2).contains("stands for 0 archives"));
    assert!(app.run("verify maven:com.acme:gone:1", 2).contains("MODELCUT_MAVEN_REPOSITORIES"));

    app.variables = vec![("MODELCUT_MAVEN_REPOSITORIES", serve(|_| Vec::new()))];
    assert_gap(&app.json(&line, 3), "com.acme:engine:2");
    for (path, bytes) in maven_repository() {
        let parts = Vec::from_iter(path.split('/').skip(1));
        let (group, rest) = parts.split_at(2);
        let folder = format!("../home/.gradle/caches/modules-2/files-2.1/{}/{}/{}", group.join("."), rest[0], rest[1]);
        app.write(&format!("{folder}/{}/{}", sha1(&bytes), rest[2]), bytes);
    }
    assert_eq!(holders(&app.json(&line, 0)), expected);
}

#[test]
fn without_a_lock_the_runtimes_that_gradle_is_asked_for_come_through_mvn() {
    let app = App::empty();
    // It answers as the dependency plugin does.
    let mvn = r#"#!/bin/sh
for last; do :; done
[ "$last" = "-Dartifact=org.pytorch:executorch-android:1.0.0:aar" ] && exec cp "$REGISTRY/runtime.aar" .
echo "[ERROR] Could not find artifact ${last#*=} in mirror (https://me:hunter2@example.com/maven)"; exit 1
"#;
    app.write("../registry/runtime.aar", aar(&UNFIXED)).tool("mvn", mvn);
    let line = format!("verify . --require {BARRIER}");
    let script = |coordinates| {
        format!("dependencies {{\n    // implementation 'a:llama:1'\n    implementation(\"{coordinates}\")\n}}\n")
    };
    let alerts = app.write("app/build.gradle.kts", script(RUNTIME)).alerts(&line, 1);
    assert!(alerts[0].1 == "app/build.gradle.kts" && alerts[0].2.contains(RUNTIME), "{alerts:?}");
    assert_gap(
        &app.write("app/build.gradle.kts", script("org.pytorch:executorch-android:$version")).json(&line, 3),
        "--write-locks",
    );

    // Another module's lock does not speak for this one.
    app.write("../home/.m2/repository/org/pytorch/executorch-android/2/executorch-android-2.aar", aar(&FIXED));
    app.write("app/build.gradle.kts", script(RUNTIME))
        .write("other/gradle.lockfile", "org.pytorch:executorch-android:2=runtimeClasspath")
        .run(&line, 1);
    fs::rename(app.path("other/gradle.lockfile"), app.path("app/gradle.lockfile")).unwrap();
    app.run(&line, 0);
    fs::remove_file(app.path("app/gradle.lockfile")).unwrap();

    let catalog = "[versions]\net = '1.0.0'\n[libraries]\net = { module = 'org.pytorch:executorch-android', version.ref = 'et' }\n";
    let alerts = app.write("app/build.gradle.kts", "").write("gradle/libs.versions.toml", catalog).alerts(&line, 1);
    assert!(alerts[0].2.starts_with("et = {"), "{alerts:?}");
}

#[test]
fn a_pod_is_read_where_it_is_installed_or_else_from_the_archive_that_its_podspec_names() {
    let archive = zip(&[("executorch.xcframework/libet.so", &UNFIXED)]);
    let url = serve(|_| vec![("/pod.zip".to_owned(), archive.clone())]);
    let podspec = json!({ "source": { "http": format!("{url}/pod.zip"), "sha256": Digest::of(&archive) } }).to_string();
    let lock = format!(
        r#"PODS:
  - executorch/Core (1.0.0)
  - react-native-executorch (0.9.3):
    - SocketRocket
  - SocketRocket (0.7.1)

EXTERNAL SOURCES:
  react-native-executorch:
    :path: "../node_modules/react-native-executorch"

SPEC CHECKSUMS:
  executorch: {}

COCOAPODS: 1.16.2
"#,
        sha1(&podspec)
    );
    let (app, line) = (node::app_pinning(&["react-native-executorch@0.9.3"]), format!("verify . --require {BARRIER}"));
    assert_gap(&app.write("ios/Podfile.lock", &lock).json(&line, 3), "run `pod install`");

    let shelf = "../home/.cocoapods/repos/trunk/Specs/a/b/c/executorch/1.0.0/executorch.podspec.json";
    app.write(shelf, format!("{podspec} ")).run(&line, 3);
    let alerts = app.write(shelf, &podspec).alerts(&line, 1);
    assert_eq!(alerts, [(BARRIER.into(), "ios/Podfile.lock".into(), "  - executorch/Core (1.0.0)".into())]);

    app.write("ios/Pods/executorch/libet.so", &*FIXED)
        .write("ios/Pods/Manifest.lock", lock.replace("(1.0.0)", "(0.9.0)"))
        .run(&line, 1);
    assert!(app.write("ios/Pods/Manifest.lock", &lock).run(&line, 0).contains("unread  SocketRocket@0.7.1"));

    let swift = json!({ "version": 3, "pins": [{ "identity": "executorch", "state": { "revision": "abc" } }] });
    assert_gap(
        &app.write("ios/App.xcworkspace/xcshareddata/swiftpm/Package.resolved", swift.to_string()).json(&line, 3),
        "from git",
    );
}

#[test]
fn a_dart_package_comes_from_its_repository_or_from_darts_cache_by_its_digest() {
    let archive = tgz(&[("android/src/main/jniLibs/libet.so", &UNFIXED)]);
    let url = serve(|url| {
        let listing = json!({ "versions": [{ "version": "1.0.0", "archive_url": format!("{url}/a.tar.gz") }] });
        vec![
            ("/api/packages/executorch_flutter".to_owned(), listing.to_string().into()),
            ("/a.tar.gz".to_owned(), archive.clone()),
        ]
    });
    let lock = |sha256: Digest| {
        format!(
            r#"# Generated by pub
packages:
  executorch_flutter:
    dependency: "direct main"
    description:
      name: executorch_flutter
      sha256: "{sha256}"
      url: "{url}"
    source: hosted
    version: "1.0.0"
  flutter:
    dependency: "direct main"
    description: flutter
    source: sdk
    version: "0.0.0"
"#
        )
    };
    let (app, line, other) = (App::empty(), format!("verify . --require {BARRIER}"), Digest::of("other"));
    let alerts = app.write("pubspec.lock", lock(Digest::of(&archive))).alerts(&line, 1);
    assert_eq!(alerts, [(BARRIER.into(), "pubspec.lock".into(), "  executorch_flutter:".into())]);
    assert_gap(&app.json(&format!("{line} --no-follow"), 3), "turned off");
    assert_gap(&app.write("pubspec.lock", lock(other)).json(&line, 3), "does not match");

    let cached = "../home/.pub-cache/hosted/host/executorch_flutter-1.0.0";
    app.write("../home/.pub-cache/hosted-hashes/host/executorch_flutter-1.0.0.sha256", other.to_string());
    assert_gap(&app.write(&format!("{cached}/hook/build.dart"), "").json(&line, 3), "when the app is built");
    app.write(&format!("{cached}/libet.so"), library(&[CORE, VULKAN, BARRIER_METHOD], &[])).run(&line, 0);
}

/// Passes, with a sound runtime and nothing else.
fn sound_app() -> (App, String) {
    let mut app = node::app_pinning(&["react-native-executorch@0.9.3"]);
    app.variables = vec![("MODELCUT_MAVEN_REPOSITORIES", serve(|_| Vec::new()))];
    (app, format!("verify . --require {BARRIER}"))
}

const ORDINARY_SCRIPT: &str = r#"
def jscFlavor = 'io.github.react-native-community:jsc-android:2026004.+'
def stamp = new Date().format("HH:mm:ss")
dependencies {
    implementation("com.facebook.react:react-android")
    implementation "androidx.core:core-ktx:${safeExtGet('core', '1.13.0')}"
    implementation project(":other")
    buildConfigField "String", "HOST", '"10.0.2.2:8081"'
    compileOnly "com.acme:annotations:1"
    testImplementation "com.acme:fakes:1"
}
"#;

#[test]
fn a_library_that_gradle_is_asked_for_is_read_or_leaves_the_checks_unknown() {
    let (app, line) = sound_app();
    let in_latin_1 = [ORDINARY_SCRIPT.as_bytes(), b"// caf\xe9"].concat();
    let report = app.write("android/app/build.gradle", in_latin_1).run(&line, 0);
    assert!(
        report.contains("com.facebook.react:react-android") && report.ends_with("a part was left unread\n"),
        "{report}"
    );

    for (file, text) in [
        ("android/app/build.gradle", "implementation 'com.acme:sdk:1'"),
        ("android/app/build.gradle", "implementation group: 'com.acme', name: 'sdk', version: '1'"),
        ("android/app/build.gradle", r#"testflightImplementation("com.acme:sdk")"#),
        ("android/app/build.gradle", r#"implementation "com.acme:sdk-$flavor:1""#),
        ("android/libraries.gradle", "ext.sdk = 'com.acme:sdk:1'"),
        ("android/buildSrc/src/main/kotlin/Libraries.kt", r#"const val SDK = "com.acme:sdk:1""#),
        ("android/gradle/libs.versions.toml", "[libraries]\nsdk = 'com.acme:sdk'"),
        ("node_modules/ui-kit/android/build.gradle", "api 'com.acme:sdk:1'"),
    ] {
        assert_gap(&app.write(file, text).json(&line, 3), "com.acme:sdk");
        fs::remove_file(app.path(file)).unwrap();
    }

    app.write("node_modules/ui-kit/android/build.gradle", "api 'com.acme:sdk:1'");
    app.write("../ledger/without-runtime.txt", "# Ours.\r\ncom.acme:*\r\n")
        .run(&format!("{line} --ledger ../ledger"), 0);
    let pom = "<dependencyManagement><dependency><groupId>a</groupId><artifactId>b</artifactId></dependency></dependencyManagement>
        <dependency><groupId>androidx.core</groupId><artifactId>core</artifactId><version>1</version></dependency>
        <dependency><groupId>com.acme</groupId><artifactId>fakes</artifactId><scope>test</scope></dependency>";
    let (sdk, core) = ("../home/.m2/repository/com/acme/sdk/1/sdk-1", "../home/.m2/repository/com/acme/core/2/core-2");
    app.write(&format!("{sdk}.aar"), aar(&LARGE_PAGES)).write(&format!("{sdk}.pom"), pom).run(&line, 0);
    let needs = "<dependency><groupId>com.acme</groupId><artifactId>core</artifactId><version>2</version></dependency>";
    assert_gap(&app.write(&format!("{sdk}.pom"), format!("{pom}{needs}")).json(&line, 3), "com.acme:core:2");
    app.write(&format!("{core}.aar"), aar(&UNFIXED)).run(&line, 1);
    // A lock has the last word on what is not named as a runtime.
    app.write("android/app/gradle.lockfile", "com.acme:sdk:1=releaseRuntimeClasspath").run(&line, 0);
}

#[test]
fn a_runtime_that_a_package_has_gradle_fetch_is_put_down_to_that_package() {
    let (app, line) = (
        node::app_pinning(&["react-native-executorch@0.9.3", "ui-kit@1.0.0"]),
        format!("verify . --require {BARRIER}"),
    );
    let script = format!("implementation '{RUNTIME}'");
    app.write("../registry/ui-kit-1.0.0.tgz", tgz(&[("package/android/build.gradle", script.as_bytes())]))
        .tool("mvn", "#!/bin/sh\necho '[ERROR] Could not find artifact org.pytorch:executorch-android:'; exit 1");
    app.write(&format!("../home/.m2/repository/{RUNTIME_PATH}.aar"), aar(&UNFIXED));
    assert_eq!(app.alerts(&line, 1), [(BARRIER.into(), "yarn.lock".into(), "\"ui-kit@1.0.0\":".into())]);
}

#[test]
fn a_pod_that_is_not_installed_passes_only_if_it_is_known_to_hold_no_runtime() {
    let (app, line) = sound_app();
    let lock = |more: &str| {
        format!(
            "PODS:\n  - glog (0.3.5)\n  - hermes-engine (0.81.0)\n  - ReactCodegen (0.81.0)\n{more}\nEXTERNAL SOURCES:
  glog:\n    :podspec: ../node_modules/react-native/third-party-podspecs/glog.podspec
  ReactCodegen:\n    :path: build/generated/ios\nCOCOAPODS: 1.16.2\n"
        )
    };
    app.write("ios/Podfile.lock", lock("")).run(&line, 0);
    assert_gap(&app.write("ios/Podfile.lock", lock("  - AcmeKit (1.0)\n")).json(&line, 3), "AcmeKit@1.0");
    app.write("jniLibs/liba.so", &*LARGE_PAGES).run(&format!("verify . --require {PAGES}"), 0);

    fs::remove_file(app.path("ios/Podfile.lock")).unwrap();
    let podspec = "s.dependency 'React-Core'\n  s.dependency \"Other/Core\"\n  test_spec.dependency 'Quick'\n# s.dependency 'Old'";
    assert_gap(&app.write("node_modules/ui-kit/UIKit.podspec", podspec).json(&line, 3), "UIKit.podspec!Other");
    app.write("node_modules/other/Other.podspec", "").run(&line, 0);
    assert_gap(&app.write("ios/Podfile", "  pod 'AcmeKit', '~> 1.0'").json(&line, 3), "run `pod install`");

    let (app, line) = sound_app();
    for (identity, status) in [(json!("swift-log"), 0), (json!("acme-kit"), 3), (Value::Null, 3)] {
        app.write("Package.resolved", json!({ "pins": [{ "identity": identity }] }).to_string()).run(&line, status);
    }
}

#[test]
fn a_runtime_that_the_app_compiles_is_unknown_until_the_app_is_built() {
    let (app, line) = sound_app();
    app.package("node_modules/speech/", json!({ "name": "speech" })).write("node_modules/speech/cpp/ggml.c", "");
    assert_eq!(app.json(&line, 0)["checks"]["llama.cpp-30106"], "not-applicable");
    app.write("node_modules/speech/android/build.gradle", "");
    assert_eq!(app.json(&line, 0)["checks"]["llama.cpp-30106"], "unknown");
}

#[test]
fn a_flutter_app_needs_a_lock_of_all_that_it_asks_for_and_may_take_packages_from_git_and_the_sdk() {
    let (app, line) = (App::empty(), format!("verify . --require {BARRIER}"));
    let pubspec =
        "name: app\ndependencies:\n  flutter:\n    sdk: flutter\n  speech:\n    git: https://example.com/speech\n";
    assert_gap(&app.write("libet.so", &*FIXED).write("pubspec.yaml", pubspec).json(&line, 3), "no lock file pins it");
    assert_gap(&app.write("pubspec.lock", "packages: {}").json(&line, 3), "speech");

    let lock = "packages:\n  speech:\n    description:\n      path: \".\"\n      resolved-ref: abc123\n    source: git\n    version: 1.0.0\n";
    assert_gap(&app.write("pubspec.lock", lock).json(&line, 3), "from git");
    app.write("../home/.pub-cache/git/speech-abc123/lib/speech.dart", "");
    app.write("../sdk/bin/flutter", "").write("../sdk/packages/integration_test/pubspec.yaml", "");
    fs::create_dir_all(app.path("ios/.symlinks/plugins")).unwrap();
    symlink(app.path("../sdk/packages/integration_test"), app.path("ios/.symlinks/plugins/integration_test")).unwrap();
    app.run(&line, 0);
    app.write("../home/.pub-cache/git/speech-abc123/android/libet.so", &*UNFIXED).run(&line, 1);
}
