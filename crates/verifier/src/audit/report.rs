//! The output of an audit. `docs/audit-report.schema.json` describes its JSON.

use std::{fmt, sync::Arc};

use cedulon_core::{
    format::{Hash, PublicKey},
    money::Money,
    objects::Amount,
    scitt::{EpochClaim, Fork},
    tlog::VerifiedCosignature,
};
use serde::{Serialize, Serializer};

use super::{carried::CarriedOutput, findings::Findings, period::Period};

/// The result of an audit. Act on [`Self::verdict`]: `ok` is also true of a conditional pass.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Report {
    /// The version of this format.
    pub version: u32,
    /// Whether there are no findings.
    pub ok: bool,
    /// How far the comparison with the rail can be relied on.
    pub guarantee: Guarantee,
    /// Whether the issuer hid other books. With several keys, the worst of theirs.
    pub suppression: Suppression,
    /// The findings that fail the audit.
    pub findings: Findings,
    /// The findings that make a pass conditional. All but `witness-not-pinned` also affect
    /// [`Self::guarantee`].
    pub warnings: Findings,
    /// Conditions that the audit does not evaluate. Notes do not affect the verdict.
    pub notes: Findings,
    /// What was audited.
    pub scope: Scope,
    /// The numbers of audited objects.
    pub counts: Counts,
    /// The money that was reconciled, by currency.
    pub totals: Vec<CurrencyTotal>,
    /// Each issuer key.
    pub issuers: Vec<AuditedIssuer>,
    /// A proof of each fork that was found, which anyone can verify.
    #[serde(skip)]
    pub forks: Vec<Fork>,
    /// The source of [`Self::to_carried`].
    #[serde(skip)]
    pub(super) carried_output: Arc<CarriedOutput>,
}

impl Report {
    pub(super) const VERSION: u32 = 1;

    /// Returns the overall result.
    pub fn verdict(&self) -> Verdict {
        match (self.ok, self.guarantee) {
            (false, _) => Verdict::Failed,
            (true, Guarantee::Unconditional) if self.warnings.is_empty() => Verdict::Passed,
            (true, _) => Verdict::Conditional,
        }
    }
}

/// Defines an enum whose variants are serialized and displayed as the given strings.
macro_rules! string_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
        pub enum $name {
            $($(#[$about])* #[serde(rename = $word)] $variant,)*
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $word,)* })
            }
        }
    };
}

/// The result of an audit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// No finding and no warning. Suppression is ruled out, unless `no_witness` waived the witness.
    Passed,
    /// No finding, but the result depends on unproven assumptions, which the warnings name.
    Conditional,
    /// At least one finding.
    Failed,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Passed => "Passed",
            Self::Conditional => "Passed, with conditions",
            Self::Failed => "Failed",
        })
    }
}

string_enum! {
    /// Completeness against the extract. A failed audit can be unconditional: its findings stand.
    Guarantee {
        /// There is no warning other than `witness-not-pinned`, and nothing puts the evidence in doubt.
        Unconditional = "unconditional",
        /// There is another warning, or the evidence is unreliable.
        Conditional = "conditional",
    }
}

string_enum! {
    /// Whether a key signed books other than those presented, as far as the pinned witnesses know.
    Suppression {
        /// Every checkpoint was witnessed in time, and they run to the end of the period or of a retired key.
        RuledOut = "ruled-out",
        /// Neither shown nor ruled out.
        Unchecked = "unchecked",
        /// The key's signatures prove a fork or an omitted epoch.
        Detected = "detected",
    }
}

string_enum! {
    /// How one epoch in the books compares with the witness.
    EpochState {
        /// The epoch is in the books, and no witness responded.
        Unchecked = "unchecked",
        /// The epoch is in the books, and the witness has the same checkpoint.
        Witnessed = "witnessed",
        /// The epoch is in the books, and the witness does not have it.
        NotAnchored = "not-anchored",
        /// The witness has the epoch, and the books do not.
        Missing = "missing",
        /// The key signed a checkpoint that contradicts the epoch.
        Forked = "forked",
    }
}

impl Suppression {
    /// Returns the worst of `results`, or `Unchecked` if there are none.
    pub(super) fn select_worst(results: impl Iterator<Item = Self>) -> Self {
        let worse = |a, b| match (a, b) {
            (Self::Detected, _) | (_, Self::Detected) => Self::Detected,
            (Self::Unchecked, _) | (_, Self::Unchecked) => Self::Unchecked,
            (Self::RuledOut, Self::RuledOut) => Self::RuledOut,
        };
        results.reduce(worse).unwrap_or(Self::Unchecked)
    }
}

/// The account, rail and period that an audit covers.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Scope {
    /// The stated account, else the extract's.
    pub account: Option<String>,
    /// The stated rail, else the extract's.
    pub rail: Option<String>,
    /// The pinned rail key.
    pub rail_key: Option<PublicKey>,
    /// The stated period, else the extracts' windows, else the span of the books.
    pub period: Option<Period>,
    /// Whether the auditor stated both of its ends.
    pub period_stated: bool,
    /// How far apart a row and its receipt may lie, if that was stated.
    pub booking_lag_ms: Option<u64>,
    /// The rail's evidence that was reconciled.
    pub windows: Vec<Window>,
}

