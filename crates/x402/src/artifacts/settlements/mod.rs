//! Settlements that the relying party knows of, from logs, an extract or a list.

mod census;
mod link;
mod rows;

use std::{collections::hash_map::Entry, io::Read, ops::Range, sync::Arc};

use cedulon_books::SignedExtract;
pub use census::{Census, DuplicateCount};
use foldhash::{HashMap, HashMapExt, HashSet};
pub(super) use link::{Link, LinkKind, SettlementIndex, SignedPayment};
use serde::Serialize;

use super::{InputError, Malformed, id::Identifier};
use crate::{
    chain::{Action, Logs, LogsError},
    evm::{Address, KNOWN_TOKENS, Network, Word},
};

/// Each settlement uses about 300 bytes of memory, including indexes.
const MAX_SETTLEMENTS: usize = 2_000_000;

/// Settlements on any networks. Their provenance is not verified.
#[derive(Debug, Default)]
pub struct Settlements(Vec<KnownSettlement>);

/// Settlements that cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum SettlementsError {
    /// The logs contradict each other.
    #[error(transparent)]
    Chain(#[from] LogsError),
    /// The node's response does not identify its chain.
    #[error("the logs do not say which network they are from")]
    NoNetwork,
    /// The network in the file differs from the one that the user specified.
    #[error("the logs are from {0}, not the given network")]
    NetworkMismatch(String),
    /// A list is not a JSON array.
    #[error("not a list of settlements: {0}")]
    List(#[source] InputError),
    /// A row of an extract or a list, counted from 1, is not a settlement.
    #[error("row {0}: {1}")]
    Row(usize, #[source] Malformed),
    /// There are more settlements than the limit.
    #[error(
        "there are more settlements than the limit of {MAX_SETTLEMENTS}; give one period at a time"
    )]
    TooMany,
    /// A period was requested, and some settlements have no timestamp.
    #[error("some settlements have no time, so no period can apply; add their block headers")]
    MissingTimestamps,
    /// Two sources disagree about one settlement.
    #[error("one settlement by {0} is given twice, with different payees or amounts")]
    Conflict(String),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct KnownSettlement {
    pub network: Arc<str>,
    pub asset: Identifier,
    pub payer: Identifier,
    pub payee: Option<Identifier>,
    pub amount: Option<Box<str>>,
    #[serde(flatten)]
    pub key: Option<SettlementKey>,
    pub transaction: Option<Identifier>,
    pub log_index: Option<u64>,
    pub block_number: Option<u64>,
    pub timestamp_ms: Option<u64>,
}

/// The value that distinguishes a settlement from the payer's other settlements.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum SettlementKey {
    Nonce(Word),
    /// Unlike a nonce, a memo can be reused.
    MemoHash(Word),
    Ref(Box<str>),
}

impl Settlements {
    /// Adds the EIP-3009 settlements in `logs`. `network` is needed only if the logs name none and
    /// their token is not one of [`KNOWN_TOKENS`].
    ///
    /// # Errors
    ///
    /// Returns [`SettlementsError`] if the network is unknown or mismatched, the logs conflict, or
    /// there are too many settlements.
    pub fn add_logs(
        &mut self,
        mut logs: Logs,
        network: Option<Network>,
    ) -> Result<(), SettlementsError> {
        let network = network.map(|network| network.to_string());
        let network = network.as_deref();
        if let (Some(logged), Some(given)) = (logs.network(), network)
            && logged != given
        {
            return Err(SettlementsError::NetworkMismatch(logged.into()));
        }
        let explicit_network: Option<Arc<str>> = network.or(logs.network()).map(Arc::from);
        let token_networks =
            KNOWN_TOKENS.map(|token| (token.address, Arc::<str>::from(token.network.to_string())));
        let reservation = self
            .0
            .try_reserve_exact(logs.authorization_count().min(MAX_SETTLEMENTS));
        reservation.or(Err(LogsError::OutOfMemory))?;
        for event in logs.events()? {
            let (nonce, transfer) = match event.action {
                Action::Settled { nonce, to, value } => (nonce, Some((to, value))),
                Action::Unjoined { nonce } => (nonce, None),
                Action::Transferred { .. } | Action::Cancelled { .. } => continue,
            };
            let mut matching_tokens = token_networks
                .iter()
                .filter(|(address, _)| *address == event.asset);
            // A few networks have USDC at the same address.
            let unique_token = matching_tokens
                .next()
                .filter(|_| matching_tokens.next().is_none());
            let network = explicit_network
                .as_ref()
                .or(unique_token.map(|(_, network)| network));
            self.push(KnownSettlement {
                network: network.ok_or(SettlementsError::NoNetwork)?.clone(),
                asset: Identifier::Address(event.asset),
                payer: Identifier::Address(event.from),
                payee: transfer.map(|(to, _)| Identifier::Address(to)),
                amount: transfer.map(|(_, value)| value.to_string().into()),
                key: Some(SettlementKey::Nonce(nonce)),
                transaction: Some(Identifier::Word(event.transaction)),
                log_index: transfer.map(|_| event.log_index),
                block_number: Some(event.block),
                timestamp_ms: event.timestamp_ms,
            })?;
        }
        drop(logs);
        self.merge_duplicates()
    }

