//! The keys and signature lines of signed notes (c2sp.org/signed-note).

use std::{fmt, str::FromStr};

use base64::{Engine, engine::general_purpose::STANDARD};

use crate::format::{AnyKey, Hash, PublicKey, Scheme, Sha2};

/// An error from parsing or verifying a C2SP format. The message never includes the input.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct NoteError(pub(super) &'static str);

/// The purpose of an Ed25519 key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeyRole {
    /// A log's own tree heads.
    Log,
    /// Timestamped cosignatures of other logs' tree heads.
    Cosigner,
}

/// A named public key. The text format is the verifier key, or *vkey*: `name+id+base64`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NoteKey {
    /// Empty for a Sigsum policy's cosigner, whose signature lines match under any name.
    name: String,
    pub(super) material: KeyMaterial,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum KeyMaterial {
    Ed25519(KeyRole, PublicKey),
    /// A log's key, as a DER SubjectPublicKeyInfo.
    Ecdsa(Vec<u8>),
    /// A log's or a cosigner's key. Signatures have a timestamp in both roles.
    MlDsa44(Vec<u8>),
}

const ED25519_LOG: u8 = 0x01;
const ECDSA_LOG: u8 = 0x02;
const ED25519_COSIGNER: u8 = 0x04;
const ML_DSA_44: u8 = 0x06;
const ML_DSA_KEY_BYTES: usize = 1312;

impl NoteKey {
    /// Creates the Ed25519 key `name`. A log key's name should be the log's origin.
    pub fn new(name: &str, role: KeyRole, key: PublicKey) -> Self {
        Self::from_material(name, KeyMaterial::Ed25519(role, key))
    }

    pub(super) fn from_material(name: &str, material: KeyMaterial) -> Self {
        let name = name.into();
        Self { name, material }
    }

    /// Parses a Sigsum policy's key: Ed25519, in hex. A log's origin is derived from its key.
    pub(super) fn from_sigsum(hex: &str, role: KeyRole) -> Option<Self> {
        let point: [u8; 32] = const_hex::decode_to_array(hex).ok()?;
        let name = match role {
            KeyRole::Log => format!("sigsum.org/v1/tree/{}", Hash::of(&point)),
            KeyRole::Cosigner => String::new(),
        };
        Some(Self::new(&name, role, PublicKey::Ed25519(point)))
    }

    /// Returns the key's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the public key, if it is Ed25519.
    pub fn key(&self) -> Option<&PublicKey> {
        match &self.material {
            KeyMaterial::Ed25519(_, key) => Some(key),
            KeyMaterial::Ecdsa(_) | KeyMaterial::MlDsa44(_) => None,
        }
    }

    /// Returns whether this is an ML-DSA-44 (post-quantum) key.
    pub fn is_ml_dsa(&self) -> bool {
        matches!(self.material, KeyMaterial::MlDsa44(_))
    }

    /// Returns whether the key type can sign in `role`.
    pub(super) fn supports_role(&self, role: KeyRole) -> bool {
        match self.material {
            KeyMaterial::Ed25519(key_role, _) => key_role == role,
            KeyMaterial::Ecdsa(_) => role == KeyRole::Log,
            KeyMaterial::MlDsa44(_) => true,
        }
    }

    /// Returns the signature type identifier and the key material.
    pub(super) fn encoded(&self) -> (u8, &[u8]) {
        match &self.material {
            KeyMaterial::Ed25519(KeyRole::Log, key) => (ED25519_LOG, key.as_bytes()),
            KeyMaterial::Ed25519(KeyRole::Cosigner, key) => (ED25519_COSIGNER, key.as_bytes()),
            KeyMaterial::Ecdsa(spki) => (ECDSA_LOG, spki),
            KeyMaterial::MlDsa44(key) => (ML_DSA_44, key),
        }
    }

    fn compute_key_id(&self, name: &str) -> [u8; 4] {
        let digest = match self.encoded() {
            (ECDSA_LOG, spki) => Hash::of(spki),
            (kind, key) => Hash::of_parts(&[name.as_bytes(), &[b'\n', kind], key]),
        };
        std::array::from_fn(|index| digest.0[index])
    }
}

/// Returns whether `signature` is valid under the ECDSA log key `spki`. The hash is SHA-256 on
/// every curve.
pub(super) fn verify_ecdsa(spki: &[u8], text: &[u8], signature: &[u8]) -> bool {
    let scheme = Scheme::EcdsaDer(Sha2::Sha256);
    AnyKey::from_spki(spki).is_ok_and(|key| key.verify_with_scheme(scheme, text, signature))
}

impl FromStr for NoteKey {
    type Err = NoteError;

