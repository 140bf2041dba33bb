//! How long a runner may take, and how much memory.

use std::num::NonZeroU32;
use std::path::Path;
use std::time::Duration;

use modelcut_formats::pte::read::Summary;
use modelcut_manifests::smoke::Limits;

use super::memory::MB;

/// A software Vulkan driver compiles each shader on first use, and then reads about a token a second.
pub const SOFTWARE_SLOWDOWN: u64 = 15;

pub struct Bounds {
    pub total: Duration,
    pub call: Duration,
    pub first_token: Duration,
    pub memory_mb: u64,
}

impl Bounds {
    /// Fills in the limits that are unset, with room for a slow and busy machine.
    pub fn of(limits: &Limits, program: &Path, planned_bytes: u64) -> Self {
        let file_mb = program.metadata().map_or(0, |file| file.len() / MB);
        let or = |limit: Option<NonZeroU32>, default: u64| limit.map_or(default, |limit| limit.get().into());
        Self {
            total: Duration::from_secs(or(limits.deadline_seconds, 600 + file_mb)),
            call: Duration::from_secs(or(limits.call_seconds, 60 + file_mb / 20)),
            first_token: Duration::from_secs(or(limits.first_token_seconds, u64::MAX)),
            memory_mb: or(limits.memory_mb, 2000 + 3 * file_mb + (planned_bytes / MB).min(u32::MAX.into())),
        }
    }
}

/// The limits, with `factor` times the usual time for those that are unset.
pub fn stretched(limits: &Limits, program: &Path, factor: u64) -> Limits {
    let Bounds { total, call, .. } = Bounds::of(&Limits::default(), program, 0);
    let seconds = |usual: Duration| NonZeroU32::new((factor * usual.as_secs()).try_into().unwrap_or(u32::MAX));
    Limits {
        deadline_seconds: limits.deadline_seconds.or(seconds(total)),
        call_seconds: limits.call_seconds.or(seconds(call)),
        ..*limits
    }
}

/// What a program needs beside its weights, if it could be read.
pub fn planned_bytes(program: Option<&Summary>) -> u64 {
    let methods = program.iter().flat_map(|program| &program.methods);
    methods.fold(0, |sum, method| sum.saturating_add(method.planned_bytes))
}