    /// Adds the rows of a rail extract. The caller must verify the
    /// [signature](SignedExtract::verifies).
    ///
    /// # Errors
    ///
    /// Returns [`SettlementsError`] if a row is invalid or conflicts with another, or there are too
    /// many settlements.
    pub fn add_extract(&mut self, extract: &SignedExtract) -> Result<(), SettlementsError> {
        for (number, row) in (1..).zip(extract.rows()) {
            let to_malformed = |cause: std::io::Error| Malformed::new(cause.to_string());
            let row = row.map_err(|cause| SettlementsError::Row(number, to_malformed(cause)))?;
            self.add_row(number, serde_json::from_slice(&row), Some(extract.scope()))?;
        }
        self.merge_duplicates()
    }

    /// Adds a JSON array of `{network, asset, payer}` with a `nonce`, `transaction` or `ref`, and
    /// optionally `payee`, `amount`, `memo`, `logIndex`, `blockNumber` and `timestampMs`.
    ///
    /// # Errors
    ///
    /// Returns [`SettlementsError`] if `json` is not an array, a row is invalid or conflicts with
    /// another, or there are too many settlements.
    pub fn add_list(&mut self, json: impl Read + Send) -> Result<(), SettlementsError> {
        self.add_listed_rows(json)?;
        self.merge_duplicates()
    }

    /// Retains the settlements whose timestamp is in `period_ms`.
    ///
    /// # Errors
    ///
    /// Returns [`SettlementsError::MissingTimestamps`] if a settlement has no timestamp.
    pub fn retain_period(&mut self, period_ms: Range<u64>) -> Result<(), SettlementsError> {
        if self
            .0
            .iter()
            .any(|settlement| settlement.timestamp_ms.is_none())
        {
            return Err(SettlementsError::MissingTimestamps);
        }
        self.0.retain(|settlement| {
            settlement
                .timestamp_ms
                .is_some_and(|time| period_ms.contains(&time))
        });
        Ok(())
    }

    /// Returns `true` if any settlement pays `account`.
    pub fn has_payee(&self, account: Address) -> bool {
        let payee = Some(Identifier::Address(account));
        self.0.iter().any(|settlement| settlement.payee == payee)
    }

    fn push(&mut self, settlement: KnownSettlement) -> Result<(), SettlementsError> {
        if self.0.len() >= MAX_SETTLEMENTS {
            return Err(SettlementsError::TooMany);
        }
        self.0.push(settlement);
        Ok(())
    }

    /// Merges duplicate settlements, since each source may have members that another omits.
    fn merge_duplicates(&mut self) -> Result<(), SettlementsError> {
        let mut duplicates = Vec::new();
        let mut first_seen = HashMap::with_capacity(self.0.len());
        for (index, settlement) in self.0.iter().enumerate() {
            let location = match settlement.key {
                Some(SettlementKey::Nonce(_)) => None,
                _ => Some((&settlement.transaction, &settlement.log_index)),
            };
            match first_seen.entry((
                &settlement.network,
                &settlement.asset,
                &settlement.payer,
                &settlement.key,
                location,
            )) {
                Entry::Vacant(entry) => drop(entry.insert(index)),
                Entry::Occupied(first) => duplicates.push((*first.get(), index)),
            }
        }
        drop(first_seen);
        for (first, index) in duplicates.into_iter().rev() {
            let duplicate = self.0.swap_remove(index);
            self.0[first].merge(duplicate)?;
        }
        self.remove_duplicates_without_nonce();
        Ok(())
    }

    /// Removes each row without a nonce whose transaction and payer match a row that has one.
    fn remove_duplicates_without_nonce(&mut self) {
        let location = |settlement: &KnownSettlement| {
            let transaction = settlement.transaction.clone()?;
            Some((
                settlement.network.clone(),
                settlement.payer.clone(),
                transaction,
            ))
        };
        if self.0.iter().all(KnownSettlement::has_nonce) {
            return;
        }
        let with_nonce = self.0.iter().filter(|settlement| settlement.has_nonce());
        let with_nonce: HashSet<_> = with_nonce.filter_map(location).collect();
        self.0.retain(|settlement| {
            settlement.has_nonce()
                || location(settlement).is_none_or(|key| !with_nonce.contains(&key))
        });
    }
}

impl KnownSettlement {
    fn has_nonce(&self) -> bool {
        matches!(self.key, Some(SettlementKey::Nonce(_)))
    }

    fn merge(&mut self, other: Self) -> Result<(), SettlementsError> {
        fn merge_field<T: PartialEq>(field: &mut Option<T>, other: Option<T>) -> bool {
            match (&field, other) {
                (Some(field), Some(other)) => *field == other,
                (_, other) => {
                    *field = field.take().or(other);
                    true
                }
            }
        }
        self.transaction = self.transaction.take().or(other.transaction);
        self.log_index = self.log_index.or(other.log_index);
        self.block_number = self.block_number.or(other.block_number);
        self.timestamp_ms = self.timestamp_ms.or(other.timestamp_ms);
        (merge_field(&mut self.payee, other.payee) && merge_field(&mut self.amount, other.amount))
            .then_some(())
            .ok_or_else(|| SettlementsError::Conflict(self.payer.to_string()))
    }
}
