//! Compares each check's current problems with its previous ones, and queues an alert for each
//! change.

use std::{collections::BTreeMap, fmt};

use cedulon_client::webhook::AlertQueue;
use cedulon_verifier::audit::findings::Finding;
use serde::{Deserialize, Serialize};

/// A change in an account's open problems.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Alert {
    /// The kind of change.
    pub event: AlertEvent,
    /// The account's name in the plan.
    pub account: String,
    /// The time of the change, in POSIX milliseconds.
    pub time_ms: u64,
    /// The problem that changed.
    #[serde(flatten)]
    pub problem: AccountProblem,
}

impl fmt::Display for Alert {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let event = match self.event {
            AlertEvent::Raised => "",
            AlertEvent::Confirmed => "confirmed: ",
            AlertEvent::Withdrawn => "withdrawn: ",
        };
        let AccountProblem { code, detail, .. } = &self.problem;
        write!(out, "{}: {event}{code}: {detail}", self.account)
    }
}

/// The kind of change to an [`AccountProblem`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AlertEvent {
    /// The problem is new, or its amount changed.
    Raised,
    /// The blocks that the problem depends on have become final.
    Confirmed,
    /// The problem no longer applies, for example after a reorganization or a late receipt.
    Withdrawn,
}

/// A problem that a follower detected in an account.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AccountProblem {
    /// One of the audit's codes, or `source-unreachable`.
    pub code: String,
    /// A ref, an epoch, or the source.
    pub id: String,
    /// A human-readable description, which may quote the audited books.
    pub detail: String,
    /// The money at issue, in minor units.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub amount: Option<String>,
    /// The currency of `amount`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub currency: Option<String>,
    /// False while the problem depends on a block that is not final.
    #[serde(rename = "final")]
    pub is_final: bool,
}

impl AccountProblem {
    pub(super) fn new(code: impl ToString, id: impl ToString, detail: impl ToString) -> Self {
        let (code, id, detail) = (code.to_string(), id.to_string(), detail.to_string());
        Self {
            code,
            id,
            detail,
            amount: None,
            currency: None,
            is_final: true,
        }
    }

    pub(super) fn source_unreachable(source: &str, cause: impl ToString) -> Self {
        Self::new("source-unreachable", source, cause)
    }

    pub(super) fn from_finding((finding, is_final): (Finding, bool)) -> Self {
        let Finding {
            code,
            id,
            detail,
            amount,
            currency,
            ..
        } = finding;
        Self {
            amount,
            currency,
            is_final,
            ..Self::new(code, id, detail)
        }
    }
}

/// The check that reports a problem. Only that check can withdraw it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Check {
    Node,
    Gate,
    Books,
    Payments,
    Witnesses,
    Anchors,
}

/// One account's open problems, and its alerts that are not delivered yet.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Alerts {
    open: BTreeMap<Check, Vec<AccountProblem>>,
    pub(super) unprinted: Vec<Alert>,
    pub(super) unposted: AlertQueue<Alert>,
}

impl Alerts {
    /// Replaces the open problems of `check` with `problems`, and queues an alert for each change.
    pub(super) fn update(
        &mut self,
        check: Check,
        problems: Vec<AccountProblem>,
        account: &str,
        time_ms: u64,
    ) {
        let index_by_key = |problems: Vec<AccountProblem>| -> BTreeMap<_, _> {
            problems
                .into_iter()
                .map(|problem| ((problem.code.clone(), problem.id.clone()), problem))
                .collect()
        };
        let (mut previous_problems, current_problems) = (
            index_by_key(self.open.remove(&check).unwrap_or_default()),
            index_by_key(problems),
        );
        let mut changes = Vec::new();
        for (key, problem) in &current_problems {
            match previous_problems.remove(key) {
                Some(previous) if previous.amount != problem.amount => {
                    changes.push((AlertEvent::Raised, problem.clone()))
                }
                Some(previous) if !previous.is_final && problem.is_final => {
                    changes.push((AlertEvent::Confirmed, problem.clone()))
                }
                Some(_) => {}
                None => changes.push((AlertEvent::Raised, problem.clone())),
            }
        }
        changes.extend(
            previous_problems
                .into_values()
                .map(|problem| (AlertEvent::Withdrawn, problem)),
        );
        let create_alert = |(event, problem)| Alert {
            event,
            account: account.into(),
            time_ms,
            problem,
        };
        self.unprinted.extend(changes.into_iter().map(create_alert));
        self.open
            .insert(check, current_problems.into_values().collect());
    }

    /// Removes the problems of `check` whose id satisfies `is_expired`, without a withdrawal alert.
    pub(super) fn remove_expired(&mut self, check: Check, is_expired: impl Fn(&str) -> bool) {
        self.open
            .entry(check)
            .or_default()
            .retain(|problem| !is_expired(&problem.id));
    }

    pub(super) fn problems_for_check(&self, check: Check) -> impl Iterator<Item = &AccountProblem> {
        self.open.get(&check).into_iter().flatten()
    }

    pub(super) fn open_problems(&self) -> impl Iterator<Item = &AccountProblem> {
        self.open.values().flatten()
    }
}
