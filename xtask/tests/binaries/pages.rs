//! What Android's loader demands of a library on a phone with 16 KB pages, and which binaries are Android's.

#![cfg(target_os = "linux")]

use std::io::{Cursor, Write};
use std::sync::LazyLock;

use modelcut_manifests::audit::Verdict::{self, Missing, NotApplicable, Present};
use zip::write::SimpleFileOptions;

use crate::fixtures::*;
use crate::{PAGES, audit, verdict};

const SOURCE: &str = "int count = 1; int* const place = &count; int* next() { ++count; return place; }";
const LOAD: u32 = 1;
const RELRO: u32 = 0x6474_e552;
/// Where a program header has its fields.
const FLAGS: usize = 4;
const OFFSET: usize = 8;
const ADDRESS: usize = 16;
const MEMORY_BYTES: usize = 40;
const ALIGNMENT: usize = 48;

static SOUND: LazyLock<Vec<u8>> = LazyLock::new(|| linked(16384, "-Wl,-z,relro"));

fn linked(page: u32, flag: &str) -> Vec<u8> {
    library(&[SOURCE], &[&format!("-Wl,-z,max-page-size={page},-z,common-page-size={page},-z,separate-code"), flag])
}

fn field(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(*bytes[at..].first_chunk().unwrap())
}

/// Where the program headers of that type are.
fn headers(elf: &[u8], kind: u32) -> Vec<usize> {
    let all = (0..elf[56].into()).map(|index: usize| field(elf, 32) as usize + 56 * index);
    all.filter(|&at| elf[at..].starts_with(&kind.to_le_bytes())).collect()
}

fn patched(elf: &[u8], places: impl IntoIterator<Item = usize>, change: impl Fn(u64) -> u64) -> Vec<u8> {
    let mut copy = elf.to_vec();
    places.into_iter().for_each(|at| copy[at..at + 8].copy_from_slice(&change(field(elf, at)).to_le_bytes()));
    copy
}

