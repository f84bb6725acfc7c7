//! Downloads an account's logs from a node: final, without gaps, and checked against its balance.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
    ops::Range,
    path::Path,
};

use alloy_primitives::I256;
use cedulon_core::money::Money;
use serde_json::{Value, json};

use super::{
    Balance, ChainExtract, ChainExtractError, ExtractQuery, ExtractRequest, Source,
    resume::ResumeFile,
};
use crate::{
    chain::{
        AUTHORIZATION_USED, Action, Logs, TRANSFER,
        rpc::{Block, LogPage, LogPages, Node, RpcError, encode_call_data},
    },
    evm::{Address, U256},
};

impl ChainExtract {
    /// Downloads the request's window, which must be finalized, and returns the unsigned extract.
    /// Calls `progress` with the completed and total step counts.
    ///
    /// A node can omit logs without an error. With `check_balances`, the account's transfers must
    /// therefore explain the change in its balance, which requires an archive node.
    ///
    /// Completed ranges are stored in `resume_file` until the extract is [saved](Self::save), so
    /// that a second call resumes where the first stopped.
    ///
    /// # Errors
    ///
    /// Returns [`ChainExtractError`] if the request is invalid, the window is not final, the node
    /// or `resume_file` fails, or the logs are inconsistent or incomplete.
    pub fn download(
        request: &ExtractRequest,
        node: &Node,
        check_balances: bool,
        resume_file: &Path,
        progress: impl FnMut(u64, u64),
    ) -> Result<Self, ChainExtractError> {
        let query = ExtractQuery::new(request, node.fetch_network(request.network)?)?;
        Download::plan(node, query, check_balances)?.run(resume_file, progress)
    }
}

struct Download<'a> {
    node: &'a Node,
    query: ExtractQuery,
    blocks: Range<u64>,
    finalized: Block,
    /// The account's balances as reported by the node; empty if balances are not checked.
    balances: Vec<Balance>,
    decimals: BTreeMap<String, u8>,
}

impl<'a> Download<'a> {
    /// Finds the window's block range, and the balances at its boundaries.
    fn plan(
        node: &'a Node,
        query: ExtractQuery,
        check_balances: bool,
    ) -> Result<Self, ChainExtractError> {
        let finalized = node.fetch_block_by_tag("finalized")?;
        if finalized.time_ms() < query.window_ms.end {
            return Err(ChainExtractError::NotFinal {
                block: finalized.number,
                time_ms: finalized.time_ms(),
            });
        }
        let last_block = node.find_last_block_before(query.window_ms.end, finalized)?;
        let previous_block = last_block
            .map(|last_block| node.find_last_block_before(query.window_ms.start, last_block));
        let previous_block = previous_block.transpose()?.flatten();

        let call = encode_call_data("balanceOf(address)", &[query.account.into_word()]);
        let read_balance = |asset, after: Option<Block>| {
            let view =
                after.map(|block| node.call_view(asset, &call, &format!("{:#x}", block.number)));
            // Before a token is deployed, every balance is zero.
            let balance = view
                .transpose()
                .map(|balance| balance.flatten().unwrap_or_default());
            balance
                .map(|balance| U256::from_be_bytes(balance.0).to_string())
                .map_err(|error| match error {
                    RpcError::Rejected { .. } => ChainExtractError::NoHistoricalState(error),
                    error => error.into(),
                })
        };
        let (mut balances, mut decimals) = (Vec::new(), BTreeMap::new());
        for (&asset, currency) in &query.assets {
            node.call_view(asset, &call, "latest")?
                .ok_or(ChainExtractError::NoToken(asset))?;
            // ERC-20 makes `decimals` optional, so a failure only leaves them unknown.
            if cedulon_core::money::currency_decimals(currency).is_none()
                && let Ok(Some(word)) =
                    node.call_view(asset, &encode_call_data("decimals()", &[]), "latest")
                && let Ok(number) = U256::from_be_bytes(word.0).try_into()
            {
                decimals.insert(currency.clone(), number);
            }
            if check_balances {
                balances.push(Balance {
                    asset,
                    opening: read_balance(asset, previous_block)?,
                    closing: read_balance(asset, last_block)?,
                });
            }
        }
        let next_number = |block: Option<Block>| block.map_or(0, |block| block.number + 1);
        Ok(Self {
            node,
            query,
            blocks: next_number(previous_block)..next_number(last_block),
            finalized,
            balances,
            decimals,
        })
    }

