//! Checks what sellers signed: the manifest before a payment, and the countersignature after it.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
};

use cedulon_books::ObjectLocation;
use cedulon_core::{
    clock::display_ms,
    format::Hash,
    objects::{Manifest, Signed, is_amount},
};
use itertools::Itertools;

use super::{
    code::Code,
    findings::Collector,
    pins::Pins,
    records::{Attribution, Link, Receipt, Records, is_same_party, normalize_party},
};

/// The manifests and countersignatures in the books.
#[derive(Default)]
pub(super) struct SellerObjects {
    /// Sorted by hash.
    pub(super) manifests: Vec<PresentedManifest>,
    /// Sorted by receipt hash.
    pub(super) countersignatures: Vec<PresentedCountersignature>,
}

pub(super) struct PresentedManifest {
    pub(super) hash: Hash,
    attribution: Attribution,
    terms: Manifest,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PresentedCountersignature {
    pub(super) receipt: Hash,
    pub(super) attribution: Attribution,
    pub(super) delivered: Option<Hash>,
    pub(super) location: ObjectLocation,
}

impl PresentedManifest {
    pub(super) fn new(signed: Signed<Manifest>, attribution: Attribution) -> Self {
        let (hash, mut terms) = (signed.hash(), signed.into_claims());
        (terms.description, terms.cancel_condition) = Default::default();
        Self {
            hash,
            attribution,
            terms,
        }
    }

    pub(super) fn names_payee(&self) -> bool {
        self.terms.payee.is_some()
    }

    /// Whether the manifest binds its receipts. A receipt names it by hash, so it does even if the
    /// signer is unknown.
    fn is_binding(&self) -> bool {
        !matches!(
            self.attribution,
            Attribution::BadSignature | Attribution::OtherKey
        )
    }

    fn check(&self, out: &mut Collector) {
        let Self { hash, terms, .. } = self;
        if !self.is_binding() {
            let detail = "it verifies under no pinned manifest key, so its terms were not compared";
            return out.failures.add(Code::ManifestKeyMismatch, hash, detail);
        }
        if self.attribution == Attribution::Unpinned {
            let detail = "no manifest key is pinned, so its signature was not checked";
            (out.warnings).add(Code::UnauthenticatedManifest, hash, detail);
        }
        if !is_amount(&terms.amount) {
            let detail = format!("the manifest's price is {:?}", terms.amount);
            out.failures.add(Code::MalformedAmount, hash, detail);
        }
        let acceptance = &terms.acceptance_criteria_hash;
        if acceptance.parse::<Hash>().is_err() {
            let list = match Hash::is_short_hex(acceptance) {
                true => &mut out.warnings,
                false => &mut out.failures,
            };
            let detail = format!("its acceptanceCriteriaHash is {acceptance:?}");
            list.add(Code::MalformedAcceptanceCriteriaHash, hash, detail);
        }
        if Link::from_claim(terms.ap2_mandate_hash.as_deref()) == Link::Malformed {
            let detail = "its ap2MandateHash is not 64 lowercase hex digits";
            (out.failures).add(Code::MalformedApTwoMandateHash, hash, detail);
        }
    }

    fn expired_before(&self, receipt: &Receipt) -> bool {
        receipt.payment.time_ms > self.terms.expires_at_ms
    }

    /// Describes each term that `receipt` violates. Text is truncated, since a million receipts may
    /// name one manifest.
    fn describe_violations(&self, receipt: &Receipt, records: &Records) -> Vec<String> {
        let (terms, payment) = (&self.terms, &receipt.payment);
        let mut violations = Vec::new();
        let paid = (payment.amount_text(), records.names.get(payment.currency));
        if paid != (&terms.amount, &terms.currency) {
            let currency = format!("{:.200}", terms.currency);
            let price = records.format_money(format_args!("{:.200}", terms.amount), &currency);
            violations.push(format!("the price is {price}"));
        }
        if self.expired_before(receipt) {
            violations.push(format!(
                "the offer ended at {}",
                display_ms(terms.expires_at_ms)
            ));
        }
        let payee = records.names.get_party(payment);
        if let Some(seller) = terms
            .payee
            .as_ref()
            .filter(|seller| !is_same_party(seller, payee))
        {
            violations.push(format!("the payee is \"{seller:.200}\", not {payee:?}"));
        }
        violations
    }
}

impl SellerObjects {
    fn find_manifest_index(&self, hash: &Hash) -> Option<usize> {
        (self.manifests)
            .binary_search_by_key(&hash, |manifest| &manifest.hash)
            .ok()
    }

