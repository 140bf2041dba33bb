//! How a tensor's elements are stored: in blocks of a fixed length and size.

use std::fmt;

use modelcut_manifests::Precision;

/// A type's number in a file, which may be newer than this program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TensorType(pub u32);

/// Number, name, elements in a block and bytes in a block, as of ggml 1.0.0, with the types that it has retired.
const TYPES: [(u32, &str, u64, u64); 44] = [
    (0, "f32", 1, 4),
    (1, "f16", 1, 2),
    (2, "q4_0", 32, 18),
    (3, "q4_1", 32, 20),
    (4, "q4_2", 16, 10),
    (5, "q4_3", 16, 12),
    (6, "q5_0", 32, 22),
    (7, "q5_1", 32, 24),
    (8, "q8_0", 32, 34),
    (9, "q8_1", 32, 36),
    (10, "q2_k", 256, 84),
    (11, "q3_k", 256, 110),
    (12, "q4_k", 256, 144),
    (13, "q5_k", 256, 176),
    (14, "q6_k", 256, 210),
    (15, "q8_k", 256, 292),
    (16, "iq2_xxs", 256, 66),
    (17, "iq2_xs", 256, 74),
    (18, "iq3_xxs", 256, 98),
    (19, "iq1_s", 256, 50),
    (20, "iq4_nl", 32, 18),
    (21, "iq3_s", 256, 110),
    (22, "iq2_s", 256, 82),
    (23, "iq4_xs", 256, 136),
    (24, "i8", 1, 1),
    (25, "i16", 1, 2),
    (26, "i32", 1, 4),
    (27, "i64", 1, 8),
    (28, "f64", 1, 8),
    (29, "iq1_m", 256, 56),
    (30, "bf16", 1, 2),
    (31, "q4_0_4_4", 32, 18),
    (32, "q4_0_4_8", 32, 18),
    (33, "q4_0_8_8", 32, 18),
    (34, "tq1_0", 256, 54),
    (35, "tq2_0", 256, 66),
    (36, "iq4_nl_4_4", 32, 18),
    (37, "iq4_nl_4_8", 32, 18),
    (38, "iq4_nl_8_8", 32, 18),
    (39, "mxfp4", 32, 17),
    (40, "nvfp4", 64, 36),
    (41, "q1_0", 128, 18),
    (42, "q2_0", 64, 18),
    (43, "f8_e4m3", 1, 1),
];

/// Each precision's type, and the `general.file_type` of a file that is mostly of it.
const PRECISIONS: [(Precision, TensorType, u32); 10] = [
    (Precision::Fp32, TensorType::F32, 0),
    (Precision::Fp16, TensorType(1), 1),
    (Precision::Q8_0, TensorType(8), 7),
    (Precision::Q6K, TensorType(14), 18),
    (Precision::Q5_1, TensorType(7), 9),
    (Precision::Q5K, TensorType(13), 17),
    (Precision::Q5_0, TensorType(6), 8),
    (Precision::Q4K, TensorType(12), 15),
    (Precision::Iq4Nl, TensorType(20), 25),
    (Precision::Q4_0, TensorType(2), 2),
];

/// The `general.file_type` of a file with this label.
pub fn file_type(label: Precision) -> Option<u32> {
    PRECISIONS.iter().find(|row| row.0 == label.main_type()).map(|row| row.2)
}

impl TensorType {
    pub const F32: Self = Self(0);

    /// Those that we know, by number.
    pub fn all() -> impl Iterator<Item = Self> {
        TYPES.iter().map(|row| Self(row.0))
    }

    /// `None` for a precision that only a `.pte` has, or that is only a label.
    pub fn of(precision: Precision) -> Option<Self> {
        PRECISIONS.iter().find(|row| row.0 == precision).map(|row| row.1)
    }

    pub fn precision(self) -> Option<Precision> {
        PRECISIONS.iter().find(|row| row.1 == self).map(|row| row.0)
    }

    /// The elements and the bytes in one block, if the type is known.
    pub fn block(self) -> Option<(u64, u64)> {
        TYPES.iter().find(|row| row.0 == self.0).map(|row| (row.2, row.3))
    }

    /// Whether a row of this length is whole blocks.
    pub fn fits(self, columns: u64) -> bool {
        self.block().is_some_and(|(length, _)| columns.is_multiple_of(length))
    }

    /// The size of so many elements, if the type is known.
    pub fn bytes(self, elements: u64) -> Option<u64> {
        let (length, bytes) = self.block()?;
        Some(elements.checked_div(length)?.saturating_mul(bytes))
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match TYPES.iter().find(|row| row.0 == self.0) {
            Some((_, name, ..)) => f.write_str(name),
            None => write!(f, "type {}", self.0),
        }
    }
}
