//! The SDK's pin: where a wheel may come from, and what is refused.

use std::fs;
use std::path::PathBuf;

use modelcut_fetch::{Cache, Fetcher, WheelTarget};
use modelcut_io::Error;
use modelcut_io::progress::Silent;
use modelcut_manifests::runtime::{Platform, RuntimePin, WheelSource};
use modelcut_runtime::Sdk;

use crate::harness::CACHE;

const PLATFORM: Platform = Platform::MacosArm64;

fn wheel() -> PathBuf {
    let (pin, cache) = (RuntimePin::default(), Cache::at(&*CACHE));
    let target = WheelTarget { platform: "macosx_14_0_arm64", python: "3.11" };
    Fetcher::new(&cache, &Silent)
        .pypi("executorch", &pin.version, Some(target), Some(pin.sdk[&PLATFORM].sha256))
        .unwrap()
        .path
}

/// Fetches into an empty cache, and says whether the headers arrived.
fn fetch_from(source: WheelSource) -> Result<bool, Error> {
    let (mut pin, folder) = (RuntimePin::default(), tempfile::tempdir().unwrap());
    pin.sdk.get_mut(&PLATFORM).unwrap().source = source;
    let sdk = Sdk::fetch(&pin, PLATFORM, &Fetcher::new(&Cache::at(&folder), &Silent))?;
    Ok(sdk.root.join("include/executorch/extension/module/module.h").exists())
}

#[test]
fn each_platforms_pin_is_a_wheel_of_the_pinned_commit() {
    let (pin, cache) = (RuntimePin::default(), Cache::at(&*CACHE));
    for (platform, suffix) in
        [(Platform::LinuxX64, "so"), (Platform::LinuxArm64, "so"), (Platform::MacosArm64, "dylib")]
    {
        let sdk = Sdk::fetch(&pin, platform, &Fetcher::new(&cache, &Silent)).unwrap();
        assert!(sdk.root.join(format!("lib/libexecutorch_backend_xnnpack.{suffix}")).exists());
    }
}

#[test]
fn another_commit_is_refused_even_from_the_cache() {
    let (pin, cache) = (RuntimePin { commit: "a".repeat(40), ..RuntimePin::default() }, Cache::at(&*CACHE));
    for _ in 0..2 {
        let error = Sdk::fetch(&pin, PLATFORM, &Fetcher::new(&cache, &Silent)).unwrap_err().to_string();
        assert!(error.contains("was built from commit 4776f71b"), "{error}");
    }
}

#[test]
fn a_path_serves_if_its_digest_is_the_pinned_one() {
    assert!(fetch_from(WheelSource::Path(wheel())).unwrap());

    let other = tempfile::NamedTempFile::new().unwrap();
    fs::write(&other, [fs::read(wheel()).unwrap(), vec![0]].concat()).unwrap();
    let error = fetch_from(WheelSource::Path(other.path().to_owned())).unwrap_err().to_string();
    assert!(error.contains("and the pin is 2cca78ec"), "{error}");
}

#[test]
fn a_url_serves() {
    let server = tiny_http::Server::http("127.0.0.1:0").unwrap();
    let url = format!("http://{}/sdk.whl", server.server_addr());
    let bytes = fs::read(wheel()).unwrap();
    std::thread::spawn(move || {
        server
            .incoming_requests()
            .try_for_each(|request| request.respond(tiny_http::Response::from_data(bytes.clone())))
    });
    assert!(fetch_from(WheelSource::Url(url)).unwrap());
}
