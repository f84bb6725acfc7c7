//! A tree head as a signed note (c2sp.org/tlog-checkpoint and c2sp.org/tlog-cosignature).

use std::{fmt, str::FromStr};

use ml_dsa::{MlDsa44, VerifyingKey};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{
    KeyRole, NoteError, NoteKey,
    note::{KeyMaterial, SignatureLine, decode_hash, encode_hash, parse_decimal, verify_ecdsa},
};
use crate::format::{Hash, PublicKey, SignError, Signer};

/// A log's origin, size and root, with signatures. Parsing does not verify the signatures.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SignedHead {
    /// The signed text, including any extension lines.
    text: String,
    size: u64,
    root: Hash,
    signatures: Vec<SignatureLine>,
}

impl SignedHead {
    /// Returns the tree head of the log `origin`, signed by `log`.
    ///
    /// # Errors
    ///
    /// Fails if signing fails.
    pub fn sign(origin: &str, size: u64, root: Hash, log: &dyn Signer) -> Result<Self, SignError> {
        let text = format_head_text(origin, size, root);
        let key = NoteKey::new(origin, KeyRole::Log, log.public_key());
        let signature = log.sign_verified(text.as_bytes())?;
        Ok(Self {
            text,
            size,
            root,
            signatures: vec![SignatureLine::new(&key, signature.into())],
        })
    }

    /// Returns the log's origin.
    pub fn origin(&self) -> &str {
        self.text.split('\n').next().unwrap_or_default()
    }

    /// Returns the number of entries.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Returns the root hash.
    pub fn root(&self) -> Hash {
        self.root
    }

    /// Returns whether the log key `key` signed the head under its origin.
    pub fn is_signed_by(&self, key: &PublicKey) -> bool {
        let key = NoteKey::new(self.origin(), KeyRole::Log, *key);
        matches!(self.verify_signature_time(&key), Ok(Some(_)))
    }

    /// Returns the latest POSIX time in seconds at which `key` signed the head, 0 for a signature
    /// without a timestamp, or `None` if `key` did not sign.
    ///
    /// # Errors
    ///
    /// Fails if a signature line for `key` does not verify.
    pub fn verify_signature_time(&self, key: &NoteKey) -> Result<Option<u64>, NoteError> {
        let mut latest = None;
        for line in self.signatures.iter().filter(|line| line.matches_key(key)) {
            let time = self.verify(key, &line.signature);
            let time = time.ok_or(NoteError("a known key's signature does not verify"))?;
            latest = latest.max(Some(time));
        }
        Ok(latest)
    }

    /// Returns the signature line of the cosigner `name` for the POSIX `time` in seconds.
    ///
    /// # Errors
    ///
    /// Fails if signing fails.
    pub fn cosign(
        &self,
        name: &str,
        time: u64,
        cosigner: &dyn Signer,
    ) -> Result<String, SignError> {
        let key = NoteKey::new(name, KeyRole::Cosigner, cosigner.public_key());
        let signature = cosigner.sign_verified(self.cosigned_message(time).as_bytes())?;
        let timestamped = [&time.to_be_bytes()[..], &signature].concat();
        Ok(SignatureLine::new(&key, timestamped).to_string())
    }

    /// Adds the valid signature by `key` from `lines`, replacing any existing signature by `key`.
    pub fn add_signature(&mut self, key: &NoteKey, lines: &str) -> Result<(), NoteError> {
        let line = SignatureLine::parse_all(lines)?
            .into_iter()
            .find(|line| line.matches_key(key) && self.verify(key, &line.signature).is_some())
            .ok_or(NoteError("no signature verifies under the listed key"))?;
        self.signatures.retain(|line| !line.matches_key(key));
        self.signatures.push(line);
        Ok(())
    }

    /// Retains only the first signature of each of `keys`.
    pub fn retain_signatures(&mut self, keys: &[NoteKey]) {
        let find_first_signature = |key| self.signatures.iter().find(|line| line.matches_key(key));
        self.signatures = keys
            .iter()
            .filter_map(find_first_signature)
            .cloned()
            .collect();
    }

    /// Returns the timestamp in `signature`, or `None` if the signature is invalid.
    fn verify(&self, key: &NoteKey, signature: &[u8]) -> Option<u64> {
        let split_timestamp = || {
            let (time, signature) = signature.split_first_chunk()?;
            Some((u64::try_from(i64::from_be_bytes(*time)).ok()?, signature))
        };
        let text = self.text.as_bytes();
        match &key.material {
            KeyMaterial::Ed25519(KeyRole::Log, key) => {
                key.is_valid_signature(text, signature).then_some(0)
            }
            KeyMaterial::Ecdsa(spki) => verify_ecdsa(spki, text, signature).then_some(0),
            KeyMaterial::Ed25519(KeyRole::Cosigner, key) => {
                let (time, signature) = split_timestamp()?;
                (key.is_valid_signature(self.cosigned_message(time).as_bytes(), signature))
                    .then_some(time)
            }
            KeyMaterial::MlDsa44(encoded) => {
                let (time, signature) = split_timestamp()?;
                let message = self.subtree_message(key.name(), time)?;
                VerifyingKey::<MlDsa44>::decode(encoded[..].try_into().ok()?)
                    .verify_with_context(&message, &[], &signature.try_into().ok()?)
                    .then_some(time)
            }
        }
    }