/// With each member stored at a multiple of `alignment`.
fn aligned(files: Files, alignment: u16) -> Vec<u8> {
    let options = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in files {
        writer.start_file(*name, options.with_alignment(if name.ends_with(".so") { alignment } else { 4 })).unwrap();
        writer.write_all(bytes).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

/// Compiled XML with one element, whose second attribute is `android:extractNativeLibs`.
fn manifest(extracts: bool) -> Vec<u8> {
    let resources = [0x0008_0180, 16, 0x0101_000f, 0x0101_04ea];
    let element = [0x0010_0102, 76, 1, u32::MAX, u32::MAX, 2, 0x0014_0014, 2, 0];
    let attribute = |name, value: bool| [3, name, u32::MAX, 0x1200_0008, if value { u32::MAX } else { 0 }];
    let words = [&[0x0008_0003, 100][..], &resources, &element, &attribute(0, !extracts), &attribute(1, extracts)];
    words.concat().into_iter().flat_map(u32::to_le_bytes).collect()
}

#[test]
fn a_library_that_is_mapped_from_its_apk_must_start_on_a_page() {
    let lib = ("lib/x86_64/liba.so", SOUND.as_slice());
    let (extracts, maps) = (manifest(true), manifest(false));
    let with = |manifest| [("AndroidManifest.xml", manifest), lib];
    // The version of bundletool, then `enabled` and `alignment`.
    let config = |alignment| [0x0a, 3, 0x12, 1, b'1', 0x12, 6, 0x12, 4, 8, 1, 0x10, alignment];
    let bundle = |config: &[u8]| aligned(&[("BundleConfig.pb", config), ("base/lib/x86_64/liba.so", &SOUND)], 4);
    let cases: [(&str, Vec<u8>, Verdict); 16] = [
        ("app.apk", aligned(&[lib], 4096), Missing),
        ("app.apk", aligned(&[lib], 16384), Present),
        ("app.apk", zip(&[lib]), Present),
        ("app.apk", aligned(&with(&maps), 4096), Missing),
        ("app.apk", aligned(&with(&extracts), 4096), Present),
        ("app.apk", zip(&with(&maps)), Missing),
        ("app.apk", zip(&with(&extracts)), Present),
        ("app.apk", aligned(&[("assets/liba.so", &SOUND)], 4), Present),
        ("app.xapk", zip(&[("config.x86_64.apk", &aligned(&[lib], 4096))]), Missing),
        ("app.xapk", aligned(&[("config.x86_64.apk", &aligned(&[lib], 16384))], 4), Present),
        ("sdk.aar", aligned(&[("AndroidManifest.xml", b"<manifest/>"), ("jni/x86_64/liba.so", &SOUND)], 4), Present),
        ("app.aab", bundle(&[]), Present),
        ("app.aab", bundle(&config(1)), Missing),
        ("app.aab", bundle(&config(2)), Present),
        // Before version 8.5.1, the Android Gradle Plugin names no alignment.
        ("app.aab", bundle(&[0x12, 4, 0x12, 2, 8, 1]), Missing),
        ("app.aab", bundle(&[0x12, 2, 0x12, 0]), Present),
    ];
    for (index, (name, bytes, expected)) in cases.iter().enumerate() {
        assert_eq!(verdict(&[(name, bytes)], PAGES), *expected, "{index}");
    }
    let audit = audit(&[("app.apk", &cases[0].1)], PAGES);
    assert_eq!(audit.findings(PAGES).next().unwrap().1.evidence[1].to_string(), "measured offset in its APK: 4096");

    // The header of a 32-bit Arm library, and its one segment, aligned to 4 KB.
    let words = [0x464c_457f, 0x0001_0101, 0, 0, 0x0028_0003, 1, 0, 52, 0, 0, 0x0020_0034, 0x0028_0001, 0];
    let arm: Vec<u8> = words.into_iter().chain([LOAD, 0, 0, 0, 84, 84, 5, 4096]).flat_map(u32::to_le_bytes).collect();
    assert_eq!(verdict(&[("app.apk", &aligned(&[("lib/armeabi-v7a/liba.so", &arm)], 4096))], PAGES), NotApplicable);
    assert_eq!(verdict(&[("app.apk", &zip(&[lib, ("lib/arm64-v8a/liba.so", &arm)]))], PAGES), Missing);
    assert_eq!(verdict(&[("app.apk", &zip(&[lib, ("lib/arm64-v8a/liba.so", &SOUND)]))], PAGES), Missing);
}

#[test]
fn each_fault_of_a_library_s_own_is_named() {
    let (small, loads, relro) = (linked(4096, "-Wl,-z,relro"), headers(&SOUND, LOAD), headers(&SOUND, RELRO)[0]);
    let relabelled = patched(&small, headers(&small, LOAD).iter().map(|at| at + ALIGNMENT), |_| 16384);
    let text_relocations = "extern int count; asm(\".text\\n.quad count\");";
    let cases = [
        (patched(&SOUND, [loads[1] + OFFSET], |offset| offset - 4096), "cannot be mapped"),
        // Its last segment is left out, since that one's address and offset disagree as well.
        (patched(&relabelled, headers(&small, LOAD).pop(), |header| header & !0xffff_ffff), "share a page"),
        (patched(&SOUND, [relro + MEMORY_BYTES], |bytes| bytes + 4), "RELRO"),
        (patched(&SOUND, [relro + ADDRESS], |address| address + 8), "RELRO"),
        (patched(&SOUND, [loads[1] + FLAGS], |flags| flags | 2), "writable and executable"),
        (
            library(&[SOURCE, text_relocations], &["-Wl,-z,max-page-size=16384,-z,notext,-z,norelro"]),
            "text relocations",
        ),
        (patched(&patched(&SOUND, [40], |_| 0), [56], |counts| counts & 0xffff_ffff), "no header for its dynamic"),
        (linked(65536, "-Wl,-z,norelro"), "can be mapped"),
    ];
    for (bytes, words) in cases {
        let audit = audit(&[("jniLibs/liba.so", &bytes)], PAGES);
        let (_, finding) = audit.findings(PAGES).next().unwrap_or_else(|| panic!("{words}: {:?}", audit.gaps));
        assert!(finding.reason.contains(words), "{words}: {}", finding.reason);
        assert_eq!(finding.verdict == Present, words == "can be mapped");
    }
}

#[test]
fn a_static_archive_is_known_for_android_s_by_its_contents() {
    for (source, system) in [
        (r#"asm(".ident \"Android (12470979, based on r522817c) clang version 18.0.3\"");"#, "android"),
        (r#"extern "C" int* __errno(); int last() { return *__errno(); }"#, "android"),
        ("int last() { return 0; }", "linux"),
    ] {
        let archive = static_archive(&[&compile(&[source], &["-c"]), &compile(&["void other() {}"], &["-c"])]);
        let abi = &audit(&[("libx.a", &archive)], PAGES).binaries[0].abi;
        assert!(abi.starts_with(system), "{source}: {abi}");
    }
}
