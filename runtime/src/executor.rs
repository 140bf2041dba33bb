//! Where a file runs.

use std::fmt::Debug;
use std::path::Path;

use modelcut_manifests::Target;
use modelcut_manifests::export::{Interface, part_path};
use modelcut_manifests::smoke::Limits;

use crate::{App, AppTokenizer, Failure, Session, Usage};

/// One runtime on this machine, all of a release's as a [`Runtime`](crate::Runtime), or the libraries of an app,
/// [`Hosted`](crate::android::Hosted) here.
pub trait Executor: Debug {
    /// What results call the runtime that runs files for `backend`.
    fn name(&self, backend: Target) -> String;

    /// With what tells one build from another, for timings that are compared.
    fn exact_name(&self, backend: Target) -> String {
        self.name(backend)
    }

    /// Why it cannot run such files, if it cannot.
    fn lacks(&self, _backend: Target) -> Option<Lack> {
        None
    }

    /// Loads a file in a process of its own.
    fn open_as(&self, file: &Path, backend: Target, usage: &Usage, limits: &Limits) -> Result<Session, Failure>;

    /// The same, as its record says, and on the CPU if there is a choice.
    fn open(&self, file: &Path, backend: Target, interface: &Interface, limits: &Limits) -> Result<Session, Failure> {
        self.open_as(file, backend, &Usage::of(interface), limits)
    }

    /// Loads a variant's file, and each part that its contract names.
    fn load_variant(
        &self,
        file: &Path,
        backend: Target,
        interface: &Interface,
        limits: &Limits,
    ) -> Result<Session, Failure> {
        let mut session = self.open(file, backend, interface, limits)?;
        for &name in interface.contract().roles.iter().skip(1) {
            session.adopt(name, self.open(&part_path(file, name), backend, interface, limits)?);
        }
        Ok(session)
    }

    /// Loads a `tokenizer.json` as an app on this runtime would.
    fn tokenizer(&self, file: &Path, _limits: &Limits) -> Result<AppTokenizer, Failure> {
        AppTokenizer::read(file)
    }

    /// The app whose runtime it is.
    fn app(&self) -> Option<App> {
        None
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Lack {
    #[error("it has no such backend")]
    Backend,
    #[error("this machine has no Vulkan driver")]
    Driver,
    #[error("emulated code cannot reach this machine's Vulkan driver")]
    EmulatedGpu,
}

impl Lack {
    pub const INSTALL_DRIVER: &str = "install the Vulkan loader and your GPU's driver; \
        with no GPU, Mesa's software driver will do: apt install libvulkan1 mesa-vulkan-drivers";
}