    fn from_str(text: &str) -> Result<Self, NoteError> {
        let malformed = NoteError("a verifier key is NAME+ID+BASE64, as in a .vkey file");
        // The base64 may also contain a plus sign.
        let (name, rest) = text.split_once('+').ok_or(malformed)?;
        let (id, encoded) = rest.split_once('+').ok_or(malformed)?;
        let encoded = STANDARD.decode(encoded).map_err(|_| malformed)?;
        let (kind, key) =
            (encoded.split_first().filter(|_| is_valid_name(name))).ok_or(malformed)?;
        let ed25519 = |role| {
            Some(KeyMaterial::Ed25519(
                role,
                PublicKey::Ed25519(key.try_into().ok()?),
            ))
        };
        let material = match *kind {
            ED25519_LOG => ed25519(KeyRole::Log),
            ED25519_COSIGNER => ed25519(KeyRole::Cosigner),
            ECDSA_LOG => (AnyKey::from_spki(key).is_ok_and(|key| key.is_ecdsa()))
                .then(|| KeyMaterial::Ecdsa(key.into())),
            ML_DSA_44 => (key.len() == ML_DSA_KEY_BYTES).then(|| KeyMaterial::MlDsa44(key.into())),
            _ => {
                return Err(NoteError(
                    "the key's type is none of 1 and 4 (Ed25519), 2 (ECDSA) and 6 (ML-DSA-44)",
                ));
            }
        };
        let key = Self::from_material(
            name,
            material.ok_or(NoteError("the key material is invalid for its type"))?,
        );
        (id.eq_ignore_ascii_case(&const_hex::encode(key.compute_key_id(name))))
            .then_some(key)
            .ok_or(NoteError(
                "the verifier key's id does not match its name and key",
            ))
    }
}

impl fmt::Display for NoteKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, key) = self.encoded();
        if self.name.is_empty() {
            return f.write_str(&const_hex::encode(key));
        }
        let id = const_hex::encode(self.compute_key_id(&self.name));
        write!(
            f,
            "{}+{id}+{}",
            self.name,
            STANDARD.encode([&[kind], key].concat())
        )
    }
}

/// One signature of a note, unverified.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct SignatureLine {
    name: String,
    id: [u8; 4],
    pub signature: Vec<u8>,
}

/// The same limit as in Go's `sumdb/note`.
const MAX_SIGNATURES: usize = 100;

impl SignatureLine {
    pub(super) fn new(key: &NoteKey, signature: Vec<u8>) -> Self {
        Self {
            name: key.name.clone(),
            id: key.compute_key_id(&key.name),
            signature,
        }
    }

    pub(super) fn parse_all(lines: &str) -> Result<Vec<Self>, NoteError> {
        let malformed = NoteError(
            "a note ends in 1 to 100 lines of — NAME BASE64, each with its LF, and nothing after them",
        );
        let lines = lines.strip_suffix('\n').ok_or(malformed)?.split('\n');
        let parsed: Option<Vec<_>> = lines.take(MAX_SIGNATURES + 1).map(Self::parse).collect();
        parsed
            .filter(|parsed| parsed.len() <= MAX_SIGNATURES)
            .ok_or(malformed)
    }

    /// Returns whether the line's name and key id match `key`.
    pub(super) fn matches_key(&self, key: &NoteKey) -> bool {
        (self.name == key.name || key.name.is_empty()) && self.id == key.compute_key_id(&self.name)
    }

    fn parse(line: &str) -> Option<Self> {
        let (name, encoded) = line.strip_prefix("— ")?.split_once(' ')?;
        let decoded = STANDARD.decode(encoded).ok()?;
        let (id, signature) = decoded.split_first_chunk()?;
        (is_valid_name(name) && !signature.is_empty()).then(|| Self {
            name: name.into(),
            id: *id,
            signature: signature.into(),
        })
    }
}

impl fmt::Display for SignatureLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let encoded = STANDARD.encode([&self.id, &self.signature[..]].concat());
        writeln!(f, "— {} {encoded}", self.name)
    }
}

fn is_valid_name(name: &str) -> bool {
    !name.is_empty() && !name.contains(|c: char| c.is_whitespace() || c == '+' || c < ' ')
}

/// Parses a decimal integer without a sign or leading zeros.
pub(super) fn parse_decimal(text: &str) -> Option<u64> {
    (text.parse().ok()).filter(|number: &u64| number.to_string() == text)
}

pub(super) fn decode_hash(text: &str) -> Option<Hash> {
    Hash::from_slice(&STANDARD.decode(text).ok()?)
}

pub(super) fn encode_hash(hash: &Hash) -> String {
    STANDARD.encode(hash.0)
}
