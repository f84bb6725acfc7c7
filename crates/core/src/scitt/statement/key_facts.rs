//! The permanent effects of key events, and the statements that they forbid.

use serde::{Deserialize, Serialize};

use super::{KeyEvent, Kind, Statement};
use crate::format::PublicKey;

/// A permanent property of a key, established by a logged key event.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum KeyFact {
    /// The key is revoked.
    Revoked(PublicKey),
    /// The key has a successor.
    HasSuccessor(PublicKey),
    /// The key has a predecessor.
    HasPredecessor(PublicKey),
}

impl KeyFact {
    /// Returns the key that the fact applies to.
    pub fn key(self) -> PublicKey {
        match self {
            Self::Revoked(key) | Self::HasSuccessor(key) | Self::HasPredecessor(key) => key,
        }
    }
}

impl Statement {
    /// Returns the successor key, if this is a succession.
    pub fn successor(&self) -> Option<PublicKey> {
        match self.kind() {
            Kind::KeyEvent(KeyEvent::Succession { successor }) => Some(*successor),
            _ => None,
        }
    }

    /// Returns whether this is a key event that names `key`.
    #[doc(hidden)]
    pub fn is_key_event_of(&self, key: &PublicKey) -> bool {
        self.key_facts().iter().any(|fact| fact.key() == *key)
    }

    /// Returns the facts that logging this statement establishes.
    #[doc(hidden)]
    pub fn key_facts(&self) -> Vec<KeyFact> {
        match *self.kind() {
            Kind::KeyEvent(KeyEvent::Revocation) => vec![KeyFact::Revoked(*self.issuer())],
            Kind::KeyEvent(KeyEvent::Succession { successor }) => vec![
                KeyFact::HasSuccessor(*self.issuer()),
                KeyFact::HasPredecessor(successor),
            ],
            _ => Vec::new(),
        }
    }

    /// Returns each fact that would forbid logging this statement, with the reason. These rules
    /// prevent branches and cycles in a succession chain.
    #[doc(hidden)]
    pub fn conflicting_facts(&self) -> impl Iterator<Item = (KeyFact, &'static str)> {
        let issuer = *self.issuer();
        let succession_conflicts = self.successor().into_iter().flat_map(move |successor| {
            [
                (
                    KeyFact::HasSuccessor(issuer),
                    "this key already has a successor",
                ),
                (
                    KeyFact::HasPredecessor(successor),
                    "the new key already succeeds another",
                ),
                (
                    KeyFact::HasSuccessor(successor),
                    "the new key already has a successor",
                ),
                (KeyFact::Revoked(successor), "the new key is revoked"),
            ]
        });
        std::iter::once((KeyFact::Revoked(issuer), "this key is revoked"))
            .chain(succession_conflicts)
    }
}
