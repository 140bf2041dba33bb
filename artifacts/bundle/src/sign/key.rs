//! ECDSA keys on the three curves that model-signing accepts. No error quotes a key's file.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use modelcut_io::Error;
use modelcut_manifests::Digest;
use modelcut_manifests::document::Document;
use p256::ecdsa::signature::{Signer, Verifier};
use p256::pkcs8::{DecodePublicKey, EncodePublicKey, LineEnding};

const MAKE_PRIVATE: &str =
    "make one outside the repository, with `openssl ecparam -name prime256v1 -genkey -noout -out release.key`";
const MAKE_PUBLIC: &str = "get it from the private key with `openssl pkey -in release.key -pubout -out release.pub`";
const OTHER_ALGORITHM: &str = "is not a whole ECDSA key on P-256, P-384 or P-521, which is what model-signing takes";

/// A longer name that leads to no folder may be an encoded key, the shortest of which has 68 characters.
const LONGEST_QUOTED_NAME: usize = 64;

/// Gives a message's signature in DER. Its nonce comes from the key and the message, so signing needs no randomness.
type Sign = dyn Fn(&[u8]) -> Vec<u8> + Send + Sync;
/// Takes a message and a signature in DER.
type Verify = dyn Fn(&[u8], &[u8]) -> bool + Send + Sync;

/// Not `Debug`, so that it cannot be logged.
pub struct SigningKey {
    pub(super) sign: Box<Sign>,
    public: PublicKey,
}

pub struct PublicKey {
    pub(super) verifies: Box<Verify>,
    id: Digest,
}

/// Each curve's crate has the same API, and hashes with the function that model-signing pairs with the curve.
macro_rules! curves {
    ($($curve:ident),+) => {
        fn decode_private(der: &[u8]) -> Option<SigningKey> {
            $(if let Ok(key) = $curve::SecretKey::from_der(der).map($curve::ecdsa::SigningKey::from) {
                let public = decode_public(key.verifying_key().to_public_key_der().ok()?.as_bytes())?;
                let sign = move |message: &[u8]| {
                    Signer::<$curve::ecdsa::DerSignature>::sign(&key, message).as_bytes().to_vec()
                };
                return Some(SigningKey { sign: Box::new(sign), public });
            })+
            None
        }

        fn decode_public(der: &[u8]) -> Option<PublicKey> {
            $(if let Ok(key) = $curve::ecdsa::VerifyingKey::from_public_key_der(der) {
                let id = Digest::of(key.to_public_key_pem(LineEnding::LF).ok()?);
                let verifies = move |message: &[u8], signature: &[u8]| {
                    $curve::ecdsa::Signature::from_der(signature).is_ok_and(|it| key.verify(message, &it).is_ok())
                };
                return Some(PublicKey { verifies: Box::new(verifies), id });
            })+
            None
        }
    };
}

curves!(p256, p384, p521);

impl SigningKey {
    /// Reads SEC1 or PKCS#8 in PEM, from a file or a pipe.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let file = read(path)?;
        let refuse = |cause, hint| Error::new(file.name(), cause, hint);
        if file.text().contains("BEGIN ENCRYPTED") || file.text().contains("4,ENCRYPTED") {
            return Err(refuse("is encrypted", "decrypt it into a pipe: --key <(openssl pkey -in FILE)"));
        }
        let Some(der) = pem_block(&file, "PRIVATE KEY") else {
            return Err(match pem_block(&file, "PUBLIC KEY") {
                Some(_) => refuse("is a public key", "signing takes the private one"),
                None => refuse("holds no private key in PEM form", MAKE_PRIVATE),
            });
        };
        decode_private(&der).ok_or_else(|| refuse(OTHER_ALGORITHM, MAKE_PRIVATE))
    }

    pub fn public(&self) -> &PublicKey {
        &self.public
    }
}

impl PublicKey {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let file = read(path)?;
        let refuse = |cause| Error::new(file.name(), cause, MAKE_PUBLIC);
        match pem_block(&file, "PUBLIC KEY") {
            Some(der) => decode_public(&der).ok_or_else(|| refuse(OTHER_ALGORITHM)),
            None if file.text().contains("PRIVATE KEY") => {
                Err(refuse("is a private key; checking takes the public one"))
            }
            None => Err(refuse("holds no public key in PEM form")),
        }
    }

    /// What model-signing calls a key by: the digest of its PEM text as OpenSSL writes it.
    pub fn id(&self) -> Digest {
        self.id
    }
}

/// People paste a secret where its path belongs, and the usual "no such file" would put it in their log.
fn read(path: &Path) -> Result<Document, Error> {
    if !path.exists() && !path.parent().is_some_and(Path::is_dir) && path.as_os_str().len() > LONGEST_QUOTED_NAME {
        let cause = "there is no such file; its name is not shown, as it may be the key itself";
        return Err(Error::new("--key", cause, "name a file, or a pipe: --key <(printenv SIGNING_KEY)"));
    }
    Document::read(path)
}

/// The bytes of the first block whose label ends with `kind`. A store of secrets may have indented or joined its lines.
fn pem_block(file: &Document, kind: &str) -> Option<Vec<u8>> {
    let mut pieces = file.text().split("-----");
    pieces.find(|piece| piece.starts_with("BEGIN ") && piece.ends_with(kind))?;
    BASE64_STANDARD.decode(pieces.next()?.replace("\\n", "").split_whitespace().collect::<String>()).ok()
}
