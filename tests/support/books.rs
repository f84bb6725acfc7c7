//! Valid books with their extract, and helpers that corrupt them.

use std::{collections::BTreeMap, fs, path::Path};

use cedulon_books::{Extract, ExtractScope, Reader, Settlement, SignedExtract};
use cedulon_core::{
    format::{Hash, SecretKey, Signer},
    objects::{
        Amount, Checkpoint, Countersignature, Manifest, Outcome, Signed, SpendReceipt, parse_amount,
    },
};
use cedulon_verifier::audit::{Evidence, Findings, Report, Terms, audit};

use super::derive_test_key;

pub(crate) const START: u64 = 1_700_000_000_000;
pub(crate) const HOUR: u64 = 3_600_000;

pub(crate) const DAY: u64 = 24 * HOUR;
/// The flag that disables the delay check, since a real witness registers these books years after
/// [`START`].
pub(crate) const ANY_DELAY: &str = "--max-delay 36500d";
pub(crate) const ANY_DELAY_MS: u64 = 36_500 * DAY;

pub(crate) fn issuer_secret_key() -> SecretKey {
    derive_test_key(1)
}

pub(crate) fn rail_secret_key() -> SecretKey {
    derive_test_key(2)
}

/// Returns a settled, unlinked receipt for `100 + number` USD with the ref `tx-NUMBER`.
pub(crate) fn build_spend_receipt(number: u64, timestamp_ms: u64) -> SpendReceipt {
    SpendReceipt {
        payer: "agent".into(),
        payee: "seller".into(),
        amount: (100 + number).to_string(),
        currency: "USD".into(),
        policy_hash: Hash::of(b"policy").to_string(),
        manifest_hash: None,
        no_manifest: true,
        payment_ref: Some(format!("tx-{number}")),
        timestamp_ms,
        nonce: format!("{number:032x}"),
        prev_receipt_hash: None,
        outcome: Outcome::Settled,
    }
}

/// Returns the extract row for `receipt`, or `None` if it is not settled or has no ref.
pub(crate) fn build_settlement_row(receipt: &SpendReceipt) -> Option<Settlement> {
    let settled = receipt.outcome == Outcome::Settled;
    Some(Settlement {
        reference: receipt.payment_ref.clone().filter(|_| settled)?,
        amount: receipt.amount.clone(),
        currency: receipt.currency.clone(),
        timestamp_ms: receipt.timestamp_ms,
        beneficiary: None,
    })
}

/// Returns a manifest for the deliverable `goods` that matches `receipt` and expires at its
/// timestamp.
pub(crate) fn build_matching_manifest(receipt: &SpendReceipt) -> Manifest {
    Manifest {
        description: receipt.nonce.clone(),
        amount: receipt.amount.clone(),
        currency: receipt.currency.clone(),
        acceptance_criteria_hash: Hash::of(b"goods").to_string(),
        cancel_condition: "none".into(),
        expires_at_ms: receipt.timestamp_ms,
        ap2_mandate_hash: None,
        payee: Some(receipt.payee.clone()),
    }
}

pub(crate) fn bind_manifest(receipt: &mut SpendReceipt, manifest: &Signed<Manifest>) {
    (receipt.manifest_hash, receipt.no_manifest) = (Some(manifest.hash().to_string()), false);
}

pub(crate) fn countersign_receipt(
    receipt: &Signed<SpendReceipt>,
    delivered: &[u8],
    payee: &dyn Signer,
) -> Signed<Countersignature> {
    let claims = Countersignature {
        receipt_cose: receipt.bytes().to_vec(),
        delivered_hash: Some(Hash::of(delivered)),
    };
    Signed::sign(claims, payee).unwrap()
}

pub(crate) fn build_extract_scope(window_start_ms: u64, window_end_ms: u64) -> ExtractScope {
    ExtractScope {
        account_id: "acct".into(),
        rail_id: "bank".into(),
        window_start_ms,
        window_end_ms,
        clock_skew_ms: None,
    }
}

