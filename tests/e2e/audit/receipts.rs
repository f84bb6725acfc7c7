use cedulon_core::{
    format::{
        KeyError, Signer, cbor,
        cbor::{DecodeMode, Value},
        cose,
        cose::Sign1,
    },
    objects::{Outcome, Signed},
};
use cedulon_verifier::audit::{Guarantee, Pin};

use crate::support::{books::*, derive_test_key};

#[test]
fn honest_books_pass_in_any_order() {
    // The issuer's clock moved backwards, so only the links determine the last receipt.
    let mut case = AuditCase::with_receipts(|spends| spends[1].timestamp_ms = START);
    case.receipts.rotate_left(2);
    case.checkpoints.swap(0, 1);
    let report = case.audit();
    assert_findings(&report, &[], &[]);
    assert_eq!(
        (report.guarantee, report.counts.matched),
        (Guarantee::Unconditional, 6)
    );
}

#[test]
fn a_receipt_with_an_invalid_signature_is_not_counted() {
    let mut case = AuditCase::honest();
    let mut bytes = case.receipts.pop().unwrap().bytes().to_vec();
    *bytes.last_mut().unwrap() ^= 1;
    case.extra_objects.push(bytes);
    let findings = [
        "settlement-without-receipt tx-5: 1.05 USD",
        "receipt-chain-break tx-5: signature",
        "checkpoint-total-mismatch epoch-3: counts 2 receipts, and the books hold 1",
        "checkpoint-total-mismatch epoch-3: 1.05 USD less",
        "checkpoint-head-mismatch epoch-3",
    ];
    assert_findings(&case.audit(), &findings, &[]);
}

#[test]
fn a_receipt_by_another_key_covers_no_settlement() {
    let mut case = AuditCase::honest();
    let forged = build_spend_receipt(9, START);
    case.rows_mut().extend(build_settlement_row(&forged));
    case.receipts
        .push(Signed::sign(forged, &derive_test_key(9)).unwrap());
    let report = case.audit();
    assert_findings(
        &report,
        &[
            "issuer-key-mismatch tx-9",
            "settlement-without-receipt tx-9",
        ],
        &[],
    );
    assert_eq!(report.guarantee, Guarantee::Conditional);
}

#[test]
fn an_edited_copy_of_the_claims_is_rejected() {
    let case = AuditCase::honest();
    let mut books = case.to_presented_json();
    books["receipts"][5]["claims"]["amount"] = "1".into();
    let findings = format_findings(&case.audit_file(&books).findings);
    assert!(
        findings.contains(&"receipt-chain-break books, line 1, object 9".into()),
        "{findings:?}"
    );
    assert!(findings.contains(&"settlement-without-receipt tx-5".into()));
}

#[test]
fn a_replaced_carried_key_only_warns() {
    let case = AuditCase::honest();
    let mut books = case.to_presented_json();
    books["receipts"][0]["publicKeyPem"] = derive_test_key(9).public_key().to_pem().into();
    books["receipts"][1]["publicKeyPem"] = issuer_secret_key().public_key().to_string().into();
    books["checkpoints"][0]["publicKeyPem"] = "junk".into();
    let warnings = ["carried-key-mismatch", "carried-key-mismatch tx-0"];
    assert_findings(&case.audit_file(&books), &[], &warnings);
}

#[test]
fn every_break_in_the_receipt_chain_is_reported() {
    let linked_to = |link: String| {
        AuditCase::with_receipts(|spends| spends[3].prev_receipt_hash = Some(link)).audit()
    };
    assert_findings(
        &linked_to("0".repeat(64)),
        &["receipt-chain-break tx-3: no verified receipt"],
        &[],
    );
    assert_findings(
        &linked_to("0X".into()),
        &["receipt-chain-break tx-3: 64 lowercase"],
        &[],
    );
    let second = AuditCase::honest().receipts[1].hash().to_string();
    assert_findings(
        &linked_to(second),
        &["receipt-chain-break tx-3: same prevReceiptHash as tx-2"],
        &[],
    );
    let not_first =
        AuditCase::with_receipts(|spends| spends[0].prev_receipt_hash = Some("0".repeat(64)));
    assert_findings(&not_first.audit(), &["receipt-chain-break tx-0"], &[]);
}

#[test]
fn a_receipt_presented_twice_counts_twice() {
    let mut case = AuditCase::honest();
    case.receipts.push(case.receipts[2].clone());
    let report = case.audit();
    assert_eq!(report.counts.receipts, 7);
    assert!(format_findings(&report.findings).contains(&"duplicate-ref tx-2".into()));
    assert!(
        report
            .findings
            .iter()
            .any(|finding| finding.detail.contains("presented twice"))
    );
}

#[test]
fn one_nonce_on_two_receipts_fails() {
    let case = AuditCase::with_receipts(|spends| spends[4].nonce = spends[1].nonce.clone());
    assert_findings(&case.audit(), &["duplicate-nonce tx-4: tx-1"], &[]);
}

