//! `inspect` on GGUF files that others wrote.

use crate::fixtures::folder;
use crate::{json, modelcut};

/// Spells numbers as one version and byte order does.
#[derive(Clone, Copy)]
struct Dialect {
    version: u32,
    is_big_endian: bool,
}

const USUAL: Dialect = Dialect { version: 3, is_big_endian: false };

impl Dialect {
    fn number(self, value: u64, bytes: usize) -> Vec<u8> {
        if self.is_big_endian {
            value.to_be_bytes()[8 - bytes..].to_vec()
        } else {
            value.to_le_bytes()[..bytes].to_vec()
        }
    }

    fn length(self, length: u64) -> Vec<u8> {
        self.number(length, if self.version == 1 { 4 } else { 8 })
    }

    fn text(self, text: &str) -> Vec<u8> {
        [self.length(text.len() as u64), text.into()].concat()
    }

    /// An array of one array of one ... of one byte.
    fn nested(self, depth: usize) -> Vec<u8> {
        let array_of = |kind| [self.number(kind, 4), self.length(1)].concat();
        [self.text("nested"), self.number(9, 4), array_of(9).repeat(depth - 1), array_of(0), vec![7]].concat()
    }

    /// With one tensor of two rows of `row` elements, and `data_bytes` after the header.
    fn file(self, entries: &[Vec<u8>], dtype: u64, row: u64, data_bytes: usize) -> Vec<u8> {
        let counts = [self.number(self.version.into(), 4), self.length(1), self.length(entries.len() as u64)];
        let shape = [self.number(2, 4), self.length(row), self.length(2)];
        let tensor = [self.text("blk.7.ffn_up.weight"), shape.concat(), self.number(dtype, 4), self.number(0, 8)];
        let mut file = [b"GGUF".to_vec(), counts.concat(), entries.concat(), tensor.concat()].concat();
        file.resize(file.len().next_multiple_of(32) + data_bytes, 0);
        file
    }
}

#[test]
fn every_version_and_byte_order_is_read() {
    for dialect in [
        USUAL,
        Dialect { version: 1, ..USUAL },
        Dialect { version: 2, ..USUAL },
        Dialect { is_big_endian: true, ..USUAL },
    ] {
        let name = [dialect.text("general.architecture"), dialect.number(8, 4), dialect.text("qwen35\x1b[2J")].concat();
        let negative = [dialect.text("offset"), dialect.number(3, 4), dialect.number(0xfffe, 2)].concat();
        let files = folder(&[("a", &dialect.file(&[name, negative, dialect.nested(3)], 8, 256, 544))]);
        let report = json(&files, "inspect a", 0);
        assert_eq!((&report["metadata"]["offset"], &report["tensors"][0]["bytes"]), (&(-2).into(), &544.into()));
        let text = modelcut(&files, "inspect a", 0);
        assert!(
            text.contains("architecture: qwen35") && text.contains("blk.*.ffn_up.weight") && !text.contains('\x1b')
        );
    }
}

#[test]
fn the_sizes_of_rarer_types_are_known_to_the_byte() {
    // The bits that a weight takes in each, as llama.cpp states them.
    for (dtype, name, bits) in [
        (16, "iq2_xxs", 2.0625),
        (17, "iq2_xs", 2.3125),
        (18, "iq3_xxs", 3.0625),
        (19, "iq1_s", 1.5625),
        (20, "iq4_nl", 4.5),
        (21, "iq3_s", 3.4375),
        (22, "iq2_s", 2.5625),
        (23, "iq4_xs", 4.25),
        (29, "iq1_m", 1.75),
        (34, "tq1_0", 1.6875),
        (39, "mxfp4", 4.25),
    ] {
        let bytes = (512.0 * bits / 8.0) as usize;
        let files =
            folder(&[("whole", &USUAL.file(&[], dtype, 256, bytes)), ("cut", &USUAL.file(&[], dtype, 256, bytes - 1))]);
        assert_eq!(json(&files, "inspect whole", 0)["tensors"][0]["type"], name);
        assert!(modelcut(&files, "inspect cut", 1).contains("TRUNCATED"));
    }
}

#[test]
fn a_header_that_cannot_be_is_refused() {
    let endless = [USUAL.text("tokens"), USUAL.number(9, 4), USUAL.number(0, 4), USUAL.length(u64::MAX)].concat();
    for (file, words) in [
        (USUAL.file(&[USUAL.nested(5000)], 0, 1, 8), "nested more than"),
        (USUAL.file(&[endless], 0, 1, 8), "an array has"),
        (USUAL.file(&[USUAL.nested(1), USUAL.nested(1)], 0, 1, 8), "listed twice"),
        (USUAL.file(&[], 12, 100, 999), "whole blocks of q4_k"),
        (Dialect { version: 4, ..USUAL }.file(&[], 0, 1, 8), "version 4"),
    ] {
        assert!(modelcut(folder(&[("a", &file)]).path(), "inspect a", 2).contains(words), "{words}");
    }
}
