//! Signatures in the format of OpenSSF model-signing: a Sigstore bundle around a DSSE envelope around an in-toto
//! statement, which lists the digest of each file.

mod key;

use std::collections::BTreeMap;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use modelcut_io::one_line;
use modelcut_manifests::release::SIGNATURE;
use modelcut_manifests::{Digest, Hasher};
use serde::Deserialize;
use serde_json::{Value, json};

pub use self::key::{PublicKey, SigningKey};
use crate::attest::STATEMENT_TYPE;

const MEDIA_TYPE: &str = "application/vnd.dev.sigstore.bundle.v0.3+json";
const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";
const PREDICATE_TYPE: &str = "https://model_signing/signature/v1.0";

/// Files' digests, by their paths in a bundle.
pub type Digests = BTreeMap<String, Digest>;

/// The text of a signature over the folder `name`, which holds `files`.
pub fn sign(name: &str, files: &Digests, key: &SigningKey) -> String {
    let mut files = Vec::from_iter(files);
    // Model-signing compares paths part by part, which puts `a/b` before `a.b`.
    files.sort_by_key(|(name, _)| Path::new(*name));
    let resource =
        |(name, digest): &(&String, &Digest)| json!({ "name": name, "algorithm": "sha256", "digest": digest });
    let payload = json!({
        "_type": STATEMENT_TYPE,
        "subject": [{ "name": name, "digest": { "sha256": root_digest(files.iter().map(|(_, digest)| **digest)) } }],
        "predicateType": PREDICATE_TYPE,
        "predicate": {
            "serialization": {
                "method": "files",
                "hash_type": "sha256",
                "allow_symlinks": false,
                "ignore_paths": [SIGNATURE],
            },
            "resources": Vec::from_iter(files.iter().map(resource)),
        },
    })
    .to_string();
    let signature = (key.sign)(&signed_bytes(payload.as_bytes()));
    let envelope = json!({
        "mediaType": MEDIA_TYPE,
        "verificationMaterial": { "publicKey": { "hint": key.public().id() }, "tlogEntries": [] },
        "dsseEnvelope": {
            "payload": BASE64_STANDARD.encode(payload),
            "payloadType": PAYLOAD_TYPE,
            "signatures": [{ "sig": BASE64_STANDARD.encode(signature) }],
        },
    });
    format!("{envelope}\n")
}

/// A signature that has been read, and of which nothing is to be believed before `check` has passed.
pub struct Signature {
    /// The id of the key that it claims to be from.
    hint: Option<String>,
    payload: Vec<u8>,
    signature: Vec<u8>,
}

/// Each of these errors completes a sentence that begins with the name of the signature's file.
impl Signature {
    pub fn parse(text: &[u8]) -> Result<Self, String> {
        let json: Value = serde_json::from_slice(text).map_err(|error| format!("is not JSON: {error}"))?;
        let text = |pointer| json.pointer(pointer).and_then(Value::as_str);
        if text("/mediaType") != Some(MEDIA_TYPE) || text("/dsseEnvelope/payloadType") != Some(PAYLOAD_TYPE) {
            return Err("is not a signature of model-signing 1".to_owned());
        }
        let bytes = |pointer| {
            let decoded = text(pointer).and_then(|text| BASE64_STANDARD.decode(text).ok());
            decoded.ok_or_else(|| format!("has no readable {pointer}"))
        };
        Ok(Self {
            hint: text("/verificationMaterial/publicKey/hint").filter(|hint| !hint.is_empty()).map(str::to_owned),
            payload: bytes("/dsseEnvelope/payload")?,
            signature: bytes("/dsseEnvelope/signatures/0/sig")?,
        })
    }

    /// Whether the holder of `key` made it.
    pub fn check(&self, key: &PublicKey) -> Result<(), String> {
        match &self.hint {
            Some(hint) if *hint != key.id().to_string() => {
                Err(format!("is from the key {:.16}, and the key given is {:.16}", one_line(hint), key.id()))
            }
            _ if (key.verifies)(&signed_bytes(&self.payload), &self.signature) => Ok(()),
            _ => Err("was not made with the key given, or was changed since".to_owned()),
        }
    }

    /// The files that it speaks for.
    pub fn files(&self) -> Result<Digests, String> {
        let unreadable = |error| format!("does not list files as model-signing 1 does: {error}");
        let statement: Value = serde_json::from_slice(&self.payload).map_err(unreadable)?;
        let (kind, predicate) = (&statement["predicateType"], &statement["predicate"]);
        if statement["_type"] != STATEMENT_TYPE || kind != PREDICATE_TYPE {
            return Err(format!("holds a statement of another kind, {}", one_line(&kind.to_string())));
        }
        let resources = Vec::<Resource>::deserialize(&predicate["resources"]).map_err(unreadable)?;
        let [subject] = <[Value; 1]>::deserialize(&statement["subject"]).map_err(unreadable)?;
        if predicate["serialization"]["method"] != "files" || resources.iter().any(|it| it.algorithm != "sha256") {
            return Err("is not over the sha256 of whole files, which is all that modelcut checks".to_owned());
        }
        let root = root_digest(resources.iter().map(|resource| resource.digest));
        let count = resources.len();
        let files: Digests = resources.into_iter().map(|file| (file.name, file.digest)).collect();
        if subject["digest"]["sha256"] != root.to_string() || files.len() != count {
            return Err("holds a list of files that contradicts itself".to_owned());
        }
        Ok(files)
    }
}

#[derive(Deserialize)]
struct Resource {
    name: String,
    algorithm: String,
    digest: Digest,
}

fn root_digest(digests: impl Iterator<Item = Digest>) -> Digest {
    let mut hasher = Hasher::default();
    digests.for_each(|digest| hasher.update(digest.bytes()));
    hasher.finish()
}

/// DSSE's pre-authentication encoding, which binds a payload to its type.
fn signed_bytes(payload: &[u8]) -> Vec<u8> {
    [format!("DSSEv1 {} {PAYLOAD_TYPE} {} ", PAYLOAD_TYPE.len(), payload.len()).as_bytes(), payload].concat()
}
