use cedulon_core::{
    format::{Hash, SecretKey, Signer},
    objects::{Countersignature, Manifest, Outcome, Signed},
};

use crate::support::{books::*, derive_test_key};

fn create_seller_key() -> SecretKey {
    derive_test_key(3)
}

/// Returns books whose first receipt references a matching manifest, with `change` applied to the
/// manifest.
fn create_case_with_manifest(change: impl FnOnce(&mut Manifest)) -> AuditCase {
    let mut terms = build_matching_manifest(&build_spend_receipt(0, START + HOUR / 4));
    change(&mut terms);
    let manifest = Signed::sign_unvalidated(terms, &create_seller_key()).unwrap();
    let mut case = AuditCase::with_receipts(|spends| bind_manifest(&mut spends[0], &manifest));
    case.extra_objects.push(manifest.bytes().to_vec());
    case.terms.manifest_keys = vec![create_seller_key().public_key().into()];
    case
}

fn countersign_all(case: &mut AuditCase, delivered: &[u8]) {
    for receipt in &case.receipts {
        let signed = countersign_receipt(receipt, delivered, &create_seller_key());
        case.extra_objects.push(signed.bytes().to_vec());
    }
    case.terms.payee_keys = vec![("seller".into(), create_seller_key().public_key().into())];
}

#[test]
fn a_receipt_must_match_its_manifest() {
    assert_findings(&create_case_with_manifest(|_| {}).audit(), &[], &[]);
    type Change = fn(&mut Manifest);
    let changes: [(Change, _); 4] = [
        (|terms| terms.amount = "1".into(), "the price is 0.01 USD"),
        (
            |terms| terms.currency = "EUR".into(),
            "the price is 1.00 EUR",
        ),
        (|terms| terms.expires_at_ms -= 1, "the offer ended"),
        (
            |terms| terms.payee = Some("other".into()),
            "the payee is \"other\"",
        ),
    ];
    for (change, detail) in changes {
        assert_findings(
            &create_case_with_manifest(change).audit(),
            &[&format!("manifest-terms-mismatch tx-0: {detail}")],
            &[],
        );
    }
}

#[test]
fn an_aborted_receipt_must_match_its_manifest() {
    let manifest = Signed::sign(
        build_matching_manifest(&build_spend_receipt(9, START)),
        &create_seller_key(),
    )
    .unwrap();
    let mut case = AuditCase::with_receipts(|spends| {
        bind_manifest(&mut spends[0], &manifest);
        spends[0].outcome = Outcome::Aborted;
    });
    case.extra_objects.push(manifest.bytes().to_vec());
    assert_findings(
        &case.audit(),
        &["manifest-terms-mismatch tx-0"],
        &["unauthenticated-manifest"],
    );
}

#[test]
fn an_abort_after_the_expiry_is_only_noted() {
    let late_abort = |amount: &str| {
        let terms = Manifest {
            expires_at_ms: START - 1,
            amount: amount.into(),
            ..build_matching_manifest(&build_spend_receipt(0, START))
        };
        let manifest = Signed::sign(terms, &create_seller_key()).unwrap();
        let mut case = AuditCase::with_receipts(|spends| {
            bind_manifest(&mut spends[0], &manifest);
            spends[0].outcome = Outcome::Aborted;
        });
        case.extra_objects.push(manifest.bytes().to_vec());
        case.terms.manifest_keys = vec![create_seller_key().public_key().into()];
        case.audit()
    };
    let report = late_abort("100");
    assert_findings(&report, &[], &[]);
    assert!(format_findings(&report.notes).contains(&"manifest-terms-mismatch tx-0".into()));
    assert_findings(&late_abort("99"), &["manifest-terms-mismatch tx-0"], &[]);
}

#[test]
fn a_manifest_applies_only_if_pinned_and_referenced() {
    let mut case = create_case_with_manifest(|terms| terms.amount = "1".into());
    case.terms.manifest_keys = vec![derive_test_key(9).public_key().into()];
    assert_findings(&case.audit(), &["manifest-key-mismatch"], &[]);

    let mut case = create_case_with_manifest(|_| {});
    case.extra_objects =
        create_case_with_manifest(|terms| terms.description.push('!')).extra_objects;
    assert_findings(
        &case.audit(),
        &[],
        &["manifest-covers-no-receipt", "manifest-missing tx-0"],
    );
}

