//! Checks each receipt's own claims, and the chain of one key's receipts.

use std::{io, ops::Range};

use cedulon_books::{ObjectLocation, Settlement};
use cedulon_core::{
    format::{Hash, PublicKey},
    objects::{Outcome, Signed, SpendReceipt, is_amount},
};
use itertools::Itertools;

use super::{
    carried::CarriedInput,
    code::Code,
    findings::Collector,
    records::{Attribution, Description, FirstByKey, Link, Names, Payment, Receipt, Records},
};

struct Rule {
    is_violated: fn(&SpendReceipt) -> bool,
    code: Code,
    is_failure: bool,
    message: &'static str,
}

/// The rules for a receipt's own claims. All are evaluated, so that one violation does not hide
/// another.
const RULES: [Rule; 6] = [
    Rule {
        is_violated: |receipt| !is_amount(&receipt.amount),
        code: Code::MalformedAmount,
        is_failure: true,
        message: "has an amount that is not minor units in decimal digits",
    },
    Rule {
        is_violated: |receipt| receipt.outcome == Outcome::Settled && receipt.payment_ref.is_none(),
        code: Code::SettledWithoutRef,
        is_failure: true,
        message: "is settled, and its x402PaymentRef is null",
    },
    Rule {
        is_violated: |receipt| receipt.no_manifest != receipt.manifest_hash.is_none(),
        code: Code::ManifestFlagMismatch,
        is_failure: true,
        message: "has a noManifest flag that contradicts its manifestHash",
    },
    Rule {
        is_violated: |receipt| {
            Link::from_claim(receipt.manifest_hash.as_deref()) == Link::Malformed
        },
        code: Code::MalformedManifestHash,
        is_failure: true,
        message: "has a manifestHash that is not 64 lowercase hex digits",
    },
    Rule {
        is_violated: |receipt| !Hash::is_short_hex(&receipt.policy_hash),
        code: Code::MalformedPolicyHash,
        is_failure: true,
        message: "has a policyHash that is not 64 lowercase hex digits",
    },
    Rule {
        is_violated: |receipt| {
            receipt.policy_hash.len() < 64 && Hash::is_short_hex(&receipt.policy_hash)
        },
        code: Code::MalformedPolicyHash,
        is_failure: false,
        message: "has a policyHash shorter than 64 digits",
    },
];

/// Converts `signed` to a record with only the fields that the checks need.
pub(super) fn compact_receipt(
    signed: Signed<SpendReceipt>,
    location: ObjectLocation,
    attribution: Attribution,
    carries_other_key: bool,
    names: &mut Names,
) -> Receipt {
    let (hash, claims) = (signed.hash(), signed.into_claims());
    let violation_bit =
        |(rule_index, rule): (usize, &Rule)| u8::from((rule.is_violated)(&claims)) << rule_index;
    let broken_rules = RULES.iter().enumerate().map(violation_bit).sum();
    let has_ref = claims.payment_ref.is_some();
    let nonce_hash = Hash::of(claims.nonce.as_bytes());
    let as_row = Settlement {
        reference: claims.payment_ref.unwrap_or(claims.nonce),
        amount: claims.amount,
        currency: claims.currency,
        timestamp_ms: claims.timestamp_ms,
        beneficiary: Some(claims.payee),
    };
    Receipt {
        payment: Payment::new(&as_row, names),
        hash,
        prev: Link::from_claim(claims.prev_receipt_hash.as_deref()),
        manifest: Link::from_claim(claims.manifest_hash.as_deref()).hash(),
        nonce: std::array::from_fn(|index| nonce_hash.0[index]),
        payer: names.intern(&claims.payer),
        policy: names.intern(&claims.policy_hash),
        file: names.intern(&location.file),
        position: location.position,
        attribution,
        settled: claims.outcome == Outcome::Settled,
        has_ref,
        broken_rules,
        carries_other_key,
    }
}

pub(super) fn check_receipt_claims(records: &Records, out: &mut Collector) -> io::Result<()> {
    for index in records
        .receipts
        .range_with_attribution(Attribution::BadSignature)
    {
        (out.failures).add_lazy(Code::ReceiptChainBreak, index, 0, |records, index, _| {
            records.describe_receipt(index, "has a signature that does not verify")
        });
    }
    for index in records
        .receipts
        .range_with_attribution(Attribution::OtherKey)
    {
        (out.failures).add_lazy(Code::IssuerKeyMismatch, index, 0, |records, index, _| {
            records.describe_receipt(index, "has the kid of no pinned issuer key")
        });
    }
    for entry in records.receipts.attested() {
        let (index, receipt) = entry?;
        let is_violated =
            |(rule_index, _): &(usize, &Rule)| receipt.broken_rules >> rule_index & 1 == 1;
        for (rule_index, rule) in RULES.iter().enumerate().filter(is_violated) {
            let list = match rule.is_failure {
                true => &mut out.failures,
                false => &mut out.warnings,
            };
            list.add_lazy(
                rule.code,
                index,
                rule_index,
                |records, index, rule_index| {
                    records.describe_receipt(index, RULES[rule_index].message)
                },
            );
        }
        if receipt.carries_other_key {
            (out.warnings).add_lazy(Code::CarriedKeyMismatch, index, 0, |records, index, _| {
                records.describe_receipt(
                    index,
                    "has a publicKeyPem that is not the key that signed it",
                )
            });
        }
    }
    Ok(())
}

