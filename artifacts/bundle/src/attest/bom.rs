//! The bill of materials, in CycloneDX 1.6: artifacts, the checkpoints behind them, and the native code that runs them.

use std::collections::{BTreeMap, BTreeSet};

use modelcut_manifests::audit::{Audit, Binary};
use modelcut_manifests::release::{self, BuildRecord, ModelRecord, Origin, Release, Standing, VariantRecord};
use modelcut_manifests::runtime::{RuntimeRecord, UsedWheel};
use modelcut_manifests::{Digest, RuntimeKind};
use serde_json::{Value, json};

use super::license;
use super::names::{checkpoint_url, package, package_url, sums, wheel_url};

const ROOT: &str = "release";

pub fn bill_of_materials(release: &Release) -> Value {
    let mut bill = Bill::default();
    release.models.iter().for_each(|model| bill.add_model(model));
    for (name, file) in release.files.iter().filter(|(name, _)| release::is_payload(name)) {
        bill.add(ROOT, format!("file:{name}"), json!({ "type": "file", "name": name, "hashes": hashes(file.sha256) }));
    }
    // The first audit is of the runtime that the smoke tests ran on, and the others are of packages that ship.
    for (index, audit) in release.audits.iter().enumerate().skip(usize::from(!release.runtime.is_built())) {
        let package = if index == 0 { test_runtime(&release.runtime, audit) } else { shipped(audit) };
        bill.add_package(format!("package:{index}"), package, audit);
    }
    for wheel in release.runtime.wheels().filter(|wheel| wheel.runtime != release.runtime.name) {
        bill.add(ROOT, format!("runtime:{}", wheel.runtime), test_wheel(&wheel));
    }
    for (index, build) in release.builds.iter().enumerate() {
        bill.add_package(format!("build:{index}"), built(build), &build.audit);
    }

    let (tool, version) = release.tool.split_once(' ').unwrap_or((&release.tool, ""));
    let names: Vec<&str> = release.models.iter().map(|model| model.name.as_str()).collect();
    let needs = |(component, needs)| json!({ "ref": component, "dependsOn": needs });
    json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "serialNumber": serial_number(release),
        "version": 1,
        "metadata": {
            "timestamp": release.created,
            "tools": { "components": [{ "type": "application", "name": tool, "version": version }] },
            "component": {
                "bom-ref": ROOT,
                "type": "machine-learning-model",
                "name": names.join(", "),
                "version": release.tag,
            },
        },
        "components": Vec::from_iter(bill.components.into_values()),
        "dependencies": Vec::from_iter(bill.needs.into_iter().map(needs)),
    })
}

/// Both are keyed by a component's `bom-ref`.
#[derive(Default)]
struct Bill {
    components: BTreeMap<String, Value>,
    needs: BTreeMap<String, BTreeSet<String>>,
}

impl Bill {
    /// Notes that `user` needs a component. Its first description stands, less what is null in it.
    fn add(&mut self, user: &str, reference: String, mut component: Value) {
        if let Some(fields) = component.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
            fields.shift_insert(0, "bom-ref".to_owned(), reference.clone().into());
        }
        self.needs.entry(user.to_owned()).or_default().insert(reference.clone());
        self.components.entry(reference).or_insert(component);
    }

    fn add_model(&mut self, model: &ModelRecord) {
        for ((origin, files), role) in model.source.parts().zip(["checkpoint", "base"]) {
            let (name, commit) = match origin {
                Origin::Hub { id, commit } => (id, Some(commit)),
                _ => (&model.name, None),
            };
            let files = files.into_iter();
            let files =
                files.map(|(name, file)| json!({ "type": "file", "name": name, "hashes": hashes(file.sha256) }));
            let checkpoint = json!({
                "type": "machine-learning-model",
                "name": name,
                "version": commit,
                "purl": checkpoint_url(origin),
                "licenses": license::declared(model.license.as_deref()),
                "properties": properties([("role", role.to_owned())]),
                "components": Vec::from_iter(files),
            });
            for variant in &model.variants {
                let reference = format!("file:{}", variant.file);
                self.add(&reference, format!("{role}:{}", model.name), checkpoint.clone());
                self.add(ROOT, reference, artifact(model, variant));
            }
        }
    }

    fn add_package(&mut self, reference: String, package: Value, audit: &Audit) {
        self.add(ROOT, reference.clone(), package);
        audit.binaries.iter().for_each(|binary| self.add_binary(&reference, binary));
    }

    /// A binary may link anything, so the licence goes on each runtime that was found in it.
    fn add_binary(&mut self, package: &str, binary: &Binary) {
        let reference = format!("{package}!{}#{}", binary.path, binary.abi);
        for (name, version) in &binary.components {
            let runtime = json!({
                "type": "framework",
                "name": name,
                "version": (version != Binary::UNKNOWN).then_some(version),
                "licenses": license::of_runtime(name),
            });
            self.add(&reference, format!("{package}/{name}@{version}"), runtime);
        }
        let backends = binary.backends.iter().map(|backend| ("backend", backend.clone()));
        let checks = binary.findings.iter().map(|finding| ("check", format!("{}: {}", finding.check, finding.verdict)));
        let library = json!({
            "type": "library",
            "name": binary.path,
            "hashes": hashes(binary.sha256),
            "properties": properties([("abi", binary.abi.clone())].into_iter().chain(backends).chain(checks)),
        });
        self.add(package, reference, library);
    }
}

