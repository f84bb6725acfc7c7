use std::{borrow::Cow, io, path::PathBuf};

use serde::Serialize;

use super::{FileError, FilePosition, TrustFiles, scan::scan_messages};
use crate::artifacts::{
    ArtifactKind, ArtifactVerifier, Message, PaymentCount, PaymentCounter, VerifierConfig,
};

/// Each receipt uses about 200 bytes of memory until the count is computed.
const MAX_RECEIPTS: usize = 2_000_000;

/// The result of [`count_files`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct CountSummary {
    /// Whether no receipt was rejected.
    pub ok: bool,
    /// The bounds on the number of payments.
    #[serde(flatten)]
    pub count: PaymentCount,
    /// The number of counted receipts, including duplicates.
    pub receipts: usize,
    /// The number of offers, claims, and messages without an artifact.
    pub ignored: usize,
    /// Notes that apply to the entire count.
    pub notes: Vec<String>,
}

/// A receipt that is rejected, or that is counted but not linked to exactly one payment.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct ReceiptProblem {
    /// Whether the receipt is excluded from the count.
    #[serde(skip)]
    pub is_rejected: bool,
    /// The receipt's location in the input.
    #[serde(flatten)]
    pub position: FilePosition,
    /// The number of settlements that match the receipt.
    pub candidates: Option<usize>,
    /// The human-readable reason.
    pub detail: Cow<'static, str>,
}

/// Returns the count of payments that the receipts in `paths` prove. Calls `on_problem` with each
/// problem in input order, and `progress` with the processed and total byte counts.
///
/// # Errors
///
/// Returns [`FileError`] if a file is unreadable or invalid, a limit is exceeded, or `on_problem`
/// fails.
pub fn count_files(
    paths: &[PathBuf],
    trust: &TrustFiles,
    progress: impl FnMut(u64, u64),
    mut on_problem: impl FnMut(ReceiptProblem) -> io::Result<()>,
) -> Result<CountSummary, FileError> {
    let (files, mut notes) = (cedulon_books::list_input_files(paths)?, Vec::new());
    let mut config = trust.load(&files, &mut notes)?;
    notes.extend(apply_default_payees(&mut config).map(String::from));
    let verifier = ArtifactVerifier::new(config);
    let verify_receipts = |message: Message| {
        let reports = message.artifacts.iter().map(|artifact| {
            matches!(
                artifact.kind,
                Some(ArtifactKind::Receipt | ArtifactKind::DeliveryReceipt)
            )
            .then(|| verifier.verify(artifact))
        });
        reports.collect()
    };

    let (mut counter, mut receipts, mut ignored, mut ok) = (PaymentCounter::default(), 0, 0, true);
    scan_messages(&files, progress, verify_receipts, |position, report| {
        let Some(report) = report else {
            ignored += 1;
            return Ok(());
        };
        let is_rejected = !counter.add(&report);
        receipts += usize::from(!is_rejected);
        ok &= !is_rejected;
        if receipts > MAX_RECEIPTS {
            return Err(FileError::TooManyReceipts(MAX_RECEIPTS));
        }
        let detail = match is_rejected {
            true => (report.first_failure())
                .map(|(name, check)| format!("{name}: {}", check.detail).into()),
            false => report.ambiguity_reason(),
        };
        let Some(detail) = detail else { return Ok(()) };
        let (position, candidates) = (position.clone(), report.candidates);
        on_problem(ReceiptProblem {
            is_rejected,
            position,
            candidates,
            detail,
        })
        .map_err(FileError::Output)
    })?;
    Ok(CountSummary {
        ok,
        count: counter.count(),
        receipts,
        ignored,
        notes,
    })
}

/// Defaults `config.payees` to the signers that receive a settlement, and returns a note on which
/// payments are counted. A receipt names no payee, so a seller could otherwise claim its customers'
/// payments to others.
fn apply_default_payees(config: &mut VerifierConfig) -> Option<&'static str> {
    let Some(settlements) = &config.settlements else {
        return Some("only a settlement proves a payment, and none were given; add --settlements");
    };
    if !config.payees.is_empty() || !config.terms.is_empty() {
        return None;
    }
    let accounts = config.signers.iter().filter_map(|signer| signer.account());
    let paid_accounts = accounts.filter(|&account| settlements.has_payee(account));
    config.payees = paid_accounts.map(|account| account.to_string()).collect();
    Some(match config.payees.is_empty() {
        true => "a receipt names no payee, so payments to anybody count; add --pay-to or --terms",
        false => "only payments to the signers count; name other payees with --pay-to",
    })
}
