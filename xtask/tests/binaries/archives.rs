//! Walking nested archives: what is found, what is reported as unread, and what is refused.

use std::io::Write;

use modelcut_formats::archive::{Found, Limits, Walker};
use modelcut_io::Error;
use modelcut_io::progress::Silent;
use modelcut_manifests::audit::Verdict::{Missing, Present, Unknown};
use proptest::collection::vec;
use proptest::prelude::*;
use ruzstd::encoding::{CompressionLevel, compress_to_vec};

use crate::fixtures::*;
use crate::{BARRIER, TILE, audit, requiring, scan, scan_bytes, seeded, verdict};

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
    let mut twins = zip(&[("twin_a", &FIXED), ("twin_b", &FIXED)]);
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
    assert!(refusal(&tar(&[(&"n".repeat(5000), b"")]), defaults).contains("path past the limit"));
    let long = "n".repeat(3000);
    assert!(refusal(&zip(&[(&long, &zip(&[(&long, b"")]))]), defaults).contains("path past the limit"));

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

#[test]
fn a_cut_zip_is_not_taken_for_the_one_inside_it() {
    let inner = zip(&[("libx.so", &FIXED)]);
    let whole = zip_with(&[("a.aar", &inner), ("libx.so", &UNFIXED)], zip::CompressionMethod::Stored);
    for padding in [&[][..], &[0; 4]] {
        assert!(walk(&[padding, &whole].concat(), Limits::default()).is_ok());
        let cut = [padding, &whole[..inner.len() + 200]].concat();
        assert!(refusal(&cut, Limits::default()).contains("truncated"));
    }
}

#[test]
fn zeros_after_a_gzip_member_are_padding_and_hide_nothing() {
    let padded = [tgz(&[("a.so", &FIXED)]), vec![0; 100_000]].concat();
    assert_eq!(verdict(&[("a.tgz", &padded)], BARRIER), Present);
    assert_eq!(verdict(&[("a.tgz", &[padded, tgz(&[("b.so", &UNFIXED)])].concat())], BARRIER), Missing);
}

#[test]
fn failed_downloads_and_closed_containers_are_gaps() {
    let pointer = b"version https://git-lfs.github.com/spec/v1\n";
    let (cpio, office) = (format!("070701{:0104}", 0), b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1");
    let suspects: Files = &[
        ("a.node", pointer),
        ("b.node", b"\n<html>404</html>"),
        ("vulkan.a", pointer),
        ("a.jar", pointer),
        ("X.framework/Versions/A/X", pointer),
        ("a.lib", b""),
        ("a.tar", b""),
        ("a.tar.bz2", b""),
        ("a.tar.xz", b""),
        ("cpio", cpio.as_bytes()),
        ("xar", b"xar!\0\x1c"),
        ("squashfs", b"hsqs\0\0"),
        ("a.msi", office),
        ("a.asar", b"\x04\0\0\0 and more"),
    ];
    assert_eq!(audit(suspects, BARRIER).gaps.len(), suspects.len());
    let innocents: Files = &[
        ("Makefile.lib", b"all:"),
        ("Dockerfile.node", b"FROM"),
        ("a.doc", office),
        ("a.png", pointer),
        ("id", b"070701"),
    ];
    assert_eq!(audit(innocents, BARRIER).gaps, []);
}

#[test]
fn links_in_archives_are_followed() {
    use tar::EntryType::{Link, Symlink};
    let (old, new) = (library(&[&ggml_core("0.26.0")], &[]), library(&[&ggml_core("0.29.0")], &[]));
    let files: Files = &[("old/base", &old), ("new/base", &new), ("new/vulkan", &library(&[GGML_VULKAN], &[]))];
    for (kind, name, target, expected) in [
        (Link, "old/vulkan", "./new/vulkan", Missing),
        (Symlink, "old/vulkan", "../current/vulkan", Missing),
        (Symlink, "new/libx.so", "vulkan", Present),
        (Symlink, "notes", "gone", Present),
        (Symlink, "new/libx.so", "/home/ci/libx.so", Unknown),
        (Symlink, "new/libx.so", "libx.so", Unknown),
    ] {
        let mut builder = tar::Builder::new(Vec::new());
        for (kind, name, target) in [(kind, name, target), (Symlink, "current", "new")] {
            let mut header = tar::Header::new_gnu();
            header.set_entry_type(kind);
            header.set_size(0);
            builder.append_link(&mut header, name, target).unwrap();
        }
        let archive = [builder.get_ref().clone(), tar(files)].concat();
        assert_eq!(verdict(&[("a.tar", &archive)], TILE), expected, "{name} to {target}");
    }
    let mut writer = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    writer.add_symlink("libx.so", "gone", zip::write::SimpleFileOptions::default()).unwrap();
    assert_eq!(verdict(&[("a.zip", &writer.finish().unwrap().into_inner())], TILE), Unknown);
    #[cfg(unix)]
    {
        let unpacked = folder(files);
        std::os::unix::fs::symlink("../new/vulkan", unpacked.path().join("old/vulkan")).unwrap();
        assert_eq!(scan(unpacked.path()).unwrap().audit(&requiring(TILE)).unwrap().checks[TILE], Missing);
    }
}

#[test]
fn a_members_name_cannot_forge_a_line_of_a_refusal() {
    let error = refusal(&zip(&[("x\nPASS", &zip(&[]))]), Limits { depth: 1, ..Limits::default() });
    assert!(error.starts_with("a!x\\nPASS: nested past"), "{error}");
}
