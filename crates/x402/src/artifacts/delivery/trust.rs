//! The draft's `trusted` level: whether an issuer's key directory is trusted, and lists a receipt's keys.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::Arc,
};

use serde_json::Value;

use super::{DeliveryAlgorithm, DeliveryReceipt, Directory, GovernanceKey};
use crate::artifacts::{schema, schema::Malformed};

const MAX_CLOCK_SKEW_SECONDS: u64 = 300;

/// Governance keys that the relying party obtained over a trusted channel.
#[derive(Debug, Clone)]
pub enum GovernancePin {
    /// Keys that are trusted for any issuer.
    Keys(Vec<GovernanceKey>),
    /// The directory's governance keys, trusted for its issuer only. Also rejects any fork of the
    /// directory, and any chain that ends before its epoch.
    Directory(Box<Directory>),
}

impl GovernancePin {
    /// Parses an array of governance keys, or a key directory.
    ///
    /// # Errors
    ///
    /// Returns [`Malformed`] if a key or the directory is invalid.
    pub fn from_json(json: &Value) -> Result<Self, Malformed> {
        match json.as_array() {
            Some(keys) => keys
                .iter()
                .map(schema::deserialize_object)
                .collect::<Result<_, _>>()
                .map(Self::Keys),
            None => Directory::from_json(json)
                .map(Box::new)
                .map(Self::Directory),
        }
    }
}

/// Why a delivery receipt's keys are not trusted.
#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum TrustError {
    #[error("a key directory is invalid: {0}")]
    InvalidDirectory(Arc<Malformed>),
    #[error("the issuer serves another issuer's directory")]
    IssuerMismatch,
    #[error("there are two versions of epoch {0}")]
    Fork(u64),
    #[error("epoch {0} of the key directory is missing")]
    MissingEpoch(u64),
    #[error("KEY_DIRECTORY_DIGEST_MISMATCH: epoch {0} has a different root")]
    RootMismatch(u64),
    #[error("epoch {0} does not follow the previous epoch: {1}")]
    BrokenChain(u64, Arc<Malformed>),
    #[error("the issuer has rolled back from epoch {from} to {to}")]
    Rollback { from: u64, to: u64 },
    #[error("epoch {0} was not in force at `issuedAt`")]
    NotInForce(u64),
    #[error("`issuedAt` is in the future")]
    IssuedInFuture,
    #[error("key {kid} {reason} in epoch {epoch}")]
    Key {
        kid: String,
        reason: &'static str,
        epoch: u64,
    },
    #[error("the directory's {0} governance key is not a pinned one")]
    NotPinned(DeliveryAlgorithm),
    #[error("the directory is neither pinned nor looked up")]
    NoTrustBasis,
}

/// The key directories that were given or fetched, each verified once.
#[derive(Debug, Default)]
pub(crate) struct KeyDirectories {
    by_origin: BTreeMap<String, IssuerDirectories>,
    pinned_for_all: Option<Vec<GovernanceKey>>,
}

#[derive(Debug, Default)]
struct IssuerDirectories {
    epochs: BTreeMap<u64, Directory>,
    pinned: Vec<GovernanceKey>,
    /// The epoch that the issuer's stable URL served.
    current: Option<u64>,
    /// One invalid document fails every receipt, since that document may revoke a key.
    error: Option<TrustError>,
}

impl KeyDirectories {
    pub(crate) fn add_pin(&mut self, pin: GovernancePin) {
        match pin {
            GovernancePin::Keys(keys) => self.pinned_for_all.get_or_insert_default().extend(keys),
            GovernancePin::Directory(directory) => {
                let origin = directory.epoch().issuer.clone();
                let issuer = self.by_origin.entry(origin).or_default();
                issuer.pinned.extend_from_slice(directory.governance_keys());
                issuer.insert(*directory);
            }
        }
    }

    /// Adds a `document` that was obtained as a key directory of `origin`.
    pub(crate) fn add(
        &mut self,
        origin: &str,
        document: Result<Value, Malformed>,
        is_current: bool,
    ) {
        let issuer = self.by_origin.entry(origin.into()).or_default();
        match document.and_then(|json| Directory::from_json(&json)) {
            Ok(directory) if directory.epoch().issuer == origin => {
                if is_current {
                    issuer.current = Some(directory.epoch().epoch);
                }
                issuer.insert(directory);
            }
            Ok(_) => issuer.error = Some(TrustError::IssuerMismatch),
            Err(cause) => issuer.error = Some(TrustError::InvalidDirectory(cause.into())),
        }
    }

