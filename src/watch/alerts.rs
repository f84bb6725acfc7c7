//! Raises each of a gate's warnings once, and delivers it at least once.

use std::{collections::BTreeMap, fmt, path::PathBuf};

use cedulon_client::webhook::{AlertQueue, Webhook};
use cedulon_core::{
    clock::now_ms,
    format::PublicKey,
    objects::{Outcome, SpendReceipt},
};
use cedulon_issuer::{Folder, Gate, JournalPosition, Status, Warning, agents::OPERATOR};
use cedulon_storage::stored;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::WatchError;
use crate::x402::pay::Purchases;

/// A warning is raised again only after it has been inactive this long, which debounces a budget
/// near its threshold.
const DEBOUNCE_MS: u64 = 3_600_000;

pub(super) struct Alerts {
    path: PathBuf,
    state: Mutex<State>,
    webhook: Option<Webhook>,
}

#[derive(Serialize, Deserialize)]
struct State {
    /// The position up to which the books have been scanned for undelivered purchases.
    books: JournalPosition,
    /// When each raised warning was last active.
    raised: BTreeMap<String, u64>,
    unposted: AlertQueue<Alert>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Alert {
    #[serde(flatten)]
    warning: Warning,
    issuer: PublicKey,
    time_ms: u64,
}

impl fmt::Display for Alert {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Gate: {}", self.warning.detail)
    }
}

impl Alerts {
    pub(super) fn open(
        gate: &Gate,
        directory: &Folder,
        webhook: Option<&str>,
    ) -> Result<Self, WatchError> {
        let (path, books) = (
            directory.path("alerts.json"),
            gate.get_tail().wait()?.position,
        );
        let webhook = webhook.map(|url| Webhook::new(url, &directory.path("webhook.secret")));
        Ok(Self {
            state: Mutex::new(stored::read_record(&path)?.unwrap_or_else(|| State {
                books,
                raised: BTreeMap::new(),
                unposted: AlertQueue::default(),
            })),
            webhook: webhook.transpose()?,
            path,
        })
    }

    pub(super) fn poll_warnings(
        &mut self,
        gate: &Gate,
        purchases: Option<&Purchases>,
    ) -> Result<(), WatchError> {
        let state = self.state.get_mut();
        let (status, time_ms, scanned_position) =
            (gate.get_status().wait()?, now_ms(), state.books);
        let mut new_warnings = Vec::new();
        if let Some(purchases) = purchases {
            let tail = gate.get_tail().wait()?;
            let receipts = tail.receipts_after(scanned_position)?;
            new_warnings.extend(
                receipts
                    .iter()
                    .filter_map(|receipt| check_delivery(receipt, gate, purchases)),
            );
            state.books = tail.position;
        }
        let raised = &mut state.raised;
        let is_new = |warning: &Warning| {
            raised
                .insert(format!("{} {}", warning.code, warning.subject), time_ms)
                .is_none()
        };
        new_warnings.extend(
            status
                .warnings()
                .into_iter()
                .chain(list_approval_warnings(&status))
                .filter(is_new),
        );
        raised.retain(|_, active_ms| time_ms.abs_diff(*active_ms) < DEBOUNCE_MS);

        let has_changed = !new_warnings.is_empty() || state.books != scanned_position;
        for warning in new_warnings {
            tracing::warn!(
                code = warning.code,
                subject = warning.subject,
                detail = warning.detail,
                "alert"
            );
            if self.webhook.is_some() {
                state.unposted.push(Alert {
                    warning,
                    issuer: status.issuer,
                    time_ms,
                });
            }
        }
        let save_state = |state: &State| stored::write_record(&self.path, state);
        if has_changed {
            save_state(state)?;
        }
        if let Some(webhook) = &self.webhook {
            webhook.deliver_queued(&self.state, |state| &mut state.unposted, save_state)?;
        }
        Ok(())
    }
}

fn list_approval_warnings(status: &Status) -> impl Iterator<Item = Warning> {
    status.approvals.iter().map(|request| {
        let detail = format!(
            "{}. Answer in the console, or run `witness gate approve --request {}`",
            request.summary(),
            request.id
        );
        Warning::new(
            "approval-waiting",
            format!("{}/{}", request.id, request.asked_ms),
            detail,
        )
    })
}

fn check_delivery(receipt: &SpendReceipt, gate: &Gate, purchases: &Purchases) -> Option<Warning> {
    let SpendReceipt {
        payer,
        payee,
        nonce,
        ..
    } = receipt;
    let is_purchase = receipt.outcome == Outcome::Settled && payer != OPERATOR;
    if !is_purchase
        || purchases
            .find_content(payer, nonce)
            .is_some_and(|content| content.is_delivered())
    {
        return None;
    }
    // An adapter's payment has no URL, and no content to deliver.
    let attempt = gate.get_attempt(nonce).wait().ok()?;
    let (url, money) = (
        attempt.url()?,
        gate.policy()
            .money(receipt.amount.parse().ok()?, &receipt.currency),
    );
    let detail = format!("{payer} paid {money} to {payee} for {url}, which was not delivered");
    Some(Warning::new("not-delivered", nonce, detail))
}