/// Reports each of `key`'s receipts, those in `range`, that repeats the nonce of another, in this
/// period or a previous one.
pub(super) fn check_nonces(
    records: &Records,
    key: PublicKey,
    range: Range<usize>,
    carried: &CarriedInput,
    out: &mut Collector,
) -> io::Result<()> {
    let receipts = &records.receipts;
    let mut by_nonce = FirstByKey::new(range.len());
    for entry in receipts.range(range) {
        let (index, receipt) = entry?;
        let Receipt { nonce, hash, .. } = receipt;
        let first = by_nonce.add(
            index,
            nonce,
            |other| Ok(receipts.get(other)?.nonce == nonce),
        )?;
        // One receipt that is presented twice is reported as a break in the chain.
        if first != index && receipts.get(first)?.hash != hash {
            (out.failures).add_lazy(
                Code::DuplicateNonce,
                index,
                first,
                |records, index, first| {
                    let first = records.receipts.get(first)?.payment;
                    let problem = format!("has the same nonce as that of {}", first.reference());
                    records.describe_receipt(index, &problem)
                },
            );
        } else if carried.repeats_nonce(key, index, &receipt) {
            (out.failures).add_lazy(Code::DuplicateNonce, index, 0, |records, index, _| {
                records.describe_receipt(index, "has the same nonce as one in a previous period")
            });
        }
    }
    Ok(())
}

/// Follows the links of the receipts in `range`, and returns each one's rank in the issuer's order.
///
/// The first must link to `start`. If `start` is `None`, its link is not checked.
pub(super) fn walk_chain(
    records: &Records,
    range: Range<usize>,
    start: Option<Link>,
    out: &mut Collector,
) -> io::Result<Vec<u32>> {
    let (base, len) = (range.start, range.len());
    let receipts = || {
        records
            .receipts
            .range(range.clone())
            .map_ok(|(index, receipt)| (index - base, receipt))
    };
    let has_hash = |hash| move |index| Ok(records.receipts.get(base + index)?.hash == hash);
    let mut by_hash = FirstByKey::new(len);
    let mut originals = Vec::with_capacity(len);
    for entry in receipts() {
        let (index, receipt) = entry?;
        originals.push(by_hash.add(index, receipt.hash, has_hash(receipt.hash))? as u32);
    }

    let mut next: Vec<Option<u32>> = vec![None; len];
    let (mut first, mut run_starts, mut previous_hash) = (None, Vec::new(), None);
    for entry in receipts() {
        let (index, receipt) = entry?;
        let mut report_break = |other: usize, describe| {
            (out.failures).add_lazy(
                Code::ReceiptChainBreak,
                base + index,
                base + other,
                describe,
            );
        };
        // Nearly every receipt follows the one before it in time, which needs no search.
        let parent = match (receipt.prev.hash(), previous_hash.replace(receipt.hash)) {
            (Some(hash), Some(previous_hash)) if hash == previous_hash => {
                Some(originals[index - 1] as usize)
            }
            (Some(hash), _) => by_hash.find(hash, has_hash(hash))?,
            (None, _) => None,
        };
        let may_start = start.map_or(first.is_none(), |start| start == receipt.prev);
        let slot = match parent {
            Some(parent) => Some(&mut next[parent]),
            None => (may_start && receipt.prev != Link::Malformed).then_some(&mut first),
        };
        match slot {
            _ if originals[index] as usize != index => {
                report_break(originals[index] as usize, describe_duplicate)
            }
            Some(Some(sibling)) => report_break(*sibling as usize, describe_branch),
            Some(vacant) => {
                *vacant = Some(index as u32);
                if parent.is_some() {
                    continue;
                }
            }
            None => report_break(index, describe_dangling_link),
        }
        run_starts.push(index as u32);
    }

    // An intact chain is one run. A broken chain is several runs, which are ordered by time.
    let run = |start| std::iter::successors(Some(start), |index| next[*index as usize]);
    let mut ranks = vec![0; len];
    for (index, rank) in run_starts.into_iter().flat_map(run).zip(0..) {
        ranks[index as usize] = rank;
    }
    Ok(ranks)
}

fn describe_duplicate(records: &Records, index: usize, original: usize) -> io::Result<Description> {
    let location = records.get_location(&records.receipts.get(original)?);
    records.describe_receipt(index, &format!("is presented twice, first at {location}"))
}

fn describe_branch(records: &Records, index: usize, sibling: usize) -> io::Result<Description> {
    let sibling = records.receipts.get(sibling)?.payment;
    let sibling = sibling.reference();
    let problem = format!("has the same prevReceiptHash as {sibling}, so the chain branches");
    records.describe_receipt(index, &problem)
}

fn describe_dangling_link(records: &Records, index: usize, _: usize) -> io::Result<Description> {
    let problem = match records.receipts.get(index)?.prev {
        Link::To(hash) => format!("follows {hash}, which is no verified receipt in the books"),
        Link::Null => "claims to be the issuer's first, and is not".into(),
        Link::Malformed => "has a prevReceiptHash that is not 64 lowercase hex digits".into(),
    };
    records.describe_receipt(index, &problem)
}
