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

/// Each curve's crate has the same API, and hashes with the function that model-signing pairs with the curve.
macro_rules! curves {
    ($($curve:ident: $library:ident),+) => {
        enum Secret {
            $($curve($library::ecdsa::SigningKey),)+
        }

        enum Public {
            $($curve($library::ecdsa::VerifyingKey),)+
        }

        impl Secret {
            fn decode(der: &[u8]) -> Option<Self> {
                None$(.or_else(|| Some(Self::$curve($library::SecretKey::from_der(der).ok()?.into()))))+
            }

            fn public(&self) -> Public {
                match self {
                    $(Self::$curve(key) => Public::$curve(*key.verifying_key()),)+
                }
            }

            fn sign(&self, message: &[u8]) -> Vec<u8> {
                match self {
                    $(Self::$curve(key) => Signer::<$library::ecdsa::DerSignature>::sign(key, message).as_bytes().to_vec(),)+
                }
            }
        }

        impl Public {
            fn decode(der: &[u8]) -> Option<Self> {
                None$(.or_else(|| $library::ecdsa::VerifyingKey::from_public_key_der(der).ok().map(Self::$curve)))+
            }

            fn pem(&self) -> Option<String> {
                match self {
                    $(Self::$curve(key) => key.to_public_key_pem(LineEnding::LF).ok(),)+
                }
            }

            fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
                match self {
                    $(Self::$curve(key) => $library::ecdsa::Signature::from_der(signature)
                        .is_ok_and(|signature| key.verify(message, &signature).is_ok()),)+
                }
            }
        }
    };
}

curves!(P256: p256, P384: p384, P521: p521);

/// Not `Debug`, so that it cannot be logged.
pub struct SigningKey {
    secret: Secret,
    public: PublicKey,
}

pub struct PublicKey {
    key: Public,
    id: Digest,
}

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
        let pair = |secret: Secret| Some(Self { public: PublicKey::new(secret.public())?, secret });
        Secret::decode(&der).and_then(pair).ok_or_else(|| refuse(OTHER_ALGORITHM, MAKE_PRIVATE))
    }

    pub fn public(&self) -> &PublicKey {
        &self.public
    }

    /// A signature in DER. Its nonce comes from the key and the message, so signing needs no randomness.
    pub(super) fn sign(&self, message: &[u8]) -> Vec<u8> {
        self.secret.sign(message)
    }
}

impl PublicKey {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let file = read(path)?;
        let refuse = |cause| Error::new(file.name(), cause, MAKE_PUBLIC);
        match pem_block(&file, "PUBLIC KEY") {
            Some(der) => Public::decode(&der).and_then(Self::new).ok_or_else(|| refuse(OTHER_ALGORITHM)),
            None if file.text().contains("PRIVATE KEY") => {
                Err(refuse("is a private key; checking takes the public one"))
            }
            None => Err(refuse("holds no public key in PEM form")),
        }
    }

    fn new(key: Public) -> Option<Self> {
        Some(Self { id: Digest::of(key.pem()?), key })
    }

    /// What model-signing calls a key by: the digest of its PEM text as OpenSSL writes it.
    pub fn id(&self) -> Digest {
        self.id
    }

    pub(super) fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        self.key.verifies(message, signature)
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
