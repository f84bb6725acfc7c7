//! The registration policy: permitted issuers, content types and rate limits.

use std::{collections::BTreeMap, num::NonZeroU32};

use serde::{Deserialize, Serialize};

use super::{
    Kind, MAX_STATEMENT_BYTES, Statement, StatementError, content_type,
    statement::{Issuer, MAX_ALLOWED_BYTES},
};
use crate::format::{
    AnyKey, DidX509, Signer, TomlError, cbor,
    cbor::{DecodeMode, Value},
};

/// A registration policy. The default admits statements without free text, from any key.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Policy {
    /// The settings for keys that are not enrolled.
    pub open: OpenRegistrationPolicy,
    /// The enrolled keys and names.
    pub enrolled: BTreeMap<Issuer, Enrolment>,
    /// The maximum statement size, if it differs from [`MAX_STATEMENT_BYTES`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_statement_bytes: Option<usize>,
}

/// The registration settings for keys that are not enrolled.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct OpenRegistrationPolicy {
    /// Whether unenrolled keys may register statements.
    pub admit: bool,
    /// The limit on new entries per second, shared by all unenrolled keys. This setting is not
    /// logged.
    pub rate: Option<NonZeroU32>,
}

/// The registration settings for one issuer and its logged successors. A key may always register
/// statements without free text.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Enrolment {
    /// Additional permitted content types. `hash-envelope` denotes hash envelopes with free text. A
    /// named issuer is limited to these types, or unrestricted if the list is empty.
    pub content_types: Vec<String>,
    /// The keys of a named issuer that is not a `did:x509`. The witness does not resolve names.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub keys: Vec<AnyKey>,
    /// The limit on new entries per second. This setting is not logged.
    pub rate: Option<NonZeroU32>,
}

/// An error from parsing a policy.
#[derive(Debug, thiserror::Error)]
pub enum PolicyError {
    /// The policy file is invalid.
    #[error(transparent)]
    File(#[from] TomlError),
    /// The logged policy has a newer version.
    #[error("the logged policy cannot be read: its version is {0}; upgrade")]
    UnsupportedVersion(u32),
    /// The logged policy is malformed.
    #[error("the logged policy cannot be read: {0}")]
    Logged(#[from] serde_json::Error),
}

/// The payload of a policy entry.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct PolicyPayload<P> {
    version: u32,
    /// Makes the entry unique when a previous policy is restored.
    index: u64,
    policy: P,
}

/// The newest version of a policy entry. A monitor stops at an unknown version, so a witness raises
/// the version just before the first entry that an older monitor would report as misbehaviour.
pub const POLICY_VERSION: u32 = 3;

/// The first version that permits [prehashed](Statement::is_prehashed) entries.
const PREHASH_VERSION: u32 = 3;

/// The version of a policy entry, ignoring all other members.
#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

impl Default for OpenRegistrationPolicy {
    fn default() -> Self {
        Self {
            admit: true,
            rate: None,
        }
    }
}

impl Policy {
    /// Parses a policy file.
    ///
    /// # Errors
    ///
    /// Fails if `text` is empty or invalid TOML, or has an unknown key or an invalid setting.
    pub fn from_toml(text: &str) -> Result<Self, PolicyError> {
        // A file that is truncated during a save must not enable open registration.
        if text.trim().is_empty() {
            return Err(PolicyError::File(TomlError {
                line: 1,
                cause: "the file is empty; for the default policy, write [open]".into(),
            }));
        }
        let policy: Self = toml::from_str(text).map_err(TomlError::mapper_for(text))?;
        let Some((name, cause)) = policy.find_invalid_setting() else {
            return Ok(policy);
        };
        let line = text.lines().position(|line| line.contains(&name));
        let line = line.unwrap_or(0) + 1;
        Err(PolicyError::File(TomlError { line, cause }))
    }

    /// Returns the name of the first invalid setting, with an error message.
    fn find_invalid_setting(&self) -> Option<(String, String)> {
        if !(1024..=MAX_ALLOWED_BYTES).contains(&self.statement_limit()) {
            let cause = format!("max_statement_bytes is from 1024 to {MAX_ALLOWED_BYTES}");
            return Some(("max_statement_bytes".into(), cause));
        }
        self.enrolled.iter().find_map(|(issuer, enrolment)| {
            let needs_keys = issuer.key().is_none() && !issuer.is_x509();
            let cause = match issuer.to_string().parse::<DidX509>() {
                Err(error) if issuer.is_x509() => error.to_string(),
                _ if needs_keys != enrolment.keys.is_empty() => return None,
                _ if needs_keys => "this issuer is not a did:key, public key or did:x509, so it needs keys = [\"KEY\"]".into(),
                _ => "a did:key or a did:x509 identifies its own key, so it takes no `keys`".into(),
            };
            Some((issuer.to_string(), cause))
        })
    }

