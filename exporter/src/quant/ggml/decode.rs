//! From the bytes of GGUF's types back to floats.

use half::f16;
use modelcut_formats::gguf::TensorType;
use modelcut_manifests::Precision;

use super::symmetric::Iq4Nl;

/// `None` for a precision that is none of them.
pub fn decode(data: &[u8], precision: Precision) -> Option<Vec<f32>> {
    let (length, bytes) = TensorType::of(precision)?.block()?;
    let mut values = Vec::with_capacity(data.len() / bytes as usize * length as usize);
    for block in data.chunks_exact(bytes as usize) {
        let half = |at: usize| f16::from_le_bytes([block[at], block[at + 1]]).to_f32();
        // In runs of `run` bytes from `start`, whose low halves come first.
        let nibble = |start: usize, run: usize, at: usize| {
            block[start + at / (2 * run) * run + at % run] >> (at / run % 2 * 4) & 15
        };
        let five = |start: usize, at: usize| nibble(start + 4, 16, at) | (block[start + at / 8] >> (at % 8) & 1) << 4;
        // A group's six bits of scale, or of minimum if `part` is 1.
        let multiple = |part: usize, group: usize| {
            let own = block[4 + 4 * part + group % 4];
            f32::from(if group < 4 { own & 63 } else { block[8 + group] >> (4 * part) & 15 | own >> 6 << 4 })
        };
        let affine =
            |level: u8, at: usize| half(0) * multiple(0, at / 32) * f32::from(level) - half(2) * multiple(1, at / 32);
        values.extend((0..length as usize).map(|at| match precision {
            Precision::Fp32 => f32::from_le_bytes([block[0], block[1], block[2], block[3]]),
            Precision::Q8_0 => half(0) * f32::from(block[2 + at] as i8),
            Precision::Q6K => {
                let level = nibble(0, 64, at) | (block[128 + at / 128 * 32 + at % 32] >> (at / 32 % 4 * 2) & 3) << 4;
                half(208) * f32::from(block[192 + at / 16] as i8) * (f32::from(level) - 32.0)
            }
            Precision::Q5_1 => half(0) * f32::from(five(4, at)) + half(2),
            Precision::Q5K => affine(nibble(48, 32, at) | (block[16 + at % 32] >> (at / 32) & 1) << 4, at),
            Precision::Q5_0 => half(0) * (f32::from(five(2, at)) - 16.0),
            Precision::Q4K => affine(nibble(16, 32, at), at),
            Precision::Iq4Nl => half(0) * f32::from(Iq4Nl::LEVELS[usize::from(nibble(2, 16, at))]),
            Precision::Q4_0 => half(0) * (f32::from(nibble(2, 16, at)) - 8.0),
            _ => half(0),
        }));
    }
    Some(values)
}