#[test]
fn every_violation_in_one_receipt_is_reported() {
    let case = AuditCase::with_receipts(|spends| {
        spends[0].payment_ref = None;
        spends[0].amount = "1.5".into();
        spends[0].manifest_hash = Some(String::new());
        spends[0].policy_hash = "AA".into();
        spends[1].policy_hash = "aa".into();
    });
    let findings = [
        "malformed-amount",
        "settled-without-ref 00000000000000000000000000000000",
        "manifest-flag-mismatch",
        "malformed-policy-hash",
        "malformed-manifest-hash",
    ];
    assert_findings(
        &case.audit(),
        &findings,
        &["malformed-policy-hash tx-1: shorter"],
    );
}

#[test]
fn aborted_receipts_are_counted_but_neither_matched_nor_totalled() {
    let mut case = AuditCase::with_receipts(|spends| spends[1].outcome = Outcome::Aborted);
    let report = case.audit();
    assert_findings(&report, &[], &[]);
    assert_eq!(
        (
            report.counts.aborted,
            report.totals[0].receipted.to_string()
        ),
        (1, "514".into())
    );
    case.rows_mut()
        .extend(build_settlement_row(&build_spend_receipt(1, START)));
    assert_findings(&case.audit(), &["settlement-without-receipt tx-1"], &[]);
}

#[test]
fn each_issuer_key_has_its_own_chain() {
    let (mut case, next) = (
        AuditCase::honest(),
        AuditCase::from_spends(&derive_test_key(7), vec![build_spend_receipt(7, START)], 1),
    );
    case.extra_objects = next.encode_objects();
    case.rows_mut().extend(next.extracts[0].settlements.clone());
    case.terms.issuer_keys.extend(
        [
            derive_test_key(7).public_key(),
            issuer_secret_key().public_key(),
        ]
        .map(Pin::Key),
    );
    let report = case.audit();
    assert_findings(&report, &[], &[]);
    assert_eq!(report.issuers.len(), 2);

    // An auditor applies a revocation by removing the key from the pinned keys.
    case.terms.issuer_keys.remove(1);
    let findings = [
        "issuer-key-mismatch tx-7",
        "issuer-key-mismatch epoch-1",
        "settlement-without-receipt tx-7",
    ];
    assert_findings(&case.audit(), &findings, &[]);
}

#[test]
fn an_unreadable_issuer_key_skips_the_settlement_comparison() {
    let mut case = AuditCase::honest();
    case.terms.issuer_keys = vec![Pin::Unreadable(KeyError::NotPublic)];
    assert_findings(
        &case.audit(),
        &["trust-key-unreadable issuer-key"],
        &["settlement-comparison-skipped"],
    );
}

#[test]
fn a_corrupt_object_does_not_stop_the_audit() {
    let mut case = AuditCase::honest();
    case.rows_mut()
        .extend(build_settlement_row(&build_spend_receipt(9, START)));
    let malformed_finding = format!(
        "presented-object-malformed books, byte {}: cbor-eof",
        case.encode_objects().concat().len()
    );
    case.extra_objects
        .push(case.receipts[0].bytes()[..100].to_vec());
    let report = case.audit();
    assert_findings(
        &report,
        &[&malformed_finding, "settlement-without-receipt tx-9"],
        &[],
    );
    assert_eq!(report.guarantee, Guarantee::Conditional);
}

#[test]
fn headers_outside_the_profile_are_rejected() {
    let honest = const_hex::encode(AuditCase::honest().receipts[0].bytes());
    for (from, to, cause) in [
        ("a30132", "a30127", "alg must be -19"),
        ("2d72656365697074", "2e72656365697074", "content type"),
        ("a058", "a1010158", "cose-sign1-unprotected"),
        ("8458", "d28458", "cbor-unsupported"),
    ] {
        let mut case = AuditCase::honest();
        case.extra_objects
            .push(const_hex::decode(honest.replacen(from, to, 1)).unwrap());
        let first = case.audit().findings.iter().next().unwrap();
        assert!(first.detail.contains(cause), "{first:?}");
    }
}

/// Removes each label of `object` in turn, and returns the finding codes of each audit.
fn audit_without_each_label(object: &[u8]) -> Vec<String> {
    let message = Sign1::parse(object, DecodeMode::Deterministic).unwrap();
    let header = cbor::decode(message.protected, DecodeMode::Deterministic).unwrap();
    let Ok(Value::Map(claims)) = cbor::decode(message.payload.unwrap(), DecodeMode::Deterministic)
    else {
        panic!("the payload is a map");
    };
    let audit_without = |index| {
        let (mut case, mut claims) = (AuditCase::honest(), claims.clone());
        claims.remove(index);
        case.extra_objects
            .push(cose::sign(&header, Value::Map(claims).encode(), &issuer_secret_key()).unwrap());
        case.audit()
            .findings
            .codes()
            .map(|code| code.name())
            .collect()
    };
    (0..claims.len()).map(audit_without).collect()
}

#[test]
fn a_receipt_with_a_missing_label_is_rejected() {
    let codes = audit_without_each_label(AuditCase::honest().receipts[0].bytes());
    assert_eq!(codes, ["presented-object-malformed"; 12]);
}

#[test]
fn a_checkpoint_with_a_missing_label_is_rejected() {
    let codes = audit_without_each_label(AuditCase::honest().checkpoints[0].bytes());
    assert_eq!(codes, ["presented-object-malformed"; 7]);
}
