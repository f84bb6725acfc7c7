use std::collections::HashSet;

use cedulon_core::format::{Hash, SignError, random_bytes};
use subtle::ConstantTimeEq;

use super::denial::{Denial, Reason};

/// The role of a gate's client. Each role has its own token and endpoints.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GateRole {
    /// Spends over the gate's rails.
    Agent,
    /// Takes Decision Tokens and reports outcomes, for rails outside the gate.
    Adapter,
    /// Manages agents and approvals, closes epochs and exports.
    Operator,
    /// Reads exports and the policies, and changes nothing.
    Auditor,
}

impl GateRole {
    /// Every role.
    pub const ALL: [Self; 4] = [Self::Agent, Self::Adapter, Self::Operator, Self::Auditor];

    /// Returns the role's name, which is also the stem of its `.token` file.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Agent => "agent",
            Self::Adapter => "adapter",
            Self::Operator => "operator",
            Self::Auditor => "auditor",
        }
    }
}

/// The hashes of the bearer tokens in a gate directory. Those of added agents are in the books.
#[derive(Clone)]
pub struct Credentials([Hash; 4]);

impl Credentials {
    const MIN_TOKEN_BYTES: usize = 32;

    /// Hashes `tokens`, which are in the order of [`GateRole::ALL`]. Returns `None` if two are
    /// equal, or one is shorter than 32 bytes.
    pub fn new(tokens: [&str; 4]) -> Option<Self> {
        let are_distinct = HashSet::from(tokens).len() == tokens.len();
        let are_long_enough = tokens
            .iter()
            .all(|token| token.len() >= Self::MIN_TOKEN_BYTES);
        (are_distinct && are_long_enough)
            .then(|| Self(tokens.map(|token| Hash::of(token.as_bytes()))))
    }

    /// Returns the role whose token has `token_hash`.
    pub(super) fn find_role(&self, token_hash: &Hash) -> Option<GateRole> {
        let mut roles = GateRole::ALL.into_iter().zip(&self.0);
        roles
            .find(|(_, hash)| hash.0.ct_eq(&token_hash.0).into())
            .map(|(role, _)| role)
    }
}

/// Returns 256 random bits in hex, for a token or a salt.
pub(super) fn generate_random_hex() -> Result<String, SignError> {
    random_bytes::<32>().map(const_hex::encode)
}

/// Returns a new token for an added agent, and its hash.
pub(super) fn generate_token() -> Result<(String, Hash), Denial> {
    let token = generate_random_hex().map_err(|error| Reason::EngineFault.with_detail(error))?;
    let hash = Hash::of(token.as_bytes());
    Ok((token, hash))
}
