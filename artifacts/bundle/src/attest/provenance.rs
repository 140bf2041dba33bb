//! What was made from what: an in-toto statement with SLSA's provenance as its predicate.

use modelcut_manifests::Digest;
use modelcut_manifests::receipt::{NamedFile, Receipt, SourceRecord};
use modelcut_manifests::release::{self, Release};
use serde_json::{Value, json};

use super::names::{STATEMENT_TYPE, checkpoint_url, package_url, wheel_url};

pub fn provenance(release: &Release) -> Value {
    let (payload, accounts): (Vec<_>, Vec<_>) = release.files.iter().partition(|(name, _)| release::is_payload(name));
    let [subject, byproducts] = [payload, accounts]
        .map(|files| Value::from_iter(files.iter().map(|(name, it)| resource(name, it.sha256, None))));
    let (tool, version) = release.tool.split_once(' ').unwrap_or((&release.tool, ""));
    json!({
        "_type": STATEMENT_TYPE,
        "subject": subject,
        "predicateType": "https://slsa.dev/provenance/v1",
        "predicate": {
            "buildDefinition": {
                "buildType": "urn:modelcut:release:v1",
                "externalParameters": { "tag": release.tag, "manifest": { "sha256": release.manifest } },
                "internalParameters": { "platform": release.runtime.platform, "compiler": release.runtime.compiler },
                "resolvedDependencies": inputs(release),
            },
            "runDetails": {
                // The program speaks for itself. No build service vouches for it; the holder of the key does.
                "builder": { "id": "urn:modelcut:self-attested", "version": { tool: version } },
                "metadata": { "finishedOn": release.created },
                "byproducts": byproducts,
            },
        },
    })
}

fn inputs(release: &Release) -> Vec<Value> {
    let mut inputs = Vec::new();
    for model in &release.models {
        for (origin, files) in model.source.parts() {
            inputs.extend(files.into_iter().map(|(name, file)| {
                let url = checkpoint_url(origin).map(|url| format!("{url}#{name}"));
                resource(&format!("checkpoint of {}: {name}", model.name), file.sha256, url)
            }));
        }
    }
    inputs.extend(release.runtime.wheels().map(|wheel| {
        let name = format!("{} SDK for {}", wheel.runtime.title(), release.runtime.platform);
        resource(&name, wheel.sha256, wheel_url(&wheel))
    }));
    inputs.extend(release.runtime.backend_libraries.iter().map(|it| resource(&it.name, it.sha256, None)));
    for target in release.shipped_audits().iter().map(|audit| &audit.target) {
        inputs.push(resource(&target.name, target.sha256, package_url(&target.name)));
        inputs.extend(target.followed.iter().map(|part| resource(&part.name, part.sha256, None)));
    }
    for receipt in release.builds.iter().map(|build| &build.receipt) {
        inputs.extend(sources(receipt).into_iter().filter(|source| !inputs.contains(source)).collect::<Vec<_>>());
    }
    inputs.extend(release.audits.first().map(|audit| resource("ledger of fixes", audit.ledger.sha256, None)));
    inputs
}

fn sources(receipt: &Receipt) -> Vec<Value> {
    let file = |file: &NamedFile| resource(&format!("{}: {}", receipt.name, file.name), file.sha256, None);
    let commit = |name: String, commit: &str| json!({ "name": name, "digest": { "gitCommit": commit } });
    let mut sources = Vec::new();
    match &receipt.source {
        SourceRecord::Archive(archive) => sources.push(file(archive)),
        SourceRecord::Git { commit: root, submodules, .. } => {
            sources.push(commit(receipt.name.clone(), root));
            sources.extend(submodules.iter().map(|(path, id)| commit(format!("{}: {path}", receipt.name), id)));
        }
    }
    sources.extend(receipt.patches.iter().chain(&receipt.toolchain.file).map(file));
    sources
}

fn resource(name: &str, sha256: Digest, url: Option<String>) -> Value {
    match url {
        Some(url) => json!({ "name": name, "uri": url, "digest": { "sha256": sha256 } }),
        None => json!({ "name": name, "digest": { "sha256": sha256 } }),
    }
}