    /// Downloads all logs. A progress step is one block under one filter.
    fn run(
        self,
        resume_file: &Path,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<ChainExtract, ChainExtractError> {
        let total_steps = self.block_count() * self.build_filters().len() as u64;
        let mut logs = Logs::default();
        let job = json!([self.query.network, self.blocks, self.build_filters()]);
        let mut resume = ResumeFile::open(resume_file, &job.to_string(), &mut logs)?;
        for (pass, filter) in (0..).zip(self.build_filters()) {
            let previous_steps = pass * self.block_count();
            let start = self.blocks.start + resume.steps_done.saturating_sub(previous_steps);
            let mut pages = LogPages::oldest_first(self.node, filter, start..self.blocks.end);
            // Some nodes return `null` for no logs. Only the balances can confirm that result.
            pages.null_is_empty = !self.balances.is_empty();
            progress(resume.steps_done, total_steps);
            while let Some(page) = pages.next_page()? {
                let json = self.append_block_headers(&page)?;
                logs.read(json.as_bytes())
                    .map_err(|cause| self.node.malformed_logs_error(cause))?;
                resume.append_page(previous_steps + page.blocks.end - self.blocks.start, &json)?;
                progress(resume.steps_done, total_steps);
            }
        }
        let extract = self.check_balances(&mut logs).and_then(|()| {
            let source = Source::Node {
                from_block: self.blocks.start,
                until_block: self.blocks.end,
                finalized: self.finalized,
                balances: self.balances,
            };
            Ok(ChainExtract {
                decimals: self.decimals,
                resume_file: Some(resume_file.into()),
                ..ChainExtract::new(self.query, logs, source)?
            })
        });
        extract.or_else(|error| resume.discard().and(Err(error)))
    }

    fn block_count(&self) -> u64 {
        self.blocks.end - self.blocks.start
    }

    /// Returns a filter for outgoing transfers and, if balances are checked, one for incoming ones.
    fn build_filters(&self) -> Vec<Value> {
        let assets: Vec<_> = self
            .query
            .assets
            .keys()
            .map(|asset| format!("{asset:#x}"))
            .collect();
        let account = self.query.account.into_word();
        let sent = json!([[*AUTHORIZATION_USED, *TRANSFER], account]);
        let received = (!self.balances.is_empty()).then(|| json!([*TRANSFER, null, account]));
        let topics = [sent].into_iter().chain(received);
        topics
            .map(|topics| json!({"address": assets, "topics": topics}))
            .collect()
    }

    /// Returns the page's JSON, followed by the headers of the blocks whose logs have no timestamp.
    fn append_block_headers(&self, page: &LogPage) -> Result<String, ChainExtractError> {
        let undated = page
            .events
            .iter()
            .filter(|event| event.from == self.query.account && event.timestamp_ms.is_none());
        let mut json = page.json.get().to_owned();
        for number in undated.map(|event| event.block).collect::<BTreeSet<_>>() {
            let _ = write!(json, "{}", json!(self.node.fetch_block(number)?));
        }
        Ok(json)
    }

    fn check_balances(&self, logs: &mut Logs) -> Result<(), ChainExtractError> {
        for Balance {
            asset,
            opening,
            closing,
        } in &self.balances
        {
            let expected = opening
                .parse::<U256>()
                .unwrap_or_default()
                .wrapping_add(compute_balance_change(logs, *asset, self.query.account)?);
            if expected.to_string() != *closing {
                let currency = &self.query.assets[asset];
                let format_amount = |units: &str| {
                    Money::new(units, currency)
                        .with_decimals(self.decimals.get(currency).copied())
                        .to_string()
                };
                return Err(ChainExtractError::Unbalanced {
                    asset: *asset,
                    by_logs: format_amount(&I256::from_raw(expected).to_string()),
                    held: format_amount(closing),
                });
            }
        }
        Ok(())
    }
}

/// Returns the amount that `account` received minus the amount it sent, modulo 2^256.
fn compute_balance_change(
    logs: &mut Logs,
    asset: Address,
    account: Address,
) -> Result<U256, ChainExtractError> {
    let mut change = U256::ZERO;
    for event in logs.events()?.filter(|event| event.asset == asset) {
        if let Action::Settled { to, value, .. } | Action::Transferred { to, value } = event.action
        {
            if to == account {
                change = change.wrapping_add(value);
            }
            if event.from == account {
                change = change.wrapping_sub(value);
            }
        }
    }
    Ok(change)
}
