//! Statements, their payloads, and the receipts and proofs that accompany them.
#![no_main]

use cedulon_core::{
    format::{Hash, PublicKey},
    scitt::{
        Fork, HistoryPage, Policy, ReceiptProof, ReceiptVerifier, SignedTree, Statement,
        TransparentStatement, wire,
    },
};
use cedulon_verifier::verify::verify;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let key = PublicKey::Ed25519([9; 32]);
    if let Ok(statement) = Statement::parse(bytes) {
        assert_eq!(
            Statement::parse(statement.bytes()).ok().as_ref(),
            Some(&statement)
        );
        let _ = (
            statement.signature_check(),
            statement.malleated_id(),
            Policy::default().check_statement(&statement),
        );
        let _ = (
            HistoryPage::from_statement(&statement),
            Policy::from_statement(&statement),
            Fork::from_evidence(&statement),
        );
    }
    let mut verifier = ReceiptVerifier::new(key);
    if let Ok(transparent) = TransparentStatement::parse(bytes) {
        for receipt in transparent.receipts() {
            assert!(
                verifier
                    .verify_inclusion(receipt, &Hash::default())
                    .is_err()
            );
        }
    }
    assert!(
        verifier
            .verify_consistency(bytes, 3, Hash::default())
            .is_err()
    );
    if let Ok(proof) = ReceiptProof::parse(bytes) {
        assert_eq!(
            ReceiptProof::parse(&proof.to_bytes()).ok().as_ref(),
            Some(&proof)
        );
        let _ = proof.path.compute_root(&Hash::default());
    }
    assert!(SignedTree::verify(bytes, &key).is_err());
    let pinned = Some(key.into());
    assert!(verify(bytes, pinned.as_ref(), pinned.as_ref()).is_err());
    let _ = (Fork::verify(bytes), wire::decode_results(bytes));
});