#[test]
fn a_missing_manifest_warns_without_a_pinned_key() {
    let mut case = create_case_with_manifest(|terms| terms.amount = "1".into());
    case.terms.manifest_keys.clear();
    case.extra_objects.clear();
    assert_findings(&case.audit(), &[], &["manifest-missing tx-0"]);
}

#[test]
fn a_manifests_own_claims_are_checked() {
    let short = create_case_with_manifest(|terms| terms.acceptance_criteria_hash = "00".into());
    assert_findings(&short.audit(), &[], &["malformed-acceptance-criteria-hash"]);
    let malformed = create_case_with_manifest(|terms| {
        (terms.acceptance_criteria_hash, terms.ap2_mandate_hash) = ("x".into(), Some("00".into()))
    });
    assert_findings(
        &malformed.audit(),
        &[
            "malformed-acceptance-criteria-hash",
            "malformed-ap-two-mandate-hash",
        ],
        &[],
    );
}

#[test]
fn a_countersignature_must_be_the_payees_signature_over_its_receipt() {
    let mut case = AuditCase::honest();
    countersign_all(&mut case, b"goods");
    assert_findings(&case.audit(), &[], &[]);
    let missing = ["countersign-missing tx-5"];
    *case.extra_objects[5].last_mut().unwrap() ^= 1;
    assert_findings(&case.audit(), &["countersign-bad tx-5"], &missing);
    case.extra_objects[5] = countersign_receipt(&case.receipts[5], b"", &derive_test_key(9))
        .bytes()
        .to_vec();
    assert_findings(&case.audit(), &["countersign-bad tx-5"], &missing);
    let unpresented = Signed::sign(build_spend_receipt(9, START), &issuer_secret_key()).unwrap();
    case.extra_objects[5] = countersign_receipt(&unpresented, b"", &create_seller_key())
        .bytes()
        .to_vec();
    assert_findings(&case.audit(), &["countersign-bad"], &missing);
    let malformed_countersignature = Countersignature {
        receipt_cose: vec![1],
        delivered_hash: None,
    };
    case.extra_objects[5] =
        Signed::sign_unvalidated(malformed_countersignature, &create_seller_key())
            .unwrap()
            .bytes()
            .to_vec();
    assert_findings(&case.audit(), &["countersign-bad"], &missing);

    // A missing countersignature does not invalidate the receipt.
    case.extra_objects.pop();
    assert_findings(&case.audit(), &[], &missing);
}

#[test]
fn an_attached_countersignature_covers_the_receipt_that_carries_it() {
    let case = AuditCase::honest();
    let (mut books, countersignature) = (
        case.to_presented_json(),
        countersign_receipt(&case.receipts[0], b"", &create_seller_key()),
    );
    let attach = |index: usize| {
        case.receipts[index].present_countersigned(
            &issuer_secret_key().public_key(),
            &countersignature,
            &create_seller_key().public_key(),
        )
    };
    books["receipts"][0] = attach(0);
    let unpinned = ["unauthenticated-countersigner tx-0"];
    assert_findings(&case.audit_file(&books), &[], &unpinned);
    books["receipts"][1] = attach(1);
    books["receipts"][2]["counterCoseHex"] = "junk".into();
    assert_findings(&case.audit_file(&books), &["countersign-bad"; 2], &unpinned);
}

#[test]
fn only_a_pinned_payees_delivery_hash_is_compared() {
    let mut case = create_case_with_manifest(|_| {});
    countersign_all(&mut case, b"goods");
    assert_findings(&case.audit(), &[], &[]);
    let mut case = create_case_with_manifest(|_| {});
    countersign_all(&mut case, b"bricks");
    assert_findings(
        &case.audit(),
        &[&format!("delivery-mismatch tx-0: {}", Hash::of(b"bricks"))],
        &[],
    );
    case.terms.payee_keys.clear();
    assert_findings(&case.audit(), &[], &["unauthenticated-countersigner"; 6]);
}

#[test]
fn a_payee_key_that_matches_no_receipt_is_reported() {
    let audit_with_payee_key = |payee: &str| {
        let mut case = AuditCase::honest();
        case.terms.payee_keys = vec![(payee.into(), create_seller_key().public_key().into())];
        case.audit()
    };
    assert_findings(
        &audit_with_payee_key("Seller"),
        &[],
        &["payee-key-unused Seller: spell it \"seller\""],
    );
    let unpaid = audit_with_payee_key("shop");
    assert_findings(&unpaid, &[], &[]);
    assert!(unpaid.notes.iter().any(|note| note.id == "shop"));
}