    /// Returns the maximum statement size in bytes.
    pub fn statement_limit(&self) -> usize {
        self.max_statement_bytes.unwrap_or(MAX_STATEMENT_BYTES)
    }

    /// Verifies the signature of `statement` if its issuer is an enrolled name. Other names are
    /// skipped, since [`Self::check_statement`] rejects them.
    pub fn authenticate(&self, statement: &mut Statement) -> Result<(), StatementError> {
        let enrolment = statement
            .iss()
            .key()
            .is_none()
            .then(|| self.enrolled.get(statement.iss()));
        (enrolment.flatten()).map_or(Ok(()), |enrolment| statement.authenticate(&enrolment.keys))
    }

    /// Returns the part of the policy that is logged. Rate limits do not affect an entry's
    /// validity.
    pub fn without_rates(&self) -> Self {
        let mut policy = self.clone();
        policy.open.rate = None;
        for enrolment in policy.enrolled.values_mut() {
            enrolment.rate = None;
        }
        policy
    }

    /// Returns the subset of the policy that version 1 can represent.
    fn to_version_1(&self) -> Self {
        let mut older = Self {
            max_statement_bytes: None,
            ..self.clone()
        };
        older.enrolled.retain(|issuer, _| issuer.key().is_some());
        older
    }

    /// Signs the entries that activate this policy at `index`, after a policy of `version`.
    ///
    /// An older monitor parses a policy before its version. So the first entry of version 2
    /// contains only what that monitor can parse, and the monitor then reports that it needs an
    /// upgrade.
    pub fn to_entries(
        &self,
        version: u32,
        index: u64,
        origin: &str,
        witness: &dyn Signer,
    ) -> Result<Vec<Statement>, StatementError> {
        let older = self.to_version_1();
        if version > 1 || older == *self {
            return self.sign_entries(version, version, index, origin, witness);
        }
        let entries = (index..)
            .zip([&older, self])
            .map(|(index, policy)| policy.to_statement_with_version(2, index, origin, witness))
            .collect::<Result<Vec<_>, _>>()?;
        match entries.iter().any(Statement::is_prehashed) {
            true => self.sign_after_placeholder(index, origin, witness),
            false => Ok(entries),
        }
    }

    /// Signs the entries that activate this policy with `version` at `index`, after a policy of
    /// `previous_version`.
    pub fn sign_entries(
        &self,
        previous_version: u32,
        version: u32,
        index: u64,
        origin: &str,
        witness: &dyn Signer,
    ) -> Result<Vec<Statement>, StatementError> {
        let entry = self.to_statement_with_version(version, index, origin, witness)?;
        match entry.min_policy_version() > previous_version {
            true => self.sign_after_placeholder(index, origin, witness),
            false => Ok(vec![entry]),
        }
    }

    /// Signs a short policy that raises the version to [`PREHASH_VERSION`], and then this one. An
    /// older monitor cannot verify a prehashed entry, so it must stop at a directly signed one first.
    fn sign_after_placeholder(
        &self,
        index: u64,
        origin: &str,
        witness: &dyn Signer,
    ) -> Result<Vec<Statement>, StatementError> {
        // The placeholder admits no issuer, and differs from any policy that an operator would
        // write.
        let mut placeholder = Self::default();
        placeholder.open.admit = false;
        (placeholder.enrolled).insert(witness.public_key().into(), Enrolment::default());
        (index..)
            .zip([&placeholder, self])
            .map(|(index, policy)| {
                policy.to_statement_with_version(PREHASH_VERSION, index, origin, witness)
            })
            .collect()
    }

    /// Parses the policy in a policy entry.
    ///
    /// # Errors
    ///
    /// Fails if the payload is malformed or has an unsupported version.
    pub fn from_statement(statement: &Statement) -> Result<Self, PolicyError> {
        Self::parse_version(statement)?;
        Ok(serde_json::from_slice::<PolicyPayload<Self>>(statement.payload())?.policy)
    }

    /// Returns the version of a policy entry, which determines the entry formats that may follow.
    ///
    /// # Errors
    ///
    /// Fails if the payload is malformed or has an unsupported version.
    pub fn parse_version(statement: &Statement) -> Result<u32, PolicyError> {
        match serde_json::from_slice::<Versioned>(statement.payload())?.version {
            version @ 1..=POLICY_VERSION => Ok(version),
            version => Err(PolicyError::UnsupportedVersion(version)),
        }
    }

