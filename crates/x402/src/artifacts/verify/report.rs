use std::{borrow::Cow, fmt};

use cedulon_core::format::Hash;
use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::artifacts::{ArtifactKind, id::format_amount, settlements::Link};

/// The verification result for one artifact.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ArtifactReport {
    /// Whether signature and authorization passed, and no check failed. A delivery receipt must
    /// also pass all five levels, unless `third_party` is set.
    pub ok: bool,
    /// `None` for a message that has no artifact.
    pub kind: Option<ArtifactKind>,
    /// The digest of the artifact's canonical form, by which it is anchored.
    pub digest: Option<Hash>,
    /// The account, key or issuer that signed.
    pub signer: Option<String>,
    /// Whether the artifact is well formed and has a valid signature.
    pub signature: Check,
    /// Whether the signer is authorized for the resource.
    pub authorization: Check,
    /// Whether the artifact identifies exactly one of the given settlements.
    pub settlement: Check,
    /// Whether the artifact binds the received content.
    pub delivery: Check,
    /// Additional checks that are specific to `kind`, by name.
    #[serde(serialize_with = "serialize_checks")]
    pub checks: Vec<(&'static str, Check)>,
    /// The facts that the artifact does not bind, regardless of the check results.
    pub not_bound: Vec<&'static str>,
    /// The members that the signature covers.
    pub statement: Value,
    /// The single settlement that the artifact identifies.
    pub linked_to: Option<Value>,
    /// The number of given settlements that match the artifact.
    pub candidates: Option<usize>,
    #[serde(skip)]
    pub(crate) counted: Option<CountedReceipt>,
}

/// An authentic receipt's contribution to a payment count.
#[derive(Debug, Clone)]
pub(crate) struct CountedReceipt {
    /// `None` where no settlements were given.
    pub link: Option<Link>,
    /// Set if the receipt identifies exactly one payment. Receipts with equal values are
    /// duplicates.
    pub payment: Option<Hash>,
    /// For a delivery receipt, the digest of the plain receipt in the same response.
    pub companion: Option<Hash>,
}

/// The result of one check.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Check {
    /// The outcome.
    pub outcome: CheckOutcome,
    /// The human-readable reason.
    pub detail: Cow<'static, str>,
}

/// The outcome of a check, ordered from best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum CheckOutcome {
    /// The condition is satisfied.
    Passed,
    /// The artifact or the evidence is insufficient to decide.
    NotChecked,
    /// The condition is violated.
    Failed,
}

impl ArtifactReport {
    /// Returns the report for an input that is not a well-formed artifact.
    pub(super) fn malformed(kind: Option<ArtifactKind>, cause: impl fmt::Display) -> Self {
        let cause = match kind {
            Some(kind) => format!("not a well-formed {kind}: {cause}"),
            None => cause.to_string(),
        };
        Self::new(kind, Check::failed(cause))
    }

    pub(super) fn new(kind: Option<ArtifactKind>, signature: Check) -> Self {
        let skipped = || Check::not_checked("there is no valid signature");
        Self {
            ok: false,
            kind,
            digest: None,
            signer: None,
            signature,
            authorization: skipped(),
            settlement: skipped(),
            delivery: skipped(),
            checks: Vec::new(),
            not_bound: Vec::new(),
            statement: Value::Null,
            linked_to: None,
            candidates: None,
            counted: None,
        }
    }

    /// Returns every check with its name: the four common checks, then those specific to `kind`.
    pub fn all_checks(&self) -> impl Iterator<Item = (&'static str, &Check)> {
        let common = [
            ("signature", &self.signature),
            ("authorization", &self.authorization),
            ("settlement", &self.settlement),
            ("delivery", &self.delivery),
        ];
        let specific = self.checks.iter().map(|(name, check)| (*name, check));
        common.into_iter().chain(specific)
    }

    /// Formats the `amount` in `members`, a statement or linked settlement, as a decimal amount.
    pub fn format_amount(members: &Value) -> Option<String> {
        let text = |name: &str| members[name].as_str();
        Some(format_amount(
            text("amount")?,
            text("network")?,
            text("asset")?,
        ))
    }

    /// Returns the first check that causes `ok` to be `false`.
    pub fn first_failure(&self) -> Option<(&'static str, &Check)> {
        let required = self
            .all_checks()
            .take(2)
            .find(|(_, check)| !check.is_passed());
        let failed = || self.all_checks().find(|(_, check)| check.is_failed());
        let level = || {
            self.all_checks()
                .skip(4)
                .find(|(_, check)| !check.is_passed())
        };
        required.or_else(failed).or_else(level).filter(|_| !self.ok)
    }

    /// For a counted receipt, returns the reason why it is not linked to exactly one payment.
    pub fn ambiguity_reason(&self) -> Option<Cow<'static, str>> {
        let counted = self.counted.as_ref()?;
        match (&counted.link, counted.payment) {
            (Some(_), _) if !self.settlement.is_passed() => Some(self.settlement.detail.clone()),
            (None, None) => Some("the signed fields can match more than one payment".into()),
            _ => None,
        }
    }

    pub(super) fn finalize(mut self) -> Self {
        let is_authentic = self.signature.is_passed() && self.authorization.is_passed();
        self.ok = is_authentic && !self.all_checks().any(|(_, check)| check.is_failed());
        if !is_authentic || self.settlement.is_failed() {
            self.counted = None;
        }
        self
    }
}

impl Check {
    pub(super) fn passed(detail: impl Into<Cow<'static, str>>) -> Self {
        Self::new(CheckOutcome::Passed, detail)
    }

    pub(super) fn failed(detail: impl Into<Cow<'static, str>>) -> Self {
        Self::new(CheckOutcome::Failed, detail)
    }

    pub(super) fn not_checked(detail: impl Into<Cow<'static, str>>) -> Self {
        Self::new(CheckOutcome::NotChecked, detail)
    }

    /// Returns a passed check with `detail`, or a failed check with the error in `result`.
    pub(super) fn from_result(result: Result<(), impl ToString>, detail: &'static str) -> Self {
        result.map_or_else(
            |cause| Self::failed(cause.to_string()),
            |()| Self::passed(detail),
        )
    }

    pub(crate) fn is_passed(&self) -> bool {
        self.outcome == CheckOutcome::Passed
    }

    pub(super) fn is_failed(&self) -> bool {
        self.outcome == CheckOutcome::Failed
    }

    fn new(outcome: CheckOutcome, detail: impl Into<Cow<'static, str>>) -> Self {
        let detail = detail.into();
        Self { outcome, detail }
    }
}

impl fmt::Display for CheckOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Passed => "passed",
            Self::NotChecked => "not checked",
            Self::Failed => "FAILED",
        })
    }
}

fn serialize_checks<S: Serializer>(
    checks: &[(&str, Check)],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(checks.iter().map(|(name, check)| (name, check)))
}