    /// Returns the message that the cosigner `name` signs with ML-DSA-44, for the subtree that
    /// spans the complete tree.
    pub(super) fn subtree_message(&self, name: &str, time: u64) -> Option<Vec<u8>> {
        let origin = self.origin();
        let parts: [&[u8]; 9] = [
            b"subtree/v1\n\0",
            &[u8::try_from(name.len()).ok()?],
            name.as_bytes(),
            &time.to_be_bytes(),
            &[u8::try_from(origin.len()).ok()?],
            origin.as_bytes(),
            &0u64.to_be_bytes(),
            &self.size.to_be_bytes(),
            &self.root.0,
        ];
        Some(parts.concat())
    }

    fn cosigned_message(&self, time: u64) -> String {
        format!("cosignature/v1\ntime {time}\n{}", self.text)
    }
}

/// Returns the three lines that a log signs.
pub fn format_head_text(origin: &str, size: u64, root: Hash) -> String {
    format!("{origin}\n{size}\n{}\n", encode_hash(&root))
}

/// Parses the size and root from the first three of `lines`.
pub fn parse_head_text<'a>(mut lines: impl Iterator<Item = &'a str>) -> Option<(u64, Hash)> {
    lines.next().filter(|origin| !origin.is_empty())?;
    Some((parse_decimal(lines.next()?)?, decode_hash(lines.next()?)?))
}

impl FromStr for SignedHead {
    type Err = NoteError;

    fn from_str(note: &str) -> Result<Self, NoteError> {
        if note.contains(|character| character < ' ' && character != '\n') {
            return Err(NoteError(
                "a signed note has no control character but LF; were its line ends changed?",
            ));
        }
        let malformed =
            NoteError("a tree head is an origin, a size and a root, and then signatures");
        let (text, signatures) = note.split_once("\n\n").ok_or(malformed)?;
        let (size, root) = parse_head_text(text.split('\n')).ok_or(malformed)?;
        Ok(Self {
            text: format!("{text}\n"),
            size,
            root,
            signatures: SignatureLine::parse_all(signatures)?,
        })
    }
}

impl fmt::Display for SignedHead {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.text)?;
        self.signatures.iter().try_for_each(|line| line.fmt(f))
    }
}

impl Serialize for SignedHead {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for SignedHead {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let note = String::deserialize(deserializer)?;
        note.parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::SecretKey;

    fn create_cosigned_head() -> (SignedHead, PublicKey, NoteKey) {
        let (log, cosigner) = (SecretKey::from_seed([1; 32]), SecretKey::from_seed([2; 32]));
        let key = NoteKey::new("other.example", KeyRole::Cosigner, cosigner.public_key());
        let mut head = SignedHead::sign("log.example", 10, Hash::of(b"root"), &log).unwrap();
        for time in [6, 7] {
            let line = head.cosign(key.name(), time, &cosigner).unwrap();
            head.add_signature(&key, &line).unwrap();
        }
        (head, log.public_key(), key)
    }

    #[test]
    fn cosigned_head_round_trips_through_text() {
        let (head, log, key) = create_cosigned_head();
        assert_eq!(head.to_string().lines().count(), 6);
        assert_eq!(head.to_string().parse(), Ok(head.clone()));
        assert_eq!(key.to_string().parse(), Ok(key.clone()));
        assert!(head.is_signed_by(&log) && !head.is_signed_by(key.key().unwrap()));
        assert_eq!(head.verify_signature_time(&key), Ok(Some(7)));
    }

    #[test]
    fn changing_or_deleting_any_byte_invalidates_a_signature() {
        let (head, log, key) = create_cosigned_head();
        let note = head.to_string().into_bytes();
        for offset in 0..note.len() {
            let (mut changed, mut shorter) = (note.clone(), note.clone());
            changed[offset] ^= 1;
            shorter.remove(offset);
            for edited in [changed, shorter] {
                let is_valid = |head: SignedHead| {
                    head.is_signed_by(&log)
                        && matches!(head.verify_signature_time(&key), Ok(Some(_)))
                };
                assert!(!String::from_utf8_lossy(&edited).parse().is_ok_and(is_valid));
            }
        }
    }

    #[test]
    fn non_canonical_heads_are_rejected() {
        let note = create_cosigned_head().0.to_string();
        for (from, to) in [("\n10\n", "\n010\n"), ("\n10\n", "\n+10\n"), ("\n", "\r\n")] {
            assert!(note.replace(from, to).parse::<SignedHead>().is_err());
        }
    }

    #[test]
    fn head_has_at_most_100_signatures() {
        let note = create_cosigned_head().0.to_string();
        let line = format!("{}\n", note.lines().last().unwrap());
        let parse_with_extra = |count| (note.clone() + &line.repeat(count)).parse::<SignedHead>();
        assert!(parse_with_extra(98).is_ok() && parse_with_extra(99).is_err());
    }
}
