//! Reconciles the gate's wallet with its books, as `audit --follow` does externally.

use std::{collections::BTreeSet, path::PathBuf};

use cedulon_issuer::{Folder, Gate, JournalPosition, UnreceiptedPayment};
use cedulon_storage::stored;
use cedulon_verifier::audit::{Code, LiveReconciliation, RailProgress, Terms};
use cedulon_x402::chain::ChainExtract;
use serde::{Deserialize, Serialize};

use super::WatchError;
use crate::x402::pay::Buyer;

/// The books are read after the chain, and record each attempt before it can pay. No row needs to
/// wait for its receipt, so all rows are evaluated at this time.
const FAR_FUTURE_MS: u64 = 1 << 52;

pub(super) struct WalletWatch {
    path: PathBuf,
    state: WalletWatchState,
    /// The time from which to read the chain after a restore, if the state file has no usable block
    /// number.
    gap_start_ms: Option<u64>,
}

/// The persisted progress, so that a payment made while the gate is down is detected at its next
/// start.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct WalletWatchState {
    /// The first block that is not final; `None` until the node's first response.
    next_block: Option<u64>,
    books: JournalPosition,
    live: LiveReconciliation,
    /// The payment references that have already stopped the gate, and do not stop it again.
    reported: BTreeSet<String>,
}

impl WalletWatch {
    pub(super) fn open(gate: &Gate, directory: &Folder) -> Result<Self, WatchError> {
        let (path, tail) = (directory.path("wallet-watch.json"), gate.get_tail().wait()?);
        let (mut state, mut gap) = (
            stored::read_record::<WalletWatchState>(&path)?,
            gate.register_wallet_watch().wait()?,
        );
        if let (Some(stored), Some(_)) = (&state, gap) {
            // A state file that is newer than the restored books already covers part of their gap.
            match stored.next_block.is_some() && tail.contains(stored.books)? {
                true => gap = None,
                false => state = None,
            }
        }
        let (gap_start_ms, gap_position) = gap.unzip();
        let state = state.unwrap_or_else(|| WalletWatchState {
            next_block: None,
            books: gap_position.unwrap_or(tail.position),
            live: LiveReconciliation::new(0),
            reported: BTreeSet::new(),
        });
        Ok(Self {
            path,
            state,
            gap_start_ms,
        })
    }

    pub(super) fn check(&mut self, gate: &Gate, buyer: &Buyer) -> Result<(), WatchError> {
        buyer.refresh_balances(gate)?;
        if !buyer.has_auditable_token() {
            gate.mark_gap_read();
            return Ok(());
        }
        if let (None, Some(start_ms)) = (self.state.next_block, self.gap_start_ms) {
            self.state.next_block = Some(buyer.find_first_block_after(start_ms)?);
        }
        while !self.reconcile_next_blocks(gate, buyer)? {}
        gate.mark_gap_read();
        Ok(())
    }

    /// Reconciles the next range of blocks. Returns whether it reached the chain head.
    fn reconcile_next_blocks(&mut self, gate: &Gate, buyer: &Buyer) -> Result<bool, WatchError> {
        let mut state = self.state.clone();
        let (recent, tail) = (
            buyer.fetch_recent_payments(state.next_block)?,
            gate.get_tail().wait()?,
        );
        (tail.receipts_after(state.books)?.iter())
            .for_each(|receipt| state.live.add_receipt(receipt));
        let mut new_rows = [&recent.final_rows[..], &recent.provisional_rows].concat();
        recent
            .final_rows
            .into_iter()
            .for_each(|row| state.live.add_row(row));
        (state.next_block, state.books) = (Some(recent.next_block), tail.position);
        let rail = RailProgress {
            provisional: &recent.provisional_rows,
            final_ms: recent.final_ms,
            now_ms: FAR_FUTURE_MS,
            clock_tolerance_ms: ChainExtract::CLOCK_TOLERANCE_MS,
        };
        let policy = gate.policy();
        let decimals = policy
            .currencies()
            .filter_map(|currency| Some((currency.into(), policy.decimals(currency)?)));
        let terms = Terms {
            decimals: decimals.collect(),
            ..Terms::default()
        };
        let report = state.live.check(&terms, rail)?;
        let unreceipted = (report.findings.into_iter().map(|(finding, _)| finding))
            .filter(|finding| {
                finding.code == Code::SettlementWithoutReceipt
                    && !tail.open_refs.contains(&finding.id)
            })
            .filter(|finding| state.reported.insert(finding.id.clone()))
            .map(|finding| UnreceiptedPayment {
                payment_ref: finding.id,
                detail: finding.detail,
            });
        let unreceipted = Vec::from_iter(unreceipted);
        let unreceipted_refs =
            BTreeSet::from_iter(unreceipted.iter().map(|payment| &payment.payment_ref));
        new_rows.retain(|row| unreceipted_refs.contains(&row.reference));
        gate.count_gap_payments(new_rows).wait()?;
        gate.record_unreceipted_payments(unreceipted).wait()?;
        state
            .reported
            .retain(|payment_ref| !report.expired.contains(payment_ref));
        if state != self.state {
            stored::write_record(&self.path, &state)?;
            self.state = state;
        }
        Ok(recent.is_caught_up)
    }
}
