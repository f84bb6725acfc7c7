//! Follows a plan's wallets, and raises an alert as soon as one of the audit's rules is broken.

mod alerts;
mod anchors;
mod books;
mod state_files;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

pub use alerts::{AccountProblem, Alert, AlertEvent};
use alerts::{Alerts, Check};
use books::BooksCursor;
use cedulon_books::MAX_CLOCK_SKEW_MS;
use cedulon_client::{Client, webhook::Webhook};
use cedulon_core::clock;
use cedulon_issuer::{ExportFormat, GateClient};
use cedulon_storage::{disk::DirectoryLock, state::StateDirectory, stored};
use cedulon_verifier::audit::{
    code::Code,
    job::create_client,
    live::{LiveReconciliation, RailProgress},
    period::Period,
    saved::SavedFolder,
};
use cedulon_x402::chain::{ChainExtract, ExtractRequest, Node, RecentPaymentsReader};
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use crate::audit::plan::{Plan, PlanError, account::Account};

/// Monitors one account that has a gate and a node. Its three checks may run on separate threads,
/// so that a slow witness or webhook does not delay an alert about a payment.
pub struct Follower {
    account: Account,
    gate: GateClient,
    node: (Node, ExtractRequest),
    recent_payments: RecentPaymentsReader,
    witnesses: Mutex<BTreeMap<String, Client>>,
    state_directory: Option<StateDirectory>,
    webhook: Option<Arc<Webhook>>,
    /// The file that persists `state`.
    state_path: PathBuf,
    state: Mutex<FollowerState>,
    _lock: Arc<DirectoryLock>,
}

/// The state that must survive a crash. It is written before an alert is emitted, so delivery is at
/// least once.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct FollowerState {
    /// The first block that is not final, or `None` before the first response from the node.
    next_block: Option<u64>,
    books: BooksCursor,
    live: LiveReconciliation,
    alerts: Alerts,
    /// The time up to which payments are checked.
    checked_ms: u64,
}

/// The status of a [`Follower`], for metrics.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct FollowerStatus {
    /// The number of open problems, by code.
    pub open: BTreeMap<String, usize>,
    /// The time up to which payments are checked, in POSIX milliseconds.
    pub checked_ms: u64,
    /// The number of rows and receipts that are not finally matched.
    pub pending_count: usize,
    /// The number of alerts that are queued for the webhook.
    pub unposted_count: usize,
}

impl Follower {
    /// Returns a follower for each account of `plan` that has a gate and a node. Each resumes from
    /// its stored state. One without stored state evaluates payments from `from_ms`, or from now.
    ///
    /// # Errors
    ///
    /// Fails if no account can be followed, an account's settings are invalid, or the state
    /// directory cannot be locked, read or written.
    pub fn from_plan(
        plan: &Plan,
        from_ms: Option<u64>,
        webhook: Option<&str>,
    ) -> Result<Vec<Self>, PlanError> {
        let directory = plan.get_evidence_directory().join("follow");
        let (lock, mut followers) = (Arc::new(DirectoryLock::acquire(&directory)?), Vec::new());
        let (accounts, skipped_accounts): (Vec<_>, Vec<_>) =
            (plan.accounts.iter()).partition(|account| account.has_gate_and_node());
        for Account { name, .. } in skipped_accounts {
            tracing::warn!("{name} is not followed, since that requires a gate and a node");
        }
        // An account becomes part of a file name, so it must be an address.
        for account in &accounts {
            account.create_node_request(Period::ALL_TIME)?;
        }
        state_files::migrate_state_files(&directory, &accounts)?;
        let webhook = webhook.map(|url| Webhook::new(url, &directory.join("webhook.secret")));
        let webhook = webhook.transpose()?.map(Arc::new);
        for account in accounts {
            let path = state_files::get_state_path(&directory, account);
            let from_ms = from_ms.unwrap_or_else(clock::now_ms);
            // A payment just before `from_ms` may match one just after it.
            let mut state = stored::read_record(&path)?.unwrap_or_else(|| FollowerState {
                next_block: None,
                books: BooksCursor::new(from_ms.saturating_sub(MAX_CLOCK_SKEW_MS)),
                live: LiveReconciliation::new(from_ms),
                alerts: Alerts::default(),
                checked_ms: from_ms,
            });
            state.books.rewind();
            let period = Period::new(
                state.live.start_ms().saturating_sub(MAX_CLOCK_SKEW_MS),
                u64::MAX,
            );
            let (Some(gate), Some(node)) = (
                account.create_gate_client()?,
                account.create_node_request(period)?,
            ) else {
                continue;
            };
            account.terms.validate_clock_skew()?;
            stored::write_record(&path, &state)?;
            followers.push(Self {
                account: account.clone(),
                gate,
                node,
                recent_payments: RecentPaymentsReader::default(),
                witnesses: Mutex::default(),
                state_directory: plan.state.clone(),
                webhook: webhook.clone(),
                state_path: path,
                state: Mutex::new(state),
                _lock: Arc::clone(&lock),
            });
        }
        match followers.is_empty() {
            true => Err(PlanError::NothingToFollow),
            false => Ok(followers),
        }
    }

