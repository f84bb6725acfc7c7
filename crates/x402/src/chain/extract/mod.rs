//! Builds and signs the rail extract of one wallet, from a node or from saved logs.

mod download;
mod error;
pub(super) mod recent;
mod resume;

use std::{
    cell::RefCell,
    collections::BTreeMap,
    fs::{self, File},
    ops::Range,
    path::{Path, PathBuf},
};

use cedulon_books::{ExtractScope, SignedExtract};
use cedulon_core::format::Signer;
use cedulon_storage::disk;
pub use error::ChainExtractError;
use serde::{Serialize, Serializer, ser};

use super::{Action, Event, Logs, rpc::Block};
use crate::evm::{Address, KnownToken, Network, U256, Word, parse_address, serialize_checksummed};

/// A receipt has its block's time, or a later time if the gate observed the block after signing a
/// later receipt.
const CLOCK_TOLERANCE_MS: u64 = 30_000;

/// The scope of a requested extract.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ExtractRequest {
    /// The chain, which is the extract's `railId`. By default, the one that the source names.
    pub network: Option<Network>,
    /// The tokens: addresses, or `USDC`.
    pub assets: Vec<String>,
    /// The payer.
    pub account: Address,
    /// The window, by the time of each payment's block.
    pub window_ms: Range<u64>,
}

/// An [`ExtractRequest`] whose network and tokens are resolved.
#[derive(Debug)]
struct ExtractQuery {
    network: Network,
    /// Each token, with the currency of its rows.
    assets: BTreeMap<Address, String>,
    account: Address,
    window_ms: Range<u64>,
}

/// The payments of one account on a chain, ready to be signed.
#[derive(Debug)]
pub struct ChainExtract {
    query: ExtractQuery,
    logs: Logs,
    source: Source,
    counts: RowCounts,
    /// By currency, for tokens that are not known by name.
    decimals: BTreeMap<String, u8>,
    resume_file: Option<PathBuf>,
}

/// The number of rows of each kind in a [`ChainExtract`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RowCounts {
    /// Rows that settle an EIP-3009 authorization.
    pub authorized: u64,
    /// Rows that are plain transfers, which no gate makes.
    pub plain_transfers: u64,
    /// Zero-value plain transfers, which are not rows: anyone can create one from any account.
    pub empty_transfers: u64,
}

/// The origin of the logs, which is included in the signed body.
#[derive(Debug, Serialize)]
#[serde(
    tag = "kind",
    rename_all = "kebab-case",
    rename_all_fields = "camelCase"
)]
enum Source {
    SavedLogs,
    Node {
        from_block: u64,
        until_block: u64,
        finalized: Block,
        balances: Vec<Balance>,
    },
}

#[derive(Debug, Serialize)]
struct Balance {
    #[serde(serialize_with = "serialize_checksummed")]
    asset: Address,
    opening: String,
    closing: String,
}

#[derive(Serialize)]
struct Body<'a> {
    #[serde(flatten)]
    scope: ExtractScope,
    assets: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    decimals: &'a BTreeMap<String, u8>,
    source: &'a Source,
    settlements: Rows<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row<'a> {
    r#ref: String,
    amount: String,
    currency: Option<&'a String>,
    timestamp_ms: Option<u64>,
    #[serde(serialize_with = "serialize_checksummed")]
    beneficiary: Address,
    block_number: u64,
    /// Omitted for a plain transfer, whose `ref` contains the transaction and the log index.
    #[serde(skip_serializing_if = "Option::is_none")]
    transaction: Option<Word>,
    #[serde(skip_serializing_if = "Option::is_none")]
    log_index: Option<u64>,
}

/// Builds each row during serialization. Owns the logs, so that they are freed before signing.
struct Rows<'a> {
    query: &'a ExtractQuery,
    logs: RefCell<Logs>,
}

impl Serialize for Rows<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (query, mut logs) = (self.query, self.logs.borrow_mut());
        let events = logs.events().map_err(ser::Error::custom)?;
        let events =
            events.filter(|event| query.is_from_account(event) && query.is_in_window(event));
        serializer.collect_seq(events.filter_map(|event| {
            let (beneficiary, value) = get_payee_and_amount(&event)?;
            let authorized = matches!(event.action, Action::Settled { .. });
            Some(Row {
                r#ref: event.row_ref(query.network.0),
                amount: value.to_string(),
                currency: query.assets.get(&event.asset),
                timestamp_ms: event.timestamp_ms,
                beneficiary,
                block_number: event.block,
                transaction: authorized.then_some(event.transaction),
                log_index: authorized.then_some(event.log_index),
            })
        }))
    }
}

impl ExtractQuery {
    fn new(request: &ExtractRequest, network: Network) -> Result<Self, ChainExtractError> {
        if request.window_ms.is_empty() {
            return Err(ChainExtractError::EmptyWindow);
        }
        let asset = |name: &String| match network
            .usdc()
            .filter(|_| name.eq_ignore_ascii_case(KnownToken::SYMBOL))
        {
            Some(token) => Ok((token.address, KnownToken::SYMBOL.into())),
            None => parse_address(name)
                .map(|asset| (asset, resolve_currency_by_address(network, asset)))
                .map_err(|cause| ChainExtractError::UnknownAsset(name.clone(), network, cause)),
        };
        let assets: BTreeMap<_, _> = request.assets.iter().map(asset).collect::<Result<_, _>>()?;
        for &asset in assets.keys() {
            network.check_auditable(asset)?;
        }
        Ok(Self {
            network,
            assets,
            account: request.account,
            window_ms: request.window_ms.clone(),
        })
    }