fn artifact(model: &ModelRecord, variant: &VariantRecord) -> Value {
    let smoke = if variant.standing() == Standing::Passed { "passed" } else { "untested" };
    let quality = variant.smoke.as_ref().and_then(|smoke| smoke.quality.as_ref());
    let facts = [
        ("role", "artifact".to_owned()),
        ("backend", variant.backend.to_string()),
        ("precision", variant.precision.to_string()),
        ("smoke-test", smoke.to_owned()),
    ];
    json!({
        "type": "machine-learning-model",
        "name": variant.file,
        "hashes": hashes(variant.sha256),
        "licenses": license::declared(model.license.as_deref()),
        "modelCard": {
            "modelParameters": {
                "task": json!(variant.export.interface)["task"],
                "architectureFamily": variant.export.architecture,
            },
        },
        "properties": properties(facts.into_iter().chain(quality.map(|quality| ("quality", quality.to_string())))),
    })
}

fn test_runtime(runtime: &RuntimeRecord, audit: &Audit) -> Value {
    let (name, commit) = (runtime.name, &runtime.pin.commit);
    let mut component = match runtime.wheels().find(|wheel| wheel.runtime == name) {
        Some(wheel) => test_wheel(&wheel),
        None => tested_on(name, commit, None, audit.target.sha256),
    };
    if !commit.is_empty() {
        component["properties"] = properties([("role", "tested-on".to_owned()), ("commit", commit.clone())]);
    }
    component
}

fn test_wheel(wheel: &UsedWheel) -> Value {
    tested_on(wheel.runtime, wheel.version, wheel_url(wheel), wheel.sha256)
}

fn tested_on(runtime: RuntimeKind, version: &str, url: Option<String>, sha256: Digest) -> Value {
    json!({
        "type": "library",
        "name": runtime,
        "version": version,
        "purl": url,
        "hashes": hashes(sha256),
        "licenses": license::of_runtime(runtime.component()),
        "properties": properties([("role", "tested-on".to_owned())]),
    })
}

fn shipped(audit: &Audit) -> Value {
    let target = &audit.target;
    let (name, version) = package(&target.name).map(|(_, name, version)| (name, version)).unzip();
    json!({
        "type": "library",
        "name": name.unwrap_or(&target.name),
        "version": version,
        "purl": package_url(&target.name),
        "hashes": hashes(target.sha256),
        "properties": properties([("role", "ships".to_owned())]),
    })
}

fn built(BuildRecord { receipt, .. }: &BuildRecord) -> Value {
    let facts = [("role", "built".to_owned()), ("target", receipt.target.clone())];
    let patches = receipt.patches.iter().map(|patch| ("patch", format!("{} {}", patch.sha256, patch.name)));
    json!({
        "type": "library",
        "name": receipt.name,
        "version": receipt.source.pin(),
        "properties": properties(facts.into_iter().chain(patches)),
    })
}

fn hashes(sha256: Digest) -> Value {
    json!([{ "alg": "SHA-256", "content": sha256 }])
}

fn properties(pairs: impl IntoIterator<Item = (&'static str, String)>) -> Value {
    pairs.into_iter().map(|(name, value)| json!({ "name": format!("modelcut:{name}"), "value": value })).collect()
}

/// A UUID of version 8, whose bits are ours to choose: one release always has the same.
fn serial_number(release: &Release) -> String {
    let digits = Digest::of(format!("{} {} {}", release.tag, release.created, sums(&release.files))).to_string();
    let groups = [&digits[..8], &digits[8..12], &digits[13..16], &digits[17..20], &digits[20..32]];
    format!("urn:uuid:{}-{}-8{}-8{}-{}", groups[0], groups[1], groups[2], groups[3], groups[4])
}