    /// Returns the account's name in the plan.
    pub fn name(&self) -> &str {
        &self.account.name
    }

    /// Returns the open problem counts and the progress.
    pub fn get_status(&self) -> FollowerStatus {
        let (state, mut open) = (self.lock_state(), BTreeMap::new());
        state
            .alerts
            .open_problems()
            .for_each(|problem| *open.entry(problem.code.clone()).or_default() += 1);
        let (checked_ms, pending, unposted) = (
            state.checked_ms,
            state.live.pending_count(),
            state.alerts.unposted.len(),
        );
        FollowerStatus {
            open,
            checked_ms,
            pending_count: pending,
            unposted_count: unposted,
        }
    }

    /// Polls the node and then the gate, and calls `emit` with each alert. An unreachable source
    /// raises an alert too.
    ///
    /// # Errors
    ///
    /// Fails if the follower's state cannot be written, or its payments do not fit in memory.
    pub fn check_payments(&self, emit: &dyn Fn(&Alert)) -> Result<(), PlanError> {
        let (terms, request_time_ms) = (&self.account.terms, clock::now_ms());
        let (next_block, closed_ms) = {
            let state = self.lock_state();
            (state.next_block, state.books.closed_ms)
        };
        let recent = self
            .recent_payments
            .read(&self.node.1, &self.node.0, next_block);
        let period = cedulon_issuer::ExportPeriod {
            from_ms: Some(closed_ms),
            to_ms: None,
        };
        let export = self.gate.export(period, true, ExportFormat::Cose);
        let cursor = self.lock_state().books.clone();
        let books_update = match export.map(|export| cursor.read_update(export)) {
            Ok(Ok(books_update)) => Ok(books_update),
            Ok(Err(error)) => Err(AccountProblem::source_unreachable("gate", error)),
            Err(error) => Err(AccountProblem::source_unreachable("gate", error)),
        };

        let mut check_result = Ok(());
        self.update_state(emit, |state, update| {
            update(
                Check::Gate,
                books_update.as_ref().err().cloned().into_iter().collect(),
                &mut state.alerts,
            );
            if let Ok(books_update) = books_update {
                let mut open =
                    Vec::from_iter(state.alerts.problems_for_check(Check::Books).cloned());
                let problems =
                    state
                        .books
                        .apply_update(books_update, terms, &mut state.live, &mut open);
                update(Check::Books, open, &mut state.alerts);
                // No other problem in the books is withdrawn. Only the latest ones remain open.
                if !problems.is_empty() {
                    state.alerts.remove_expired(Check::Books, |id| {
                        problems.iter().all(|problem| problem.id != id)
                    });
                    update(Check::Books, problems, &mut state.alerts);
                }
            }
            let recent = match recent {
                Ok(recent) => recent,
                Err(error) => {
                    return update(
                        Check::Node,
                        vec![AccountProblem::source_unreachable("node", error)],
                        &mut state.alerts,
                    );
                }
            };
            update(Check::Node, Vec::new(), &mut state.alerts);
            state.next_block = Some(recent.next_block);
            recent
                .final_rows
                .into_iter()
                .for_each(|row| state.live.add_row(row));
            // Advance `checked_ms` even if the gate is unreachable: whoever stopped the gate may be
            // spending.
            state.checked_ms = match recent.is_caught_up {
                true => request_time_ms.max(recent.head_ms + 1),
                false => recent.head_ms,
            };
            let rail = RailProgress {
                provisional: &recent.provisional_rows,
                final_ms: recent.final_ms,
                now_ms: state.checked_ms,
                clock_tolerance_ms: terms
                    .clock_skew_ms
                    .unwrap_or(ChainExtract::CLOCK_TOLERANCE_MS),
            };
            let result = match state.live.check(terms, rail) {
                Ok(result) => result,
                Err(error) => return check_result = Err(error),
            };
            update(
                Check::Payments,
                result
                    .findings
                    .into_iter()
                    .map(AccountProblem::from_finding)
                    .collect(),
                &mut state.alerts,
            );
            state
                .alerts
                .remove_expired(Check::Payments, |id| result.expired.contains(id));
        })?;
        Ok(check_result?)
    }

