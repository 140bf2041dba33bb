//! Walking nested archives: what is found, what is reported as unread, and what is refused.

use std::io::Write;

use modelcut_artifacts::Error;
use modelcut_artifacts::archive::{Found, Limits, Walker};
use modelcut_artifacts::progress::Silent;
use modelcut_manifests::audit::Verdict::{Missing, Present, Unknown};
use proptest::collection::vec;
use proptest::prelude::*;
use ruzstd::encoding::{CompressionLevel, compress_to_vec};

use crate::fixtures::*;
use crate::{BARRIER, requiring, scan, scan_bytes, seeded, verdict};

pub const LAYERS: usize = 6;

pub fn zstd(bytes: &[u8]) -> Vec<u8> {
    compress_to_vec(bytes, CompressionLevel::Fastest)
}

/// Wraps `bytes`, as a member called `m`, in one of the kinds of archive.
pub fn wrap(layer: usize, bytes: &[u8]) -> Vec<u8> {
    let files: Files = &[("readme", b"text"), ("m", bytes)];
    match layer {
        0 => tar(files),
        1 => tgz(files),
        2 => zstd(&tar(files)),
        3 => zip(files),
        4 => zip_with(files, zip::CompressionMethod::Stored),
        _ => {
            let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
            encoder.write_all(&tar(files)).unwrap();
            encoder.finish().unwrap()
        }
    }
}

pub fn walk(bytes: &[u8], limits: Limits) -> Result<Vec<Found>, Error> {
    let (folder, mut all) = (folder(&[("a", bytes)]), Vec::new());
    let mut sink = |found| {
        all.push(found);
        Ok(())
    };
    Walker { limits, wants: &|_| false, sink: &mut sink, task: &Silent }.file(&folder.path().join("a"), "a")?;
    Ok(all)
}

fn refusal(bytes: &[u8], limits: Limits) -> String {
    walk(bytes, limits).err().expect("a refusal").to_string()
}

proptest! {
    #![proptest_config(seeded(96))]

    #[test]
    fn a_binary_comes_out_of_any_nesting_unchanged(layers in vec(0..LAYERS, 0..5), body in vec(any::<u8>(), 0..3000)) {
        let binary = [b"\x7fELF", body.as_slice()].concat();
        let archive = layers.iter().fold(binary.clone(), |bytes, &layer| wrap(layer, &bytes));
        let found = walk(&archive, Limits::default()).unwrap();
        let path = format!("a{}", "!m".repeat(layers.len()));
        prop_assert!(matches!(found.as_slice(), [Found::Binary(member)] if member.path == path && member.bytes == binary));
    }

    #[test]
    fn a_truncated_archive_is_never_taken_for_whole(layers in vec(0..LAYERS, 1..4), share in 0.0..1.0) {
        let archive = layers.iter().fold(b"\x7fELF and more".to_vec(), |bytes, &layer| wrap(layer, &bytes));
        // A tar's end marker is two blocks, of which one will do.
        let needed = archive.len() - if layers.last() == Some(&0) { 512 } else { 0 };
        let found = walk(&archive[..(needed as f64 * share) as usize], Limits::default());
        prop_assert!(found.is_err());
    }
}

#[test]
fn a_tar_cut_between_entries_is_truncated() {
    let whole = tar(&[("a", &[1; 512]), ("b", b"text")]);
    assert!(refusal(&whole[..1024], Limits::default()).contains("truncated"));
}

#[test]
fn a_flipped_bit_is_caught_by_the_checksum() {
    for mut archive in [tgz(&[("libx.so", &FIXED)]), zstd(&tar(&[("libx.so", &FIXED)]))] {
        let in_checksum = archive.len() - if archive[0] == 0x1f { 6 } else { 2 };
        archive[in_checksum] ^= 1;
        assert!(refusal(&archive, Limits::default()).contains("damaged"));
    }
}

#[test]
fn nothing_hides_after_an_end_marker_or_in_a_later_frame() {
    let (first, second) = (tar(&[("a.so", &FIXED)]), tar(&[("b.so", &UNFIXED)]));
    for archive in [[first.clone(), second.clone()], [gzip(&first), gzip(&second)], [zstd(&first), zstd(&second)]] {
        assert_eq!(verdict(&[("archive", &archive.concat())], BARRIER), Missing);
    }
}

#[test]
fn what_cannot_be_opened_leaves_the_verdict_unknown() {
    let mut twins = zip(&[("twin_a", &UNFIXED), ("twin_b", &FIXED)]);
    while let Some(at) = twins.windows(6).position(|name| name == b"twin_a") {
        twins[at + 5] = b'b';
    }
    for unopened in [b"\xfd7zXZ\0 and more".to_vec(), tgz(&[("libx.so", &UNFIXED)])[..300].to_vec(), twins] {
        assert_eq!(verdict(&[("libx.so", &FIXED), ("more", &unopened)], BARRIER), Unknown);
    }
}

#[test]
fn stand_ins_for_links_are_not_broken_libraries() {
    let files: Files = &[
        ("libx.so.1", &FIXED),
        ("libx.so", b"libx.so.1"),
        ("liby.so", b"INPUT(libx.so.1)\n"),
        ("._libx.so", b"\0\x05\x16\x07"),
    ];
    assert_eq!(verdict(files, BARRIER), Present);
}

#[test]
#[cfg(unix)]
fn links_out_of_a_folder_are_not_overlooked() {
    let outside = folder(&[("libx.so", &UNFIXED)]);
    for (target, expected) in [
        (outside.path().join("libx.so"), Missing),
        (outside.path().to_owned(), Unknown),
        ("gone".into(), Unknown),
        (".".into(), Present),
    ] {
        let inside = folder(&[("liba.so", &FIXED)]);
        std::os::unix::fs::symlink(&target, inside.path().join("libb.so")).unwrap();
        assert_eq!(
            scan(inside.path()).unwrap().audit(&requiring(BARRIER)).unwrap().checks[BARRIER],
            expected,
            "{target:?}"
        );
    }
}

#[test]
fn each_limit_refuses_and_names_itself() {
    let defaults = Limits::default();
    let nested = |depth| (0..depth).fold(FIXED.clone(), |bytes, _| wrap(3, &bytes));
    assert!(walk(&nested(12), defaults).is_ok());
    assert!(refusal(&nested(13), defaults).contains("limit of 12 layers"));
    assert!(refusal(&bomb("data", b"", 4096), defaults).contains("expands past the limit"));
    assert!(refusal(&bomb("libx.so", &FIXED, 1024), defaults).contains("for one member"));
    assert!(refusal(&wrap(0, b""), Limits { entries: 1, ..defaults }).contains("limit of 1 entries"));
    assert!(refusal(&tar(&[(&"n".repeat(5000), b"")]), defaults).contains("name past the limit"));

    // No header announces these two.
    let zeros = gzip(&vec![0; 1 << 20]).repeat(32);
    let small = Limits { ratio: 1, expanded_allowance: 8 << 20, ..defaults };
    assert!(refusal(&[gzip(&FIXED), zeros.clone()].concat(), small).contains("expands past the limit"));
    assert!(refusal(&[tgz(&[("a", b"")]), zeros].concat(), defaults).contains("header past the limit"));
}

#[test]
fn a_file_of_another_kind_is_an_error_that_names_it() {
    let error = scan_bytes("notes.tgz", b"<html>Sign in</html>").err().unwrap().to_string();
    assert!(error.starts_with("notes.tgz: it is neither a native binary nor an archive\nhint: "), "{error}");
}
