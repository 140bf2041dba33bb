//! A bad library is found, or said to be unread, wherever in a file it lies.

use std::io::Write;

use flate2::Compression;
use flate2::write::{DeflateEncoder, ZlibEncoder};
use modelcut_manifests::Digest;
use modelcut_manifests::audit::Verdict::{Missing, Present, Unknown};
use modelcut_manifests::audit::{Status, Verdict};
use zip::CompressionMethod::Stored;

use crate::fixtures::*;
use crate::{BARRIER, requiring, scan_bytes, verdict};

/// Beside a sound library, in a folder, in a tarball and in a zip alike.
fn beside_a_sound_one(name: &str, bytes: &[u8]) -> Verdict {
    let files: Files = &[("libgood.so", &FIXED), (name, bytes)];
    let found = verdict(files, BARRIER);
    for (kind, archive) in [("a.tgz", tgz(files)), ("a.zip", zip(files))] {
        assert_eq!(verdict(&[(kind, &archive)], BARRIER), found, "{name} in {kind}");
    }
    found
}

fn zlib(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
}

/// What a compressor without a magic, or a cipher, makes of anything.
fn noise() -> Vec<u8> {
    (0..3000u32).map(|index| (index.wrapping_mul(2_654_435_761) >> 13) as u8 ^ 0x1b).collect()
}

#[test]
fn a_library_after_other_bytes_is_found() {
    let (bad, script) = (zip(&[("libbad.so", &UNFIXED)]), b"#!/bin/sh\nexec java -jar \"$0\"\n");
    // Its directory counts from the start of the file, and not from its first member.
    let mut task = std::io::Cursor::new(vec![0; 4]);
    task.set_position(4);
    let mut writer = zip::ZipWriter::new(task);
    writer.start_file("libbad.so", zip::write::SimpleFileOptions::default()).unwrap();
    writer.write_all(&UNFIXED).unwrap();
    let task = writer.finish().unwrap().into_inner();

    let cases = [
        ("tool.jar", [&script[..], &bad].concat()),
        ("model.task", task),
        // Its header lies across two of the pieces in which a file is searched.
        ("far.aar", [&vec![1; (256 << 10) - 2][..], &bad].concat()),
        ("setup", [&FIXED[..], &bad].concat()),
        ("two", [&FIXED[..], &UNFIXED].concat()),
        ("two.gz", [gzip(&FIXED), gzip(&UNFIXED)].concat()),
        ("notes.gz", [gzip(b"notes"), gzip(&UNFIXED)].concat()),
        ("install.sh", [&script[..], &tgz(&[("libbad.so", &UNFIXED)])].concat()),
        ("blob.dat", [&noise()[..], &UNFIXED].concat()),
        ("both.zip", [bad.clone(), zip(&[("readme", b"text")])].concat()),
        ("then.zip", [zip(&[("readme", b"text")]), tgz(&[("libbad.so", &UNFIXED)])].concat()),
    ];
    for (name, bytes) in cases {
        assert_eq!(beside_a_sound_one(name, &bytes), Missing, "{name}");
    }
    let sound = [&script[..], &zip(&[("libx.so", &FIXED)])].concat();
    assert_eq!(beside_a_sound_one("tool.jar", &sound), Present);
    assert_eq!(beside_a_sound_one("tool.jar", &sound[..sound.len() - 30]), Unknown);
}

#[test]
fn a_member_that_the_directory_leaves_out_or_understates_is_not_overlooked() {
    let whole = zip_with(&[("libgood.so", &FIXED), ("data", &UNFIXED)], Stored);
    let (end, last) = (whole.len() - 22, whole.windows(4).rposition(|bytes| bytes == b"PK\x01\x02").unwrap());
    let mut undercounted = whole.clone();
    (undercounted[end + 8], undercounted[end + 10]) = (1, 1);
    let mut unlisted = [&undercounted[..last], &undercounted[end..]].concat();
    unlisted[last + 12] -= (end - last) as u8;
    for archive in [undercounted, unlisted] {
        let audit = scan_bytes("app.zip", &archive).unwrap().audit(&requiring(BARRIER)).unwrap();
        assert_eq!((audit.status, audit.binaries[1].path.as_str()), (Status::Fail, "app.zip!data"));
    }
    let mut undersized = whole;
    undersized[last + 24..last + 28].fill(0);
    assert_ne!(verdict(&[("app.zip", &undersized)], BARRIER), Present);
}

