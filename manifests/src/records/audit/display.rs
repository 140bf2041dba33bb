//! An audit's values in the words that people read.

use std::fmt;

use super::{EvidenceKind, Gap, Need, NeedKind, Observation, ReceiptRecord, Status, Verdict, WaiverState};

/// Gives each case of an enum the words that people read.
macro_rules! display {
    ($($name:ident { $($case:ident = $words:literal),+ $(,)? })+) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$case => $words,)+ })
            }
        }
    )+};
}

display! {
    Verdict { NotApplicable = "not-applicable", Present = "present", Unknown = "unknown", Missing = "missing" }
    Status { Pass = "pass", Undecided = "undecided", Fail = "fail" }
    EvidenceKind {
        AddedByFix = "the fix adds", RemovedByFix = "the fix removes", Control = "control",
        FaultyCode = "the faulty code has", Measured = "measured", Receipt = "receipt",
    }
    NeedKind {
        Runtime = "runtime", Backend = "backend", Kernel = "kernel",
        VulkanOperator = "Vulkan operator", XnnpackNode = "XNNPACK node", Shader = "shader",
        Architecture = "architecture", PreTokenizer = "pre-tokenizer", TokenizerStep = "tokenizer step",
        PostProcessor = "post-processor", SplitBehavior = "Split behavior", Tokenizer = "tokenizer",
        Projector = "projector type", Tensor = "a use for tensor", TensorType = "tensor type",
        Feature = "support for", Flaw = "support for",
    }
    WaiverState { Used = "used", Unused = "unused", Expired = "expired" }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.path, self.cause)
    }
}

impl fmt::Display for ReceiptRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; binaries that it records: {}", self.name, self.binaries)?;
        if self.settled.is_empty() { Ok(()) } else { write!(f, "; the evidence for {}", self.settled.join(", ")) }
    }
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

impl fmt::Display for Observation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}: ", self.role, self.probe)?;
        match (&self.found, self.count) {
            (None, _) => f.write_str("not found")?,
            (Some(value), _) if matches!(self.role, EvidenceKind::Measured | EvidenceKind::Receipt) => {
                f.write_str(value)?
            }
            (Some(_), None) => f.write_str("defined")?,
            (Some(_), Some(1)) => f.write_str("found")?,
            (Some(first), Some(count)) => write!(f, "{count} found, the first \"{first}\"")?,
        }
        self.offset.map_or(Ok(()), |offset| write!(f, " at {offset:#x}"))
    }
}
