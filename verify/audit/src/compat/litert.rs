//! A `.litertlm` against one library of LiteRT-LM, with the parts of LiteRT that lie beside it.

use modelcut_manifests::RuntimeKind;
use modelcut_manifests::audit::Verdict;
use modelcut_manifests::ledger::System;

use crate::facts::litert::Litert;
use crate::model::litert::{Mark, OLDEST, Sign};
use crate::{Facts, Package};

/// The custom kernels that a library registers if it has their names. It has other such names only for a GPU.
const REGISTERED: [&str; 2] = ["aeq.hadamard_rotation", "odml.scaled_dot_product_attention"];

pub struct Library<'a> {
    binary: &'a Facts,
    core: &'a Litert,
    others: Vec<&'a Litert>,
    /// As its makers' package states it.
    version: Option<Version>,
}

#[derive(Clone, Copy)]
struct Version {
    numbers: [u32; 3],
    /// It was built before that release.
    is_early: bool,
}

impl<'a> Library<'a> {
    /// `None` unless `binary` has the runtime itself.
    pub fn of(package: &'a Package, binary: &'a Facts) -> Option<Self> {
        let component = RuntimeKind::LitertLm.component();
        let (part, core) = (binary.parts.get(component).filter(|it| it.has_core)?, binary.litert.as_deref()?);
        let others = package.beside(binary).filter(|it| it.parts.is_empty()).filter_map(|it| it.litert.as_deref());
        let version =
            if let [only] = &part.versions[..] { only.value.as_deref().and_then(Version::parse) } else { None };
        Some(Self { binary, core, others: others.collect(), version })
    }

    pub fn has(&self, sign: &Sign) -> Verdict {
        match *sign {
            Sign::Always => Verdict::Present,
            Sign::Never => Verdict::Missing,
            Sign::Hidden => Verdict::Unknown,
            Sign::Since(release) => self.since(release),
            Sign::NotBefore(release) => self.since(release).max(Verdict::Unknown),
            Sign::NotSince(release) => Verdict::of(false, self.since(release) == Verdict::Present),
            Sign::Kernel(release) => self.since(release).max(Verdict::of(self.shows(Mark::AllKernels), false)),
            Sign::Text(mark) => Verdict::of(self.shows(mark), self.would_show(mark)),
            Sign::Custom(ref name) => match self.parts().map(|part| part.names(name)).min() {
                Some(Verdict::Present) if REGISTERED.contains(&name.as_str()) => Verdict::Present,
                found => Verdict::of(false, found == Some(Verdict::Missing) && self.shows(Mark::AllKernels)),
            },
            Sign::Accelerator => {
                let is_built_in = ["opencl", "webgpu"]
                    .iter()
                    .any(|it| self.binary.holds(RuntimeKind::LitertLm.component(), Some(it)));
                // Nothing is known of how Metal's shows.
                let would_show = self.would_show(Mark::AllKernels) && self.binary.abi.system() != System::Apple;
                Verdict::of(is_built_in || self.others.iter().any(|it| it.is_accelerator), would_show)
            }
            Sign::Version(ref text) => Version::parse(text).map_or(Verdict::Unknown, |least| self.reaches(least)),
        }
    }

    fn parts(&self) -> impl Iterator<Item = &Litert> {
        self.others.iter().copied().chain([self.core])
    }

    fn shows(&self, mark: Mark) -> bool {
        self.parts().any(|part| part.marks.contains(&mark))
    }

    /// The control: whether the code around `mark` is here with its messages.
    fn would_show(&self, mark: Mark) -> bool {
        match mark {
            Mark::BlockFilters | Mark::BlockTables | Mark::TwoBitBlockTables | Mark::AllKernels => {
                self.shows(Mark::AllKernels)
            }
            // Before the oldest that was tried, the same code may have had other words.
            _ => self.shows(Mark::Container) && self.core.latest_arrival.is_some(),
        }
    }

    /// Whether it is of that release or a later one.
    fn since(&self, release: u32) -> Verdict {
        let (least, most) = match self.version {
            Some(Version { numbers: [0, minor, _], is_early }) => {
                (Some(minor.saturating_sub(is_early.into())), Some(minor))
            }
            Some(_) => (Some(u32::MAX), None),
            None => (None, self.core.next_arrival().filter(|_| self.shows(Mark::Container)).map(|next| next - 1)),
        };
        let is_older = most.is_some_and(|most| most < release) && release > OLDEST;
        Verdict::of(least.max(self.core.latest_arrival) >= Some(release), is_older)
    }

    fn reaches(&self, least: Version) -> Verdict {
        match (self.version, least.numbers) {
            (Some(own), _) if own.numbers != least.numbers || !own.is_early => {
                Verdict::of(own.numbers >= least.numbers, true)
            }
            (None, [0, minor, 0]) => self.since(minor),
            (None, [0, minor, _]) => self.since(minor.saturating_add(1)).min(self.since(minor).max(Verdict::Unknown)),
            (None, _) => self.since(u32::MAX),
            _ => Verdict::Unknown,
        }
    }
}

impl Version {
    /// As in `0.15`, `v0.15.1`, `0.19.0.dev20261026` or `0.9.0-alpha01`.
    fn parse(text: &str) -> Option<Self> {
        let text = text.trim().trim_start_matches('v');
        let (digits, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        let mut numbers = digits.trim_end_matches('.').split('.').map(|number| number.parse().ok());
        let numbers = [numbers.next()??, numbers.next().unwrap_or(Some(0))?, numbers.next().unwrap_or(Some(0))?];
        Some(Self { numbers, is_early: !(rest.is_empty() || rest.starts_with("post") || rest.starts_with('+')) })
    }
}
