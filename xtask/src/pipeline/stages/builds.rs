//! The manifest's source builds and their two gates: the source before anything is compiled, and the binaries after.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use modelcut_audit::{self as audit, Package, Policy, Sources};
use modelcut_fetch::Fetcher;
use modelcut_manifests::RuntimeKind;
use modelcut_manifests::audit::{Audit, Binary, Verdict, WaiverState};
use modelcut_manifests::ledger::Waiver;
use modelcut_manifests::manifest::Manifest;
use modelcut_manifests::receipt::{self, Proof, SourceRecord};
use modelcut_manifests::recipe::{BuildTarget, HOST, Recipe};
use modelcut_manifests::release::BuildRecord;
use modelcut_manifests::runtime::{Platform, RuntimeRecord};
use modelcut_runtime::source::{self, Builder, Built, Findings};
use schemars::JsonSchema;
use serde::Serialize;

use crate::pipeline::Run;
use crate::status::Status;

/// The folder of a bundle that holds what was built for devices.
pub const NATIVE: &str = "native";

/// A target of one of these names must be built for it.
const ABIS: [&str; 5] = ["android-arm64-v8a", "android-armeabi-v7a", "android-x86_64", "linux-arm64", "linux-x86_64"];

pub struct Builds<'a> {
    pub status: Status,
    pub objections: Vec<String>,
    pub sources: Vec<SourceCheck>,
    /// Empty if a source was refused.
    pub targets: Vec<AuditedBuild<'a>>,
}

/// What one source shows of the fixes that are required of it.
#[derive(Serialize, JsonSchema)]
pub struct SourceCheck {
    pub name: String,
    pub source: SourceRecord,
    pub fixes: BTreeMap<String, Proof>,
    pub waived: Vec<String>,
}

/// One target of a recipe, built and audited.
pub struct AuditedBuild<'a> {
    pub recipe: &'a Recipe,
    pub built: Built,
    pub audit: Audit,
}

impl<'a> Builds<'a> {
    /// A gate: records the builds, and ends the release unless their sources and binaries passed.
    pub(super) fn admit(&self, run: &mut Run) -> Result<()> {
        run.outcome.builds = self.targets.iter().map(AuditedBuild::record).collect();
        run.outcome.admit_as(self.status, self.objections.clone())
    }

    /// Builds the targets that are `wanted`. Every source is judged before the first is compiled.
    pub fn make(
        manifest: &'a Manifest,
        wanted: impl Fn(&Recipe, &BuildTarget) -> bool,
        fetcher: &Fetcher,
    ) -> Result<Self> {
        let mut builds =
            Self { status: Status::Pass, objections: Vec::new(), sources: Vec::new(), targets: Vec::new() };
        let mut proved = Vec::new();
        for recipe in manifest.builds.iter().filter(|it| it.targets.iter().any(|target| wanted(it, target))) {
            let builder = Builder::new(recipe, fetcher)?;
            let check = |findings: &Findings| SourceCheck::new(manifest, recipe, findings);
            let findings = builder
                .prove(&manifest.audit.ledger, &manifest.audit.required, |it| check(it).lacks().next().is_none())?;
            let check = check(&findings);
            for (id, Proof { verdict, reason, .. }) in check.lacks() {
                let status = if *verdict == Verdict::Missing { Status::Fail } else { Status::Undecided };
                builds.object(status, format!("{}: {id} is {verdict} in the source: {reason}", recipe.name));
            }
            builds.sources.push(check);
            proved.push((recipe, builder, findings));
        }
        for (recipe, builder, findings) in proved {
            for target in recipe.targets.iter().filter(|target| wanted(recipe, target)) {
                if builds.status == Status::Pass {
                    builds.add(manifest, recipe, builder.build(target, &findings)?, fetcher)?;
                }
            }
            builds.require_use(recipe);
        }
        Ok(builds)
    }

