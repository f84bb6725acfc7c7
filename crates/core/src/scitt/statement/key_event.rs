//! Key events: a succession, which both keys sign, and a revocation.

use serde::Serialize;

use super::{StatementError, require};
use crate::format::{
    PublicKey, cbor,
    cbor::{DecodeMode, Fields, Value},
};

/// A change in a key's status, signed by that key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(tag = "event", rename_all = "lowercase")]
pub enum KeyEvent {
    /// The key names a successor, which countersigns.
    Succession {
        /// The new key.
        successor: PublicKey,
    },
    /// No further statement signed by the key may be registered.
    Revocation,
}

pub(super) const ACCEPTANCE: i64 = 1;

/// Returns the message that a successor signs. Its prefix differs from that of any COSE message.
pub(super) fn encode_acceptance_message(predecessor: &PublicKey, successor: &PublicKey) -> Vec<u8> {
    Value::array([
        "cedulon-key-succession/1".to_owned(),
        predecessor.to_string(),
        successor.to_string(),
    ])
    .encode()
}

impl KeyEvent {
    pub(super) fn parse_succession(
        issuer: &PublicKey,
        subject: &str,
        payload: &[u8],
    ) -> Result<Self, StatementError> {
        let successor = PublicKey::from_did(subject)
            .ok()
            .filter(|key| matches!(key, PublicKey::Ed25519(_)) && key != issuer);
        let successor = successor.ok_or(StatementError::Rule(
            "sub must be the successor: another Ed25519 did:key",
        ))?;
        let payload = cbor::decode(payload, DecodeMode::Deterministic)?;
        let fields = Fields::from_value(&payload, "the payload")?;
        let accepted = successor.is_valid_signature(
            &encode_acceptance_message(issuer, &successor),
            fields.get_bytes(ACCEPTANCE, "the successor's signature")?,
        );
        require(
            accepted && fields.has_only_labels(&[ACCEPTANCE]),
            "the payload must contain the successor's signature and nothing else",
        )?;
        Ok(Self::Succession { successor })
    }

    pub(super) fn parse_revocation(
        issuer: &PublicKey,
        subject: &str,
        payload: &[u8],
    ) -> Result<Self, StatementError> {
        require(
            subject == issuer.to_string() && payload.is_empty(),
            "a revocation has its own key as sub, and an empty payload",
        )?;
        Ok(Self::Revocation)
    }
}