    /// Returns the entry that activates this policy at `index`, with `origin` as its `sub`.
    ///
    /// # Errors
    ///
    /// Fails if signing fails.
    pub fn to_statement(
        &self,
        index: u64,
        origin: &str,
        witness: &dyn Signer,
    ) -> Result<Statement, StatementError> {
        let version = if self.to_version_1() == *self { 1 } else { 2 };
        self.to_statement_with_version(version, index, origin, witness)
    }

    /// Returns the entry of [`Self::to_statement`], with an explicit `version`.
    ///
    /// # Errors
    ///
    /// Fails if signing fails.
    pub fn to_statement_with_version(
        &self,
        version: u32,
        index: u64,
        origin: &str,
        witness: &dyn Signer,
    ) -> Result<Statement, StatementError> {
        let payload = serde_json::to_vec(&PolicyPayload {
            version,
            index,
            policy: self,
        })
        .map_err(|_| StatementError::Rule("the policy is not JSON"))?;
        Statement::sign(content_type::POLICY, origin, payload, witness)
    }

    /// Checks that the policy admits `statement`. Inherited enrolments are ignored, since
    /// successions are only in the log.
    ///
    /// # Errors
    ///
    /// Returns the reason for the rejection.
    pub fn check_statement(&self, statement: &Statement) -> Result<(), &'static str> {
        self.check_statement_as(statement, statement.iss())
    }

    /// Runs [`Self::check_statement`] with the enrolment of `enrolled_name`.
    pub(crate) fn check_statement_as(
        &self,
        statement: &Statement,
        enrolled_name: &Issuer,
    ) -> Result<(), &'static str> {
        let enrolment = self.enrolled.get(enrolled_name);
        // An evidence entry contains two checkpoints, so a policy cannot raise their size limit.
        let limit = statement
            .epoch_claim()
            .map_or(usize::MAX, |_| MAX_STATEMENT_BYTES);
        if statement.bytes().len() > self.statement_limit().min(limit) {
            return Err("the statement is larger than the policy allows");
        } else if statement.iss().key().is_none() {
            let message =
                "an issuer that is not a did:key must be enrolled in this witness's policy";
            return enrolment.ok_or(message)?.check_named_statement(statement);
        }
        let content_type = match statement.kind() {
            Kind::Policy | Kind::Evidence | Kind::History => {
                return Err("only the witness writes this content type");
            }
            _ if enrolment.is_none() && !self.open.admit => {
                return Err("this witness takes statements from enrolled keys only");
            }
            _ if !statement.has_free_text() => return Ok(()),
            Kind::Other(content_type) => content_type,
            Kind::HashEnvelope(_) => "hash-envelope",
            _ => content_type::WHOLE_CHECKPOINT,
        };
        let is_listed = enrolment.is_some_and(|enrolment| {
            enrolment
                .content_types
                .iter()
                .any(|listed| listed == content_type)
        });
        is_listed.then_some(()).ok_or(match statement.kind() {
            Kind::HashEnvelope(_) => {
                "a hash envelope needs its digest in hex as sub, a bare media type in 259, a kid of at most 64 bytes and no other header or claim, unless its key is enrolled for hash-envelope"
            }
            _ => "the log is public, so this key may register only anchors and hash envelopes; the policy does not enrol it for this content type",
        })
    }
}

impl Enrolment {
    fn check_named_statement(&self, statement: &Statement) -> Result<(), &'static str> {
        // The policy may have changed since the signature was checked.
        let key = statement.authenticated_key();
        if !key.is_some_and(|key| statement.iss().is_x509() || self.keys.contains(key)) {
            return Err("the statement is not authenticated by a key of its issuer");
        }
        let content_type = match statement.kind() {
            Kind::Other(content_type) => content_type,
            _ => "hash-envelope",
        };
        let is_listed = self
            .content_types
            .iter()
            .any(|listed| listed == content_type);
        (is_listed || self.content_types.is_empty())
            .then_some(())
            .ok_or("the policy does not enrol this issuer for this content type")
    }
}

impl Statement {
    /// Returns the minimum active policy version under which a log may contain this statement.
    pub fn min_policy_version(&self) -> u32 {
        let version_of =
            |member: &Value<'_>| Some(Self::parse(member.as_bytes()?).ok()?.min_policy_version());
        match self.kind() {
            _ if self.is_prehashed() => PREHASH_VERSION,
            Kind::Evidence => match cbor::decode(self.payload(), DecodeMode::Deterministic) {
                Ok(Value::Map(members)) => members
                    .iter()
                    .filter_map(|(_, member)| version_of(member))
                    .max()
                    .unwrap_or(1),
                _ => 1,
            },
            Kind::Policy => 1,
            _ if self.receipts_root().is_some()
                || self.iss().key().is_none()
                || self.bytes().len() > MAX_STATEMENT_BYTES =>
            {
                2
            }
            _ => 1,
        }
    }
}