    /// The build that smoke tests run on in this kind.
    pub fn host(&self, kind: RuntimeKind) -> Option<&AuditedBuild<'a>> {
        self.targets.iter().find(|build| build.built.receipt.smoke == Some(kind))
    }

    pub fn of(&self, recipe: &Recipe) -> impl Iterator<Item = &AuditedBuild<'a>> {
        self.targets.iter().filter(|build| build.recipe.name == recipe.name)
    }

    /// The files that a consumer downloads, by their names.
    pub fn pack(&self, recipe: &Recipe, fetcher: &Fetcher) -> Result<BTreeMap<String, PathBuf>> {
        let packed = Vec::from_iter(self.of(recipe).filter(|build| build.is_packed()).map(|build| &build.built));
        let layout = recipe.pack.filter(|_| !packed.is_empty());
        Ok(layout.map(|layout| source::pack(layout, &packed, fetcher)).transpose()?.unwrap_or_default())
    }

    fn add(&mut self, manifest: &Manifest, recipe: &'a Recipe, built: Built, fetcher: &Fetcher) -> Result<()> {
        let policy = Policy {
            required: [manifest.audit.required.clone(), recipe.required.clone()].concat(),
            waivers: manifest.audit.waivers.clone(),
            // No fix has to apply to every target.
            release_backends: Some(Vec::new()),
            ..Policy::default()
        };
        let mut audit = scan(manifest, &built, fetcher)?.audit(&policy)?;
        require_target(&audit, &built.receipt.target)?;
        // A waiver that let the source through is not idle, even if the code that it concerns was not compiled.
        let waived = Vec::from_iter(self.sources.iter().filter(|it| it.name == recipe.name).flat_map(|it| &it.waived));
        for record in audit.waivers.iter_mut().filter(|record| record.state == WaiverState::Unused) {
            if waived.iter().any(|id| record.waiver.covers(id, &recipe.name)) {
                record.state = WaiverState::Used;
            }
        }
        for reason in &audit.objections {
            self.object(audit.status, format!("{}: {reason}", audit.target.name));
        }
        self.targets.push(AuditedBuild { recipe, built, audit });
        Ok(())
    }

    /// A fix that a recipe names, and that applies to none of its targets, is for code that was not built.
    fn require_use(&mut self, recipe: &Recipe) {
        let is_idle =
            |id: &&String| self.of(recipe).all(|it| it.audit.checks.get(*id) == Some(&Verdict::NotApplicable));
        let is_whole = self.of(recipe).count() == recipe.targets.len();
        for id in Vec::from_iter(recipe.required.iter().filter(|id| is_whole && is_idle(id))) {
            let reason = format!("{}: {id} is required, but no target has the code that it concerns", recipe.name);
            self.object(Status::Undecided, reason);
        }
    }

    fn object(&mut self, status: Status, reason: String) {
        self.status = self.status.max(status);
        self.objections.push(reason);
    }
}

impl SourceCheck {
    fn new(manifest: &Manifest, recipe: &Recipe, findings: &Findings) -> Self {
        let mut fixes = findings.fixes.clone();
        fixes.retain(|id, _| manifest.audit.required.contains(id) || recipe.required.contains(id));
        let excuses = |waiver: &Waiver, id| waiver.covers(id, &recipe.name) && waiver.expires >= Waiver::today();
        let lacking = fixes.iter().filter(|(_, proof)| proof.verdict != Verdict::Present).map(|(id, _)| id);
        let waived = lacking.filter(|id| manifest.audit.waivers.iter().any(|it| excuses(it, id))).cloned().collect();
        Self { name: recipe.name.clone(), source: findings.source.clone(), fixes, waived }
    }

    fn lacks(&self) -> impl Iterator<Item = (&String, &Proof)> {
        self.fixes.iter().filter(|(id, proof)| proof.verdict != Verdict::Present && !self.waived.contains(id))
    }
}

