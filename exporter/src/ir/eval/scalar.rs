//! What the element-wise operations make of single numbers.

use crate::ir::{Binary, DType, Unary};

#[inline(always)]
pub fn of_float(op: Unary, x: f32) -> f32 {
    match op {
        Unary::Abs => x.abs(),
        Unary::Neg => -x,
        Unary::Sign if x == 0.0 => 0.0,
        Unary::Sign => x.signum(),
        Unary::Not => f32::from(x == 0.0),
        Unary::IsNan => f32::from(x.is_nan()),
        Unary::Sqrt => x.sqrt(),
        Unary::Exp => libm::expf(x),
        Unary::Log => libm::logf(x),
        Unary::Erf => libm::erff(x),
        Unary::Sigmoid => 1.0 / (1.0 + libm::expf(-x)),
        Unary::Hardswish => x * (x / 6.0 + 0.5).clamp(0.0, 1.0),
        Unary::LeakyRelu(slope) if x < 0.0 => slope * x,
        Unary::Elu(alpha) if x < 0.0 => alpha * libm::expm1f(x),
        Unary::LeakyRelu(_) | Unary::Elu(_) => x,
        Unary::Floor => x.floor(),
        Unary::Ceil => x.ceil(),
        Unary::Round => x.round_ties_even(),
        Unary::Sin => libm::sinf(x),
        Unary::Cos => libm::cosf(x),
        Unary::Tan => libm::tanf(x),
        Unary::Asin => libm::asinf(x),
        Unary::Acos => libm::acosf(x),
        Unary::Atan => libm::atanf(x),
        Unary::Sinh => libm::sinhf(x),
        Unary::Cosh => libm::coshf(x),
        Unary::Tanh => libm::tanhf(x),
        Unary::Asinh => libm::asinhf(x),
        Unary::Acosh => libm::acoshf(x),
        Unary::Atanh => libm::atanhf(x),
    }
}

pub fn of_int(op: Unary, x: i64) -> i64 {
    match op {
        Unary::Abs => x.wrapping_abs(),
        Unary::Neg => x.wrapping_neg(),
        Unary::Sign => x.signum(),
        _ => i64::from(x == 0),
    }
}

/// A comparison gives 0 or 1.
#[inline(always)]
pub fn of_floats(op: Binary, a: f32, b: f32) -> f32 {
    match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::Pow => libm::powf(a, b),
        Binary::Min => a.min(b),
        Binary::Max => a.max(b),
        Binary::Mod => a - b * (a / b).floor(),
        Binary::Fmod => a % b,
        Binary::Equal => f32::from(a == b),
        Binary::Less => f32::from(a < b),
        Binary::LessEqual => f32::from(a <= b),
        Binary::And | Binary::Or | Binary::Xor => f32::NAN,
    }
}

/// `None` for a division by 0.
pub fn of_ints(op: Binary, a: i64, b: i64) -> Option<i64> {
    Some(match op {
        Binary::Add => a.wrapping_add(b),
        Binary::Sub => a.wrapping_sub(b),
        Binary::Mul => a.wrapping_mul(b),
        Binary::Div => a.checked_div(b)?,
        Binary::Pow => return None,
        Binary::Min => a.min(b),
        Binary::Max => a.max(b),
        Binary::And => a & b,
        Binary::Or => a | b,
        Binary::Mod => a.checked_rem(b).map(|rest| if rest != 0 && (rest < 0) != (b < 0) { rest + b } else { rest })?,
        Binary::Fmod => a.checked_rem(b)?,
        Binary::Equal => i64::from(a == b),
        Binary::Xor => a ^ b,
        Binary::Less => i64::from(a < b),
        Binary::LessEqual => i64::from(a <= b),
    })
}

pub fn narrowed(x: i64, dtype: DType) -> i64 {
    match dtype {
        DType::Bool => i64::from(x != 0),
        DType::I32 => (x as i32).into(),
        DType::I8 => (x as i8).into(),
        DType::U8 => (x as u8).into(),
        DType::I64 | DType::F32 => x,
    }
}