/// Returns the checkpoint of the one-hour `epoch`, counted from 1, over the `receipts` in that
/// hour.
pub(crate) fn build_hourly_checkpoint(
    epoch: u64,
    receipts: &[Signed<SpendReceipt>],
    previous: Option<&Signed<Checkpoint>>,
) -> Checkpoint {
    let (start_ms, end_ms) = (START + (epoch - 1) * HOUR, START + epoch * HOUR);
    let is_in_epoch =
        |signed: &&Signed<SpendReceipt>| (start_ms..end_ms).contains(&signed.claims().timestamp_ms);
    let epoch_receipts: Vec<_> = receipts.iter().filter(is_in_epoch).collect();
    let mut totals = BTreeMap::<_, Amount>::new();
    for receipt in epoch_receipts.iter().map(|signed| signed.claims()) {
        if receipt.outcome == Outcome::Settled {
            *totals.entry(receipt.currency.clone()).or_default() +=
                parse_amount(&receipt.amount).unwrap_or_default();
        }
    }
    Checkpoint {
        epoch,
        start_ms,
        end_ms,
        receipt_count: epoch_receipts.len() as u64,
        chain_head_hash: epoch_receipts.last().map(|last| last.hash().to_string()),
        totals: Some(
            totals
                .into_iter()
                .map(|(name, sum)| (name, sum.to_string()))
                .collect(),
        ),
        prev_checkpoint_hash: previous.map(|previous| previous.hash().to_string()),
    }
}

/// The inputs of one audit.
#[derive(Clone)]
pub(crate) struct AuditCase {
    pub receipts: Vec<Signed<SpendReceipt>>,
    pub checkpoints: Vec<Signed<Checkpoint>>,
    /// Additional COSE objects, or arbitrary bytes, appended after the checkpoints.
    pub extra_objects: Vec<Vec<u8>>,
    pub extracts: Vec<Extract>,
    pub later_checkpoints: Vec<Signed<Checkpoint>>,
    pub terms: Terms,
}

impl AuditCase {
    /// Returns three one-hour epochs with two payments each: `tx-0` to `tx-5`.
    pub(crate) fn honest() -> Self {
        Self::with_receipts(|_| {})
    }

    /// Like [`Self::honest`], but applies `change` to the receipts before it derives the
    /// checkpoints and the extract.
    pub(crate) fn with_receipts(change: impl FnOnce(&mut Vec<SpendReceipt>)) -> Self {
        let mut spends = (0..6)
            .map(|n| build_spend_receipt(n, START + HOUR / 4 + n * HOUR / 2))
            .collect();
        change(&mut spends);
        Self::from_spends(&issuer_secret_key(), spends, 3)
    }

    pub(crate) fn from_spends(signer: &dyn Signer, spends: Vec<SpendReceipt>, hours: u64) -> Self {
        let extract = Extract {
            scope: build_extract_scope(START, START + hours * HOUR),
            settlements: spends.iter().filter_map(build_settlement_row).collect(),
        };
        let mut receipts: Vec<Signed<SpendReceipt>> = Vec::new();
        for mut spend in spends {
            spend.prev_receipt_hash = spend
                .prev_receipt_hash
                .or(receipts.last().map(|last| last.hash().to_string()));
            receipts.push(Signed::sign_unvalidated(spend, signer).unwrap());
        }
        let mut checkpoints = Vec::new();
        for epoch in 1..=hours {
            let claims = build_hourly_checkpoint(epoch, &receipts, checkpoints.last());
            checkpoints.push(Signed::sign(claims, signer).unwrap());
        }
        let terms = Terms {
            issuer_keys: vec![signer.public_key().into()],
            rail_key: Some(rail_secret_key().public_key().into()),
            account: Some("acct".into()),
            rail: Some("bank".into()),
            from_ms: Some(START),
            to_ms: Some(START + hours * HOUR),
            no_witness: true,
            ..Terms::default()
        };
        Self {
            receipts,
            checkpoints,
            extra_objects: Vec::new(),
            extracts: vec![extract],
            later_checkpoints: Vec::new(),
            terms,
        }
    }

    pub(crate) fn rows_mut(&mut self) -> &mut Vec<Settlement> {
        &mut self.extracts[0].settlements
    }

    /// Applies `change` to the checkpoint at `index`, and relinks and signs the later ones.
    pub(crate) fn edit_checkpoint(&mut self, index: usize, change: impl FnOnce(&mut Checkpoint)) {
        let mut claims = self.checkpoints[index].claims().clone();
        change(&mut claims);
        self.checkpoints[index] = Signed::sign_unvalidated(claims, &issuer_secret_key()).unwrap();
        for later_index in index + 1..self.checkpoints.len() {
            let claims = Checkpoint {
                prev_checkpoint_hash: Some(self.checkpoints[later_index - 1].hash().to_string()),
                ..self.checkpoints[later_index].claims().clone()
            };
            self.checkpoints[later_index] = Signed::sign(claims, &issuer_secret_key()).unwrap();
        }
    }

