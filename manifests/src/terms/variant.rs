//! The choices that tell one variant of a model from another.

use crate::reading::vocabulary::vocabulary;

vocabulary! {
    /// How weights are stored, from the widest to the narrowest.
    Precision, "precision" {
        Fp32 = "fp32",
        /// Half-precision weights; the arithmetic stays in fp32, so nothing overflows.
        Fp16 = "fp16" | "f16",
        /// 8-bit weights with a scale a row. XNNPACK also quantizes the activations, at run time.
        Int8 = "int8",
        /// GGUF's 8 bits, with a scale for each 32 columns.
        Q8_0 = "q8_0" | "q8",
        /// GGUF's 6 bits in blocks of 256 columns.
        Q6K = "q6_k",
        /// Only a label: llama.cpp's mix of `q5_k` and wider types.
        Q5KM = "q5_k_m",
        /// GGUF's 5 bits, with a scale and a minimum for each 32 columns.
        Q5_1 = "q5_1",
        /// GGUF's 5 bits in blocks of 256 columns.
        Q5K = "q5_k" | "q5_k_s",
        /// GGUF's 5 bits, with a scale for each 32 columns.
        Q5_0 = "q5_0",
        /// 4-bit weights with a scale for each 32 columns, and 8-bit activations.
        Int4 = "8da4w" | "int4" | "q4" | "4bit" | "8da4w-g32",
        Int4G64 = "8da4w-g64",
        Int4G128 = "8da4w-g128",
        Int4G256 = "8da4w-g256",
        /// The same with one scale for each row, which has the fastest kernels.
        Int4Row = "8da4w-row",
        /// Only a label: llama.cpp's mix of `q4_k` and wider types.
        Q4KM = "q4_k_m",
        /// GGUF's 4 bits in blocks of 256 columns.
        Q4K = "q4_k" | "q4_k_s",
        /// As `q4_0`, with levels that lie closer together near zero.
        Iq4Nl = "iq4_nl",
        /// GGUF's 4 bits, with a scale for each 32 columns.
        Q4_0 = "q4_0",
        /// Only a label: tuning gives each matrix one of the others.
        Auto = "auto",
    }
}

impl Precision {
    /// The forms of `8da4w`, by how many columns share a scale.
    pub const INT4: [Self; 5] = [Self::Int4, Self::Int4G64, Self::Int4G128, Self::Int4G256, Self::Int4Row];

    pub fn is_int4(self) -> bool {
        Self::INT4.contains(&self)
    }

    /// `8da4w` for any form of it. They have one kind of levels and the same floors.
    pub fn family(self) -> Self {
        if self.is_int4() { Self::Int4 } else { self }
    }

    /// Of fewer than 8 bits. These are the ones that calibration improves.
    pub fn is_low_bit(self) -> bool {
        (Self::Q6K..=Self::Q4_0).contains(&self)
    }

    /// Whether, as a label, it stands for a mix of GGUF's types, from `q8_0` down to its [`Self::main_type`].
    pub fn is_mix(self) -> bool {
        matches!(self, Self::Q6K | Self::Q5KM | Self::Q4KM | Self::Iq4Nl)
    }

    /// What most layers have under this label, if their widths allow it.
    pub fn main_type(self) -> Self {
        match self {
            Self::Q5KM => Self::Q5K,
            Self::Q4KM => Self::Q4K,
            _ => self,
        }
    }
}

vocabulary! {
    /// Which half of a model such as CLIP, whose encoders each become a file.
    Encoder, "encoder" {
        Image = "image" | "vision",
        Text = "text",
    }
}

vocabulary! {
    /// How an encoder's tokens become one vector, where its checkpoint does not say.
    Pooling, "pooling" {
        Mean = "mean",
        /// The first token's.
        Cls = "cls",
        Max = "max",
        /// The last token's, as embedders that were made from decoders have it.
        Last = "last" | "lasttoken",
    }
}

vocabulary! {
    /// How weights of fewer than 8 bits are rounded.
    Calibration, "calibration" {
        /// Compensate rounding errors, guided by text that is run through the model.
        Auto = "auto",
        /// Round each weight by itself: quick, and the memory does not grow with the model.
        None = "none",
    }
}
