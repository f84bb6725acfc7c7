//! The text that the terminal and HTML reports share.

use std::{collections::BTreeMap, fmt};

use cedulon_core::{
    clock::{display_duration, display_ms},
    html::format_count,
    objects::Amount,
    scitt::EpochClaim,
};

use super::{
    code::Code,
    report::{Counts, CurrencyTotal, Guarantee, Report, Suppression, Window, WitnessSummary},
};

const MAX_HEADLINE_CURRENCIES: usize = 3;

/// Formats the sum of one `column` of `totals` in each currency. Returns `None` if all are zero.
pub fn format_nonzero_sums<'a>(
    totals: impl Iterator<Item = &'a CurrencyTotal>,
    column: fn(&CurrencyTotal) -> &Amount,
) -> Option<String> {
    let mut sums = BTreeMap::new();
    for total in totals.filter(|total| *column(total) != Amount::ZERO) {
        sums.entry(&total.currency)
            .or_insert((total, Amount::ZERO))
            .1 += column(total);
    }
    let parts = sums
        .values()
        .map(|(total, sum)| total.money(sum).to_string());
    let more = (sums.len() > MAX_HEADLINE_CURRENCIES).then(|| "more".into());
    let parts: Vec<_> = parts.take(MAX_HEADLINE_CURRENCIES).chain(more).collect();
    (!parts.is_empty()).then(|| parts.join(" and "))
}

impl Report {
    /// Returns the result in one sentence, with the money that is unaccounted for.
    pub fn headline(&self) -> String {
        let sums = |column| format_nonzero_sums(self.totals.iter(), column);
        let compared = !self
            .warnings
            .codes()
            .any(|code| code == Code::SettlementComparisonSkipped);
        match (
            sums(|total| &total.unaccounted),
            sums(|total| &total.unsettled),
        ) {
            (Some(sums), _) => format!("{sums} left the account and is unaccounted for."),
            (None, Some(sums)) => format!("The books claim {sums} that the rail does not show."),
            _ if !compared => "Not all payments could be compared with the books.".into(),
            _ if !self.ok => {
                "No amount is shown to be unaccounted for, but the findings below fail the audit."
                    .into()
            }
            _ if self.counts.deferred > 0 => format!(
                "No amount is shown to be unaccounted for, with {} still undecided.",
                format_count(self.counts.deferred, "payment")
            ),
            _ => "No money is unaccounted for.".into(),
        }
    }

    /// Returns a label, a value and a sentence that state how reliable the result is. The text for
    /// a failed audit avoids the word "guarantee", which would read as a pass.
    pub fn assurance(&self) -> [&'static str; 3] {
        match (self.ok, self.guarantee) {
            (true, Guarantee::Unconditional) => [
                "Guarantee",
                "unconditional",
                "Every payment on the signed extract has its receipt, and every receipt in that time its payment.",
            ],
            (true, Guarantee::Conditional) => [
                "Guarantee",
                "conditional",
                "The result holds only if the warnings prove harmless.",
            ],
            (false, Guarantee::Unconditional) => [
                "Evidence",
                "enough to show the failure",
                "The findings rest on a signed extract for the whole period.",
            ],
            (false, Guarantee::Conditional) => [
                "Evidence",
                "incomplete",
                "Some is missing or in doubt, so there may be more than these findings.",
            ],
        }
    }

    /// Returns a sentence that explains [`Self::suppression`].
    pub fn suppression_meaning(&self) -> &'static str {
        match self.suppression {
            Suppression::Detected => "The issuer's own signatures show books other than these.",
            Suppression::RuledOut => {
                "The witness recorded these books in time, and no others for the period."
            }
            Suppression::Unchecked
                if self.issuers.iter().all(|issuer| issuer.witness.is_none()) =>
            {
                "No witness vouched that these are the issuer's only books."
            }
            Suppression::Unchecked => {
                "The witness did not record all the period's books in time, so others may exist."
            }
        }
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.file.as_deref().unwrap_or("a plain export"))?;
        if let Some(period) = self.period {
            write!(f, ", {period}")?;
        }
        // The key may be the auditor's own, as on a chain, so the text does not name its owner.
        match self.signer {
            Some(key) => write!(f, ", signed by the pinned key {key}")?,
            None => f.write_str(", not authenticated")?,
        }
        match self.allowance_ms {
            0 => Ok(()),
            ms => write!(f, ", clock allowance {}", display_duration(ms)),
        }
    }
}

impl Counts {
    /// Returns a label and a list of counts for the books, and for the reconciliation.
    pub fn summary(&self) -> [(&'static str, String); 2] {
        let format_counts = |counts: &[(usize, &str)]| {
            let shown = counts
                .iter()
                .enumerate()
                .filter(|(index, (count, _))| *index < 2 || *count > 0);
            let parts = shown.map(|(_, (count, name))| format!("{name} {count}"));
            parts.collect::<Vec<_>>().join(", ")
        };
        let books = [
            (self.receipts, "receipts"),
            (self.checkpoints, "checkpoints"),
            (self.manifests, "manifests"),
            (self.countersignatures, "countersignatures"),
            (self.aborted, "aborted receipts"),
            (self.receipts - self.attested, "unverified receipts"),
        ];
        let reconciled = [
            (self.settlements, "settlements"),
            (self.matched, "matched"),
            (self.deferred, "undecided"),
            (self.unreconciled, "receipts outside the time reconciled"),
        ];
        [
            ("Books", format_counts(&books)),
            ("Reconciled", format_counts(&reconciled)),
        ]
    }
}

impl WitnessSummary {
    /// Returns a one-line description of the witness's history.
    pub fn summary(&self) -> String {
        let mut prefix = format!("as of {}", display_ms(self.time_ms));
        if !self.cosigned.is_empty() {
            let names: Vec<_> = self
                .cosigned
                .iter()
                .map(|cosigner| cosigner.name.as_str())
                .collect();
            prefix += &format!(" (cosigned by {})", names.join(", "));
        }
        let Some(EpochClaim { epoch, hash, .. }) = self.genesis else {
            return format!("{prefix}, no checkpoint of this key");
        };
        let delay = self.longest_delay_ms.map(display_duration);
        let delay = delay.map(|delay| format!("; longest delay before registration {delay}"));
        format!(
            "{prefix}, genesis epoch {epoch} ({hash}){}",
            delay.unwrap_or_default()
        )
    }
}