    fn is_from_account(&self, event: &Event) -> bool {
        event.from == self.account && self.assets.contains_key(&event.asset)
    }

    fn is_in_window(&self, event: &Event) -> bool {
        event
            .timestamp_ms
            .is_some_and(|timestamp_ms| self.window_ms.contains(&timestamp_ms))
    }
}

impl ChainExtract {
    /// Returns the extract built from saved `eth_getLogs` responses and block headers. Their
    /// finality and completeness cannot be verified.
    ///
    /// # Errors
    ///
    /// Returns [`ChainExtractError`] if a file is unreadable, the network or token does not match
    /// `request`, or the logs are inconsistent or have no timestamps.
    pub fn from_saved_logs(
        request: &ExtractRequest,
        files: &[PathBuf],
    ) -> Result<Self, ChainExtractError> {
        let mut logs = Logs::default();
        for path in files {
            let read = logs.read(File::open(path).map_err(disk::with_path_context(path))?);
            read.map_err(|source| ChainExtractError::SavedLogs {
                path: path.clone(),
                source,
            })?;
        }
        let logged_network = logs.network().map(|name| (name, name.parse().ok()));
        let network = match (request.network, logged_network) {
            (Some(given), Some((name, logged_network))) if Some(given) != logged_network => {
                return Err(ChainExtractError::NetworkMismatch(name.into(), given));
            }
            (Some(network), _) | (None, Some((_, Some(network)))) => network,
            (None, _) => return Err(ChainExtractError::NoNetwork),
        };
        let query = ExtractQuery::new(request, network)?;
        let mut assets = logs.events()?.map(|event| event.asset).peekable();
        let has_only_other_tokens =
            assets.peek().is_some() && !assets.any(|asset| query.assets.contains_key(&asset));
        drop(assets);
        match query.assets.keys().next() {
            Some(&asset) if has_only_other_tokens => Err(ChainExtractError::TokenMismatch(asset)),
            _ => Self::new(query, logs, Source::SavedLogs),
        }
    }

    fn new(query: ExtractQuery, mut logs: Logs, source: Source) -> Result<Self, ChainExtractError> {
        let mut counts = RowCounts::default();
        for event in logs.events()?.filter(|event| query.is_from_account(event)) {
            match event.action {
                Action::Cancelled { .. } => {}
                _ if event.timestamp_ms.is_none() => {
                    return Err(ChainExtractError::MissingTimestamp(event.block));
                }
                _ if !query.is_in_window(&event) => match source {
                    Source::SavedLogs => {}
                    Source::Node { .. } => {
                        return Err(ChainExtractError::InconsistentTimestamp(event.block));
                    }
                },
                Action::Unjoined { .. } => {
                    return Err(ChainExtractError::Unjoined(event.transaction));
                }
                Action::Settled { .. } => counts.authorized += 1,
                Action::Transferred { .. } if get_payee_and_amount(&event).is_some() => {
                    counts.plain_transfers += 1
                }
                Action::Transferred { .. } => counts.empty_transfers += 1,
            }
        }
        Ok(Self {
            query,
            logs,
            source,
            counts,
            decimals: BTreeMap::new(),
            resume_file: None,
        })
    }

    /// Returns the number of rows of each kind.
    pub fn counts(&self) -> RowCounts {
        self.counts
    }

    /// Signs the extract, writes it to the new, private file `output_path`, and returns its scope.
    ///
    /// # Errors
    ///
    /// Returns [`ChainExtractError`] if signing, writing, or removing the resume file fails.
    pub fn save(
        mut self,
        signer: &dyn Signer,
        output_path: &Path,
    ) -> Result<ExtractScope, ChainExtractError> {
        let resume_file = self.resume_file.take();
        let signed = self.sign(signer)?;
        signed.save(output_path)?;
        if let Some(path) = resume_file {
            fs::remove_file(&path).map_err(disk::with_path_context(&path))?;
        }
        Ok(signed.scope().clone())
    }

    /// Returns the signed extract. The signature identifies who read the chain, and does not prove
    /// that the node's data is correct.
    ///
    /// # Errors
    ///
    /// Returns [`ChainExtractError::Sign`] if serialization or signing fails.
    pub fn sign(self, signer: &dyn Signer) -> Result<SignedExtract, ChainExtractError> {
        let query = &self.query;
        let ExtractQuery {
            network,
            assets,
            account,
            window_ms,
        } = query;

        let scope = ExtractScope {
            account_id: account.to_string(),
            rail_id: network.to_string(),
            window_start_ms: window_ms.start,
            window_end_ms: window_ms.end,
            clock_skew_ms: Some(CLOCK_TOLERANCE_MS),
        };
        let logs = RefCell::new(self.logs);
        let body = Body {
            scope,
            assets: assets.keys().map(Address::to_string).collect(),
            decimals: &self.decimals,
            source: &self.source,
            settlements: Rows { query, logs },
        };
        Ok(SignedExtract::sign(body, signer)?)
    }
}

/// Returns the currency of a token that is requested by address: the address, as in the receipts of
/// a policy that names the token by address. On Base and Base Sepolia, USDC has always been `USDC`.
fn resolve_currency_by_address(network: Network, asset: Address) -> String {
    match network {
        Network(8453 | 84532) => network.currency(asset),
        _ => asset.to_string(),
    }
}

/// Returns the payee and the amount, if `event` produces a row.
fn get_payee_and_amount(event: &Event) -> Option<(Address, U256)> {
    match event.action {
        Action::Settled { to, value, .. } => Some((to, value)),
        Action::Transferred { to, value } if !value.is_zero() => Some((to, value)),
        _ => None,
    }
}
