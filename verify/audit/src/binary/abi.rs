//! The system and processor that a binary is for, which decide what it can be loaded with.

use std::fmt;

use modelcut_io::{Error, one_line};
use modelcut_manifests::ledger::System;
use object::Architecture;

use super::platform::{APPLE_SYSTEMS, Platform};

const OTHER_SYSTEMS: [&str; 5] = ["android", "linux", "windows", "dsp", "apple"];
const CPUS: [(Architecture, Cpu); 7] = [
    (Architecture::Aarch64, Cpu::Arm64),
    (Architecture::X86_64, Cpu::X86_64),
    (Architecture::Arm, Cpu::Other("arm")),
    (Architecture::I386, Cpu::Other("x86")),
    (Architecture::Riscv64, Cpu::Other("riscv64")),
    (Architecture::Hexagon, Cpu::Other("hexagon")),
    (Architecture::Unknown, Cpu::Other("other")),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Abi {
    os: &'static str,
    pub cpu: Cpu,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cpu {
    Arm64,
    X86_64,
    Other(&'static str),
}

impl Abi {
    pub(super) fn new(platform: &Platform, architecture: Architecture, path: &str) -> Self {
        let cpu = CPUS.iter().find(|(known, _)| *known == architecture).map_or(Cpu::Other("other"), |(_, cpu)| *cpu);
        let path = path.to_lowercase();
        let has_folder = |names: &[&str]| path.split(['/', '!']).any(|part| names.contains(&part));
        let is_packaged_for_android = has_folder(&["arm64-v8a", "armeabi-v7a", "jnilibs"])
            || [".apk!", ".aar!", ".aab!"].iter().any(|end| path.contains(end));
        let os = platform.os.unwrap_or(match platform.likely_os {
            "linux" | "elf" if is_packaged_for_android => "android",
            "elf" if path.split(['/', '!', '-', '_']).any(|word| word == "android") => "android",
            "elf" => "linux",
            os => os,
        });
        Self { os: if architecture == Architecture::Hexagon { "dsp" } else { os }, cpu }
    }

    pub fn is_64_bit_android(self) -> bool {
        self.os == "android" && matches!(self.cpu, Cpu::Arm64 | Cpu::X86_64 | Cpu::Other("riscv64"))
    }

    pub fn is_android(self) -> bool {
        self.os == "android"
    }

    pub fn named(name: &str) -> Option<Self> {
        let systems = OTHER_SYSTEMS.into_iter().chain(APPLE_SYSTEMS.map(|(_, os)| os));
        systems.flat_map(|os| CPUS.map(|(_, cpu)| Self { os, cpu })).find(|abi| abi.is_called(name))
    }

    pub fn system(self) -> System {
        match self.os {
            "android" | "dsp" => System::Android,
            "linux" => System::Linux,
            "windows" => System::Windows,
            _ => System::Apple,
        }
    }

    /// Refuses a name that no binary could have, so that a slip does not read as a missing runtime.
    pub fn check_name(name: &str) -> Result<(), Error> {
        if Self::named(name).is_some() {
            return Ok(());
        }
        let hint = "write one such as android-arm64-v8a, android-x86_64, ios-arm64 or ios-simulator-arm64";
        Err(Error::new(one_line(name), "is no ABI", hint))
    }

    /// Whether a person means this ABI by `name`. Android's may go by their usual names alone.
    pub fn is_called(self, name: &str) -> bool {
        let (own, name) = (self.to_string(), name.trim().to_lowercase());
        own == name || own.strip_prefix("android-") == Some(&name)
    }
}

impl fmt::Display for Abi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpu = match (self.os, self.cpu) {
            ("android", Cpu::Arm64) => "arm64-v8a",
            ("android", Cpu::Other("arm")) => "armeabi-v7a",
            (_, Cpu::Arm64) => "arm64",
            (_, Cpu::X86_64) => "x86_64",
            (_, Cpu::Other(name)) => name,
        };
        write!(f, "{}-{cpu}", self.os)
    }
}