#[test]
fn a_compressed_library_is_read_or_said_to_be_unread() {
    let mut deflate = DeflateEncoder::new(Vec::new(), Compression::default());
    let deflated = deflate.write_all(&UNFIXED).and_then(|()| deflate.finish()).unwrap();
    for (name, bytes) in [("libbad.so.z", zlib(&UNFIXED)), ("asset", zlib(&UNFIXED)), ("asset", deflated)] {
        assert_eq!(beside_a_sound_one(name, &bytes), Missing, "{name}");
    }
    let lzma = [&b"\x5d\0\0\x80\0"[..], &[0xff; 8], &[0], &noise()].concat();
    let ipk = run(&[("data.tar.gz", &tgz(&[("libbad.so", &UNFIXED)]))], "ar", &["qc", "out", "data.tar.gz"]);
    let whole = zlib(&FIXED);
    let unread: Files = &[
        ("libbad.so.br", &noise()),
        ("libbad.so.1.BR", &noise()),
        ("libs.tar.br", &noise()),
        ("runtime.br", &noise()),
        ("payload.dat.br", &noise()),
        ("libbad.so.enc", &noise()),
        ("libbad.so.br", b""),
        ("libbad.so.lzma", &lzma),
        ("asset", &lzma),
        ("asset", &[&[0x6c], &lzma[1..]].concat()),
        ("asset", b"LZIP\x01\x0c"),
        ("asset", b"\x1f\x9d\x90\x7f"),
        ("asset", b"f0VMRgIBAQAAAAAA"),
        ("install.sh", b"#!/bin/sh\n\xfd7zXZ\0"),
        ("tool.ipk", &ipk),
        ("cut.so.z", &whole[..whole.len() - 40]),
        ("two.so.z", &[zlib(&FIXED), zlib(&UNFIXED)].concat()),
    ];
    for (name, bytes) in unread {
        assert_eq!(beside_a_sound_one(name, bytes), Unknown, "{name}");
    }
}

#[test]
fn brotli_is_known_under_any_name_and_other_bytes_are_not_taken_for_it() {
    let brotli = |bytes: &[u8], quality: u32| {
        let script = format!(
            "fs.writeFileSync('out', zlib.brotliCompressSync(fs.readFileSync('in'), {{ params: {{ 1: {quality} }} }}))"
        );
        run(&[("in", bytes)], "node", &["-e", &script])
    };
    // The codes of the second go on past the start of the file, which is all that is looked at.
    let program = std::fs::read("/bin/sh").unwrap();
    for (bytes, quality) in [(&*UNFIXED, 11), (&program, 11), (&program, 1), (&tar(&[("libbad.so", &UNFIXED)]), 5)] {
        assert_eq!(beside_a_sound_one("assets/data.bin", &brotli(bytes, quality)), Unknown, "{quality}");
    }
    // Where a block's bytes are all equally likely, their code is spelled with a single length.
    let uniform = Vec::from_iter((0..2000).flat_map(|at| Digest::of(format!("0 {at}")).bytes()));
    let mixed = [&[0; 4096][..], &uniform, &b"abcdefghij".repeat(9), &program[..30_000]].concat();
    assert_eq!(beside_a_sound_one("assets/data.bin", &brotli(&mixed, 11)), Unknown);
    assert_eq!(beside_a_sound_one("index.js.br", &brotli(include_bytes!("hidden.rs"), 11)), Present);

    let ciphertext = |seed: u32| Vec::from_iter((0..40).flat_map(|at| Digest::of(format!("{seed} {at}")).bytes()));
    let files = Vec::from_iter((0..2000).map(|seed| (seed.to_string(), ciphertext(seed))));
    let all = tar(&Vec::from_iter(files.iter().map(|(name, bytes)| (&**name, &**bytes))));
    assert_eq!(verdict(&[("libgood.so", &FIXED), ("all.tar", &all)], BARRIER), Present);
}

#[test]
fn ordinary_files_raise_no_doubt() {
    let mentions = [&noise()[..], b"PK\x03\x04\x7fELF\x1f\x8b\x08\xfd7zXZ\0", &gzip(b"a page"), &noise()].concat();
    let innocents: Files = &[
        ("libgood.so.z", &zlib(&FIXED)),
        ("index.js.br", &noise()),
        ("messages.br", b"Demat\n"),
        ("libgood.so.sha256", b"00ff  libgood.so\n"),
        ("libgood.so.sig", &noise()),
        ("object", &zlib(b"blob 4\0text")),
        ("classes.dex", &mentions),
        // Gradle's own caches begin nearly as LZMA does.
        (".gradle/8.13/fileHashes/fileHashes.bin", &[&b"\x44\0\0\x18\x10"[..], &[0xff; 8], &[0; 99]].concat()),
        ("token_ids.bin", &[93u32, 7, 4, 0, 0].map(u32::to_le_bytes).concat()),
        ("README", b"GGUF files go here."),
    ];
    assert_eq!(beside_a_sound_one("all.tar", &tar(innocents)), Present);
}

/// Reading it would take hours.
#[test]
fn a_huge_file_of_another_kind_is_refused_unread() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(1 << 40).unwrap();
    assert!(crate::scan(file.path()).err().unwrap().to_string().contains("neither a native binary nor an archive"));
}