impl AuditedBuild<'_> {
    /// Whether an app will download it, and run the release's artifacts on it.
    pub fn is_packed(&self) -> bool {
        self.recipe.pack.is_some() && self.built.receipt.target != HOST
    }

    pub fn record(&self) -> BuildRecord {
        BuildRecord { receipt: self.built.receipt.clone(), audit: self.audit.clone() }
    }
}

/// Reads a build's binaries, with its receipt as evidence.
pub fn scan(manifest: &Manifest, built: &Built, fetcher: &Fetcher) -> Result<Package> {
    let folder = audit::PackageSpec::Path(built.folder.clone());
    let mut package = Package::scan(&folder, None, &manifest.audit.ledger, &Sources::new(fetcher))?;
    package.trust(&built.receipt);
    Ok(package.renamed(built.receipt.label()))
}

/// A forgotten toolchain file gives this machine's binaries under a phone's name.
fn require_target(audit: &Audit, target: &str) -> Result<()> {
    let label = &audit.target.name;
    ensure!(
        !audit.binaries.is_empty(),
        "{label}: none of its outputs is a binary\nhint: add its libraries to `outputs`"
    );
    let wanted = match target {
        HOST => Platform::host().map(|host| host.to_string()),
        _ => ABIS.contains(&target).then(|| target.to_owned()),
    };
    let Some(wanted) = wanted else { return Ok(()) };
    // A fat file has an entry for each architecture.
    let fits = |path: &String| audit.binaries.iter().any(|binary| binary.path == *path && belongs(binary, &wanted));
    if let Some(Binary { path, abi, .. }) = audit.binaries.iter().find(|binary| !fits(&binary.path)) {
        bail!("{label}: {path} was built for {abi}, not {wanted}\nhint: check the target's `toolchain` and `options`");
    }
    Ok(())
}

fn belongs(Binary { path, abi, .. }: &Binary, wanted: &str) -> bool {
    // Android's mark is linked in, so a static archive for it reads as one for Linux.
    let cpu = abi.strip_prefix("linux-").filter(|_| path.ends_with(".a"));
    let is_unlinked = cpu.zip(wanted.strip_prefix("android-")).is_some_and(|(cpu, android)| android.starts_with(cpu));
    abi == wanted || is_unlinked || abi.starts_with("dsp-")
}

/// Puts in the bundle what was built for devices, and each target's receipt.
pub fn add_to_bundle(run: &mut Run, builds: &Builds, runtime: &RuntimeRecord) -> Result<()> {
    if run.plan.share.is_some() {
        return Ok(());
    }
    let rebuilt = builds.host(runtime.name).map(|build| build.built.id());
    let objection = "the smoke tests ran on other binaries than this machine builds; use one toolchain for all shares";
    run.outcome.admit(Vec::from_iter((rebuilt != runtime.build).then(|| objection.to_owned())))?;
    copy_outputs(run, builds)
}

/// Builds again what a bundle holds for devices.
pub fn reproduce(run: &mut Run) -> Result<()> {
    let builds = Builds::make(&run.plan.manifest, |_, target| target.name != HOST, run.fetcher)?;
    builds.admit(run)?;
    copy_outputs(run, &builds)
}

fn copy_outputs(run: &mut Run, builds: &Builds) -> Result<()> {
    for recipe in &run.plan.manifest.builds {
        for (name, path) in builds.pack(recipe, run.fetcher)? {
            run.draft.copy(&format!("{NATIVE}/{}/{name}", recipe.name), &path)?;
        }
    }
    for build @ AuditedBuild { built: Built { folder, receipt }, .. } in &builds.targets {
        let (name, target) = (&receipt.name, &receipt.target);
        run.draft.write(&format!("{name}.{target}.{}", receipt::FILE_NAME), receipt.to_json())?;
        for output in receipt.outputs.keys().filter(|_| target != HOST && !build.is_packed()) {
            run.draft.copy(&format!("{NATIVE}/{name}/{target}/{output}"), &folder.join(output))?;
        }
    }
    Ok(())
}
