//! Compares the receipts root in an anchor with the books.

use cedulon_core::{
    format::Hash,
    scitt::{ReceiptTree, Statement},
};
use cedulon_verifier::audit::Suppression;

use super::log::WitnessFixture;
use crate::support::books::*;

#[test]
fn an_anchor_that_commits_to_a_receipt_outside_the_books_fails_the_audit() {
    // The receipts share one time, so only their links give their order.
    let mut case =
        AuditCase::with_receipts(|spends| spends[3].timestamp_ms = spends[2].timestamp_ms);
    let anchor_case = |case: &AuditCase, tampered_index: usize| {
        let log = WitnessFixture::with_checkpoints(&[]);
        for (index, checkpoint) in case.checkpoints.iter().enumerate() {
            let mut hashes = [0, 1].map(|number| case.receipts[2 * index + number].hash());
            if index == tampered_index {
                hashes[0] = Hash::of(b"a receipt that only its payee holds");
            }
            let tree = ReceiptTree::new(checkpoint, hashes).unwrap();
            let anchor = Statement::sign_checkpoint_anchor_with_receipts(
                checkpoint,
                &tree,
                &issuer_secret_key(),
            )
            .unwrap();
            assert_eq!(log.witness.post(anchor.bytes()).status(), 201);
        }
        log
    };
    assert!(
        anchor_case(&case, usize::MAX)
            .audit(&mut case, Suppression::RuledOut)
            .ok
    );
    for tampered_index in 0..3 {
        let report = anchor_case(&case, tampered_index).audit(&mut case, Suppression::Detected);
        let codes = report.findings.iter().map(|finding| finding.code.name());
        assert_eq!(Vec::from_iter(codes), ["receipts-root-mismatch"]);
    }
}

#[test]
fn cross_epoch_links_do_not_disable_the_receipts_root_check() {
    // The second receipt of the chain is dated in the second epoch, and the third in the first.
    let mut case = AuditCase::with_receipts(|spends| spends.swap(1, 2));
    let (log, first) = (WitnessFixture::with_checkpoints(&[]), &case.checkpoints[0]);
    let hidden = Hash::of(b"a receipt that only its payee holds");
    let tree = ReceiptTree::new(first, [hidden, case.receipts[2].hash()]).unwrap();
    let anchor =
        Statement::sign_checkpoint_anchor_with_receipts(first, &tree, &issuer_secret_key())
            .unwrap();
    assert_eq!(log.witness.post(anchor.bytes()).status(), 201);
    for later in &case.checkpoints[1..] {
        assert_eq!(log.post_checkpoint(later), 201);
    }
    let report = log.audit_with_edited_histories(&mut case, |_| {});
    let codes = report.findings.iter().map(|finding| finding.code.name());
    assert_eq!(Vec::from_iter(codes), ["receipts-root-mismatch"]);
}