    /// Polls the witnesses, and calls `emit` with each alert.
    ///
    /// # Errors
    ///
    /// Fails only if the follower's state cannot be written.
    pub fn check_witnesses(&self, emit: &dyn Fn(&Alert)) -> Result<(), PlanError> {
        let (terms, request_time_ms) = (&self.account.terms, clock::now_ms());
        let unanchored = self.lock_state().books.decode_unanchored(terms);
        let (mut histories, mut witness_problems) = (Vec::new(), Vec::new());
        for (url, keys) in self
            .account
            .witness_urls()
            .iter()
            .zip(terms.list_witness_keys())
        {
            let mut clients = self.witnesses.lock();
            let client = clients.remove(url).map_or_else(
                || create_client(url, &keys, self.state_directory.as_ref()),
                Ok,
            );
            match client.and_then(|client| {
                Ok((
                    anchors::fetch_histories(&client, terms, &unanchored)?,
                    client,
                ))
            }) {
                Ok((responses, client)) => {
                    histories.extend(responses);
                    clients.insert(url.clone(), client);
                }
                Err(error) if error.is_verification_failure() => {
                    witness_problems.push(AccountProblem::new(Code::WitnessInvalid, keys[0], error))
                }
                Err(error) => witness_problems.push(AccountProblem::source_unreachable(
                    &keys[0].to_string(),
                    error,
                )),
            }
        }
        let saved = SavedFolder::new(
            self.state_path
                .with_file_name(format!("{}.proofs", self.name())),
        );
        self.update_state(emit, |state, update| {
            // If a witness fails to respond, the problems that were reported before remain open.
            let previous_problems = state
                .alerts
                .problems_for_check(Check::Anchors)
                .filter(|_| !witness_problems.is_empty());
            let mut problems: Vec<_> = previous_problems
                .filter(|problem| problem.code != Code::CheckpointNotAnchored.name())
                .cloned()
                .collect();
            if terms.pins_witness() {
                problems.extend(anchors::find_problems(
                    &histories,
                    &unanchored,
                    (terms, request_time_ms),
                    &mut state.books,
                    &saved,
                ));
            }
            update(Check::Witnesses, witness_problems, &mut state.alerts);
            update(Check::Anchors, problems, &mut state.alerts);
        })
    }

    /// Posts the queued alerts that are due to the webhook, in order. A later call retries those
    /// that fail, after a backoff or the response's `Retry-After`.
    ///
    /// # Errors
    ///
    /// Fails if the follower's state cannot be written.
    pub fn post_alerts(&self) -> Result<(), PlanError> {
        let Some(webhook) = &self.webhook else {
            return Ok(());
        };
        Ok(webhook.deliver_queued(
            &self.state,
            |state| &mut state.alerts.unposted,
            |state| stored::write_record(&self.state_path, state),
        )?)
    }

    fn lock_state(&self) -> MutexGuard<'_, FollowerState> {
        self.state.lock()
    }

    /// Applies `change`, persists the state, and then emits the alerts that `change` queued.
    fn update_state(
        &self,
        emit: &dyn Fn(&Alert),
        change: impl FnOnce(&mut FollowerState, &dyn Fn(Check, Vec<AccountProblem>, &mut Alerts)),
    ) -> Result<(), PlanError> {
        let (mut state, now_ms) = (self.lock_state(), clock::now_ms());
        let mut previous_state = state.clone();
        change(&mut state, &|check, problems, alerts| {
            alerts.update(check, problems, self.name(), now_ms)
        });
        previous_state.checked_ms = state.checked_ms;
        if *state != previous_state {
            stored::write_record(&self.state_path, &*state)?;
        }
        if state.alerts.unprinted.is_empty() {
            return Ok(());
        }
        for alert in std::mem::take(&mut state.alerts.unprinted) {
            emit(&alert);
            if self.webhook.is_some() {
                state.alerts.unposted.push(alert);
            }
        }
        Ok(stored::write_record(&self.state_path, &*state)?)
    }
}