    /// Returns the epoch that `receipt` references.
    pub(crate) fn find_referenced_epoch(&self, receipt: &DeliveryReceipt) -> Option<&Directory> {
        let payload = receipt.payload();
        let issuer = self.by_origin.get(&payload.issuer)?;
        issuer.epochs.get(&payload.key_directory_epoch)
    }

    /// Returns the basis for trusting the keys of `receipt`, or `None` if its issuer has no known
    /// directory.
    pub(crate) fn check_trust(
        &self,
        receipt: &DeliveryReceipt,
        path: DeliveryAlgorithm,
        now: u64,
    ) -> Option<Result<String, TrustError>> {
        let issuer = self.by_origin.get(&receipt.payload().issuer)?;
        let mut pinned = issuer
            .pinned
            .iter()
            .chain(self.pinned_for_all.iter().flatten());
        let has_pins = self.pinned_for_all.is_some() || !issuer.pinned.is_empty();
        Some(
            issuer
                .check_trust(receipt, path, now)
                .and_then(|(referenced, latest)| {
                    let is_pinned = pinned
                        .any(|key| key.alg == path && referenced.governance_keys().contains(key));
                    let basis = match issuer.current {
                        _ if is_pinned => "pinned",
                        _ if has_pins => return Err(TrustError::NotPinned(path)),
                        Some(_) => "tls, which is trust on first use",
                        None => return Err(TrustError::NoTrustBasis),
                    };
                    Ok(format!(
                        "basis: {basis}; revocations are known up to epoch {latest}"
                    ))
                }),
        )
    }
}

impl IssuerDirectories {
    fn insert(&mut self, directory: Directory) {
        match self.epochs.entry(directory.epoch().epoch) {
            Entry::Vacant(entry) => drop(entry.insert(directory)),
            Entry::Occupied(existing) if existing.get().root() == directory.root() => {}
            Entry::Occupied(existing) => {
                self.error = Some(TrustError::Fork(*existing.key()));
            }
        }
    }

    /// Returns the epoch that `receipt` references, and the number of the latest epoch.
    fn check_trust(
        &self,
        receipt: &DeliveryReceipt,
        path: DeliveryAlgorithm,
        now: u64,
    ) -> Result<(&Directory, u64), TrustError> {
        if let Some(error) = &self.error {
            return Err(error.clone());
        }
        let payload = receipt.payload();
        let (number, issued_at) = (payload.key_directory_epoch, payload.issued_at);
        let referenced = self
            .epochs
            .get(&number)
            .ok_or(TrustError::MissingEpoch(number))?;
        if referenced.root() != payload.key_directory_digest {
            return Err(TrustError::RootMismatch(number));
        }

        let mut latest = referenced;
        for (&epoch, directory) in &self.epochs {
            match self.epochs.get(&(epoch - 1)) {
                Some(previous) => directory
                    .check_successor_of(previous)
                    .map_err(|cause| TrustError::BrokenChain(epoch, cause.into()))?,
                None if epoch > number => return Err(TrustError::MissingEpoch(epoch - 1)),
                None => {}
            }
            latest = directory;
        }
        let latest_epoch = latest.epoch().epoch;
        if let Some(current) = self.current.filter(|&current| current < latest_epoch) {
            return Err(TrustError::Rollback {
                from: latest_epoch,
                to: current,
            });
        }

        let replaced_at = self
            .epochs
            .get(&(number + 1))
            .map(|next| next.epoch().published_at);
        if referenced.epoch().published_at > issued_at + MAX_CLOCK_SKEW_SECONDS
            || replaced_at
                .is_some_and(|replaced_at| issued_at > replaced_at + MAX_CLOCK_SKEW_SECONDS)
        {
            return Err(TrustError::NotInForce(number));
        }
        if issued_at > now + MAX_CLOCK_SKEW_SECONDS {
            return Err(TrustError::IssuedInFuture);
        }
        for entry in receipt
            .signatures()
            .iter()
            .filter(|entry| path.covers(entry.alg))
        {
            for directory in [referenced, latest] {
                let key = directory.find_key(&entry.kid);
                if let Some(reason) =
                    key.map_or(Some("is not listed"), |key| key.rejection_reason(issued_at))
                {
                    let epoch = directory.epoch().epoch;
                    return Err(TrustError::Key {
                        kid: entry.kid.clone(),
                        reason,
                        epoch,
                    });
                }
            }
        }
        Ok((referenced, latest_epoch))
    }
}

impl DeliveryAlgorithm {
    /// Returns `true` if the verification path `self` checks signatures of algorithm `signature`.
    /// The session path (Ed25519) checks only Ed25519, and the archival path checks all.
    pub(crate) fn covers(self, signature: Self) -> bool {
        self != Self::Ed25519 || signature == Self::Ed25519
    }
}