    /// Returns the manifest with `hash`, unless it is absent or rejected.
    pub(super) fn find_manifest(&self, hash: &Hash) -> Option<&PresentedManifest> {
        Some(&self.manifests[self.find_manifest_index(hash)?])
            .filter(|manifest| manifest.is_binding())
    }
}

pub(super) fn check_seller_objects(
    pins: &Pins,
    trade: &SellerObjects,
    records: &Records,
    out: &mut Collector,
) -> io::Result<()> {
    check_manifests(trade, records, out)?;
    check_countersignatures(pins, trade, records, out)?;
    check_payee_pins(pins, records, out)
}

/// Reports payee keys that went unused, since a misspelt payee would silently skip its checks.
fn check_payee_pins(pins: &Pins, records: &Records, out: &mut Collector) -> io::Result<()> {
    let pinned: BTreeMap<_, _> = pins
        .payees()
        .map(|payee| (payee.to_lowercase(), payee))
        .collect();
    if pinned.is_empty() {
        return Ok(());
    }
    let payees = records
        .receipts
        .attested()
        .map_ok(|(_, receipt)| records.names.get_party(&receipt.payment));
    let paid: BTreeSet<_> = payees.try_collect()?;
    for payee in paid
        .iter()
        .filter(|payee| pins.get_payee_keys(payee).is_empty())
    {
        if let Some(pin) = pinned.get(&payee.to_lowercase()) {
            let detail = format!("receipts spell it {payee:?}, so its key was not used for them");
            out.warnings.add(Code::PayeeKeyUnused, pin, detail);
        }
    }
    let paid: BTreeSet<_> = paid.into_iter().map(normalize_party).collect();
    for payee in pins
        .payees()
        .filter(|payee| !paid.contains(&normalize_party(payee)))
    {
        let detail = format!("no receipt names the payee {payee:?}");
        out.notes.add(Code::PayeeKeyUnused, payee, detail);
    }
    Ok(())
}

fn check_manifests(
    trade: &SellerObjects,
    records: &Records,
    out: &mut Collector,
) -> io::Result<()> {
    let mut is_referenced = vec![false; trade.manifests.len()];
    for entry in records.receipts.attested() {
        let (index, receipt) = entry?;
        let Some(hash) = &receipt.manifest else {
            continue;
        };
        match trade.find_manifest_index(hash) {
            Some(manifest) => is_referenced[manifest] = true,
            None => {
                (out.warnings).add_lazy(Code::ManifestMissing, index, 0, |records, index, _| {
                    let hash = records.receipts.get(index)?.manifest.unwrap_or_default();
                    records.describe_receipt(index, &format!("names the manifest {hash}"))
                })
            }
        }
        let Some(manifest) = trade.find_manifest(hash) else {
            continue;
        };
        let violations = manifest.describe_violations(&receipt, records);
        if !violations.is_empty() {
            let problem = format!(
                "names the manifest {hash}, where {}",
                violations.join(", and ")
            );
            // An issuer may learn of an abort only after the expiry, and cannot date it back.
            let is_only_late = violations.len() == 1 && manifest.expired_before(&receipt);
            let list = match is_only_late && !receipt.settled {
                true => &mut out.notes,
                false => &mut out.failures,
            };
            list.push(
                Code::ManifestTermsMismatch,
                records.describe_receipt(index, &problem)?,
            );
        }
    }
    for (manifest, is_referenced) in trade.manifests.iter().zip(is_referenced) {
        manifest.check(out);
        if !is_referenced {
            let detail = "no verified receipt has this manifestHash";
            (out.warnings).add(Code::ManifestCoversNoReceipt, manifest.hash, detail);
        }
    }
    Ok(())
}

fn check_countersignatures(
    pins: &Pins,
    trade: &SellerObjects,
    records: &Records,
    out: &mut Collector,
) -> io::Result<()> {
    let countersignatures = &trade.countersignatures;
    if countersignatures.is_empty() && pins.payees().next().is_none() {
        return Ok(());
    }
    let mut is_matched = vec![false; countersignatures.len()];
    for entry in records.receipts.range(0..records.receipts.len()) {
        let (index, receipt) = entry?;
        let start = countersignatures
            .partition_point(|countersignature| countersignature.receipt < receipt.hash);
        let mut countersigned = false;
        for (countersignature, is_matched) in countersignatures[start..]
            .iter()
            .zip(&mut is_matched[start..])
        {
            if countersignature.receipt != receipt.hash {
                break;
            }
            // A receipt that is presented twice has had its countersignatures checked.
            if std::mem::replace(is_matched, true) {
                countersigned = true;
                break;
            }
            countersigned |= check_countersignature(countersignature, index, trade, records, out)?;
        }
        let expected = receipt.settled && matches!(receipt.attribution, Attribution::Verified(_));
        if expected
            && !countersigned
            && !pins
                .get_payee_keys(records.names.get_party(&receipt.payment))
                .is_empty()
        {
            (out.warnings).add_lazy(Code::CountersignMissing, index, 0, |records, index, _| {
                records.describe_receipt(index, "has no countersignature by its payee's key")
            });
        }
    }
    for (countersignature, _) in countersignatures
        .iter()
        .zip(is_matched)
        .filter(|(_, is_matched)| !is_matched)
    {
        let PresentedCountersignature {
            receipt, location, ..
        } = countersignature;
        let detail = format!("it covers the receipt {receipt}, which is not in the books");
        out.failures.add(Code::CountersignBad, location, detail);
    }
    Ok(())
}

/// Checks `countersignature` against the receipt at `index`. Returns whether the payee's pinned key
/// signed it.
fn check_countersignature(
    countersignature: &PresentedCountersignature,
    index: usize,
    trade: &SellerObjects,
    records: &Records,
    out: &mut Collector,
) -> io::Result<bool> {
    match countersignature.attribution {
        Attribution::Verified(_) => {}
        Attribution::UnreadableKey | Attribution::Carried => return Ok(false),
        Attribution::Unpinned => {
            (out.warnings).add_lazy(
                Code::UnauthenticatedCountersigner,
                index,
                0,
                |records, index, _| {
                    let payee = records
                        .names
                        .get_party(&records.receipts.get(index)?.payment);
                    let problem = format!("is countersigned, and no key is pinned for {payee:?}");
                    records.describe_receipt(index, &problem)
                },
            );
            return Ok(false);
        }
        Attribution::BadSignature | Attribution::OtherKey => {
            (out.failures).add_lazy(Code::CountersignBad, index, 0, |records, index, _| {
                records.describe_receipt(index, "has a countersignature that is not its payee's")
            });
            return Ok(false);
        }
    }
    let manifest = records
        .receipts
        .get(index)?
        .manifest
        .and_then(|hash| trade.find_manifest(&hash));
    let agreed =
        manifest.and_then(|manifest| manifest.terms.acceptance_criteria_hash.parse::<Hash>().ok());
    if let Some((agreed, delivered)) = agreed
        .zip(countersignature.delivered)
        .filter(|(a, b)| a != b)
    {
        let problem = format!("was for {agreed}, and its payee signed for delivering {delivered}");
        (out.failures).push(
            Code::DeliveryMismatch,
            records.describe_receipt(index, &problem)?,
        );
    }
    Ok(true)
}