    /// Restricts the books, the extract and the period to `hours`, counted from 0.
    pub(crate) fn retain_hours(&mut self, hours: std::ops::Range<u64>) {
        let range_ms = START + hours.start * HOUR..START + hours.end * HOUR;
        self.receipts
            .retain(|signed| range_ms.contains(&signed.claims().timestamp_ms));
        self.checkpoints
            .retain(|signed| range_ms.contains(&signed.claims().start_ms));
        self.rows_mut()
            .retain(|row| range_ms.contains(&row.timestamp_ms));
        self.extracts[0].scope = build_extract_scope(range_ms.start, range_ms.end);
        (self.terms.from_ms, self.terms.to_ms) = (Some(range_ms.start), Some(range_ms.end));
    }

    pub(crate) fn encode_objects(&self) -> Vec<Vec<u8>> {
        let receipts = self.receipts.iter().map(|signed| signed.bytes().to_vec());
        let checkpoints = self
            .checkpoints
            .iter()
            .map(|signed| signed.bytes().to_vec());
        receipts
            .chain(checkpoints)
            .chain(self.extra_objects.clone())
            .collect()
    }

    /// Returns the receipts and checkpoints as a presented JSON bundle.
    pub(crate) fn to_presented_json(&self) -> serde_json::Value {
        let key = issuer_secret_key().public_key();
        serde_json::json!({
            "receipts": self.receipts.iter().map(|signed| signed.present(&key)).collect::<Vec<_>>(),
            "checkpoints": self.checkpoints.iter().map(|signed| signed.present(&key)).collect::<Vec<_>>(),
        })
    }

    pub(crate) fn build_evidence(&self) -> Evidence {
        let sign = |body| {
            (
                "extract".into(),
                SignedExtract::sign_unvalidated(body, &rail_secret_key()).unwrap(),
            )
        };
        Evidence {
            extracts: self.extracts.iter().map(sign).collect(),
            after: self.later_checkpoints.clone(),
            ..Evidence::default()
        }
    }

    pub(crate) fn audit(&self) -> Report {
        self.audit_with(self.build_evidence())
    }

    pub(crate) fn audit_with(&self, evidence: Evidence) -> Report {
        let books = self.encode_objects().concat();
        audit(
            &self.terms,
            Reader::new("books", &books[..]).unwrap(),
            evidence,
        )
        .unwrap()
    }

    /// Audits the contents `file` instead of the case's own books.
    pub(crate) fn audit_file(&self, file: impl ToString) -> Report {
        let file = file.to_string();
        audit(
            &self.terms,
            Reader::new("books", file.as_bytes()).unwrap(),
            self.build_evidence(),
        )
        .unwrap()
    }

    /// Writes `books.cbor`, `extract.json` and two public keys to `dir`, and returns the command
    /// line that audits them.
    pub(crate) fn write_files(&self, dir: &Path) -> String {
        fs::write(dir.join("books.cbor"), self.encode_objects().concat()).unwrap();
        fs::write(
            dir.join("extract.json"),
            self.build_evidence().extracts[0].1.to_json(),
        )
        .unwrap();
        fs::write(
            dir.join("issuer.pub"),
            issuer_secret_key().public_key().to_pem(),
        )
        .unwrap();
        fs::write(
            dir.join("rail.pub"),
            rail_secret_key().public_key().to_pem(),
        )
        .unwrap();
        let (from, to) = self.terms.from_ms.zip(self.terms.to_ms).unwrap();
        format!(
            "audit books.cbor --issuer-key issuer.pub --extract extract.json --rail-key rail.pub \
             --account acct --rail bank --from {from} --to {to} --no-witness"
        )
    }
}

/// Formats each finding as `CODE ID`.
pub(crate) fn format_findings(findings: &Findings) -> Vec<String> {
    findings
        .iter()
        .map(|finding| format!("{} {}", finding.code, finding.id))
        .collect()
}

/// Asserts exactly these findings and warnings. Each is `CODE`, `CODE ID` or `CODE ID: TEXT`, where
/// the detail must contain TEXT.
#[track_caller]
pub(crate) fn assert_findings(report: &Report, findings: &[&str], warnings: &[&str]) {
    for (actual, expected) in [(&report.findings, findings), (&report.warnings, warnings)] {
        let is_match = |(finding, expected): (cedulon_verifier::audit::Finding, &&str)| {
            let (name, text) = expected.split_once(": ").unwrap_or((expected, ""));
            let (code, id) = name.split_once(' ').unwrap_or((name, &finding.id));
            finding.code.name() == code && finding.id == id && finding.detail.contains(text)
        };
        let all_match = actual.len() == expected.len() && actual.iter().zip(expected).all(is_match);
        assert!(all_match, "expected {expected:#?}\nactual {actual:#?}");
    }
    assert_eq!(report.ok, findings.is_empty());
}