/// One extract, or a plain export.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    /// The extract's file; `None` for an export.
    pub file: Option<String>,
    /// The covered period; `None` for an export that is compared with every receipt.
    pub period: Option<Period>,
    /// Whether the extract verifies under a pinned rail key.
    pub authenticated: bool,
    /// The pinned key under which the extract verifies.
    pub signer: Option<PublicKey>,
    /// The clock skew tolerance.
    pub allowance_ms: u64,
    /// The number of rows.
    pub rows: usize,
}

/// The numbers of objects in an audit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Counts {
    /// Receipts that could be decoded. One that is presented twice counts twice.
    pub receipts: usize,
    /// Receipts that verify under a pinned issuer key.
    pub attested: usize,
    /// Attested receipts that moved no money.
    pub aborted: usize,
    /// Settled receipts that are in no usable extract's window.
    pub unreconciled: usize,
    /// Rows that were reconciled.
    pub settlements: usize,
    /// Refs with one row and one receipt that agree.
    pub matched: usize,
    /// Rows and receipts left undecided: near a window boundary, or in transit.
    pub deferred: usize,
    /// Checkpoints that could be decoded.
    pub checkpoints: usize,
    /// Distinct manifests.
    pub manifests: usize,
    /// Countersignatures.
    pub countersignatures: usize,
}

/// The reconciled money of one currency, in minor units.
///
/// `settled + settled_outside_period - settled_in_transit - unaccounted` equals
/// `receipted + receipted_outside_period - receipted_in_transit - unsettled`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CurrencyTotal {
    /// The currency.
    pub currency: String,
    /// The number of decimal places in major units, if known.
    pub decimals: Option<u8>,
    /// The sum of the settled receipts that are dated in the period.
    #[serde(serialize_with = "decimal")]
    pub receipted: Amount,
    /// The sum of the rows that are dated in the period.
    #[serde(serialize_with = "decimal")]
    pub settled: Amount,
    /// What was settled beyond its receipts, ref by ref.
    #[serde(serialize_with = "decimal")]
    pub unaccounted: Amount,
    /// What was receipted beyond its settlements, ref by ref.
    #[serde(serialize_with = "decimal")]
    pub unsettled: Amount,
    /// The receipts that are dated outside the period and were reconciled in this audit.
    #[serde(serialize_with = "decimal")]
    pub receipted_outside_period: Amount,
    /// The rows that are dated outside the period and were reconciled in this audit.
    #[serde(serialize_with = "decimal")]
    pub settled_outside_period: Amount,
    /// The receipts that have no row yet and are undecided.
    #[serde(serialize_with = "decimal")]
    pub receipted_in_transit: Amount,
    /// The rows that have no receipt yet and are undecided.
    #[serde(serialize_with = "decimal")]
    pub settled_in_transit: Amount,
}

impl CurrencyTotal {
    /// Returns the non-zero amounts that are in transit or dated outside the period, with labels.
    pub fn list_adjustments(&self) -> impl Iterator<Item = (&'static str, &Amount)> {
        let adjustments = [
            (
                "Receipted outside the period",
                &self.receipted_outside_period,
            ),
            ("Settled outside the period", &self.settled_outside_period),
            ("Receipted, in transit", &self.receipted_in_transit),
            ("Settled, in transit", &self.settled_in_transit),
        ];
        (adjustments.into_iter()).filter(|(_, amount)| **amount != Amount::ZERO)
    }

    /// Returns `amount` with this currency and its decimals, for display.
    pub fn money(&self, amount: &Amount) -> Money<'_> {
        Money::new(amount, &self.currency).with_decimals(self.decimals)
    }
}

fn decimal<S: Serializer>(amount: &Amount, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(amount)
}

/// One issuer key's chain.
#[derive(Debug, Clone, Serialize)]
pub struct AuditedIssuer {
    /// The key.
    pub key: PublicKey,
    /// Whether the key's owner hid other books.
    pub suppression: Suppression,
    /// A witness that supports `suppression`, if one returned a valid history.
    pub witness: Option<WitnessSummary>,
    /// The key's epochs in the books, and the witnessed epochs that are missing from them.
    pub epochs: Vec<AuditedEpoch>,
}

/// A summary of the history that a witness signed for one key.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WitnessSummary {
    /// The witness's key.
    pub key: PublicKey,
    /// The size of the witness's log at `time_ms`.
    pub tree_size: u64,
    /// That log's root.
    pub root: Hash,
    /// The time of the response, by the witness's clock.
    pub time_ms: u64,
    /// The first epoch that the witness has for the key.
    pub genesis: Option<EpochClaim>,
    /// The longest that an audited epoch waited to be registered, counted as for the allowed delay.
    pub longest_delay_ms: Option<u64>,
    /// The cosigners of that log, if a quorum was required.
    pub cosigned: Vec<VerifiedCosignature>,
}

/// One epoch of one key.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AuditedEpoch {
    /// The epoch number.
    pub epoch: u64,
    /// The epoch's window.
    #[serde(flatten)]
    pub period: Period,
    /// The checkpoint's hash.
    pub hash: Hash,
    /// The checkpoint's receipt count, if the checkpoint is in the books.
    pub receipt_count: Option<u64>,
    /// The result of the comparison with the witness.
    pub state: EpochState,
}
