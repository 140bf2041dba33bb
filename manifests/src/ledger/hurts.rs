//! What the lack of a fix can hurt, besides what its component and backend say.

use serde::Deserialize;

use crate::reading::vocabulary::vocabulary;

/// Each key that is given narrows it. With none, any file that uses the fix's backend can be hurt, on any system.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Hurts {
    pub files: Option<FileKind>,
    /// A file must call one of these kernels or delegate operators. `*` matches any run of characters.
    pub operators: Vec<String>,
    pub systems: Vec<System>,
}

vocabulary! {
    /// Files that differ from those that modelcut writes.
    FileKind, "kind of file" {
        /// Truncated, corrupt or crafted, which no file of a release is.
        Damaged = "damaged" | "corrupt",
        /// Exported elsewhere. modelcut's own files work around the fault.
        Prebuilt = "brought",
        /// With a later version of the program's schema than the first.
        NewerSchema = "newer-schema",
    }
}

vocabulary! {
    /// A family of operating systems.
    System, "system" {
        Android = "android",
        Apple = "apple" | "ios" | "macos",
        Linux = "linux",
        Windows = "windows",
    }
}
