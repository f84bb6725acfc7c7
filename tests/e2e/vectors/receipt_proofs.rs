//! Proofs that one Spend Receipt is in an anchored epoch.

use cedulon_core::{
    format::{
        Hash, Signer,
        merkle::{Frontier, leaf_hash},
    },
    objects::{Checkpoint, Signed, SpendReceipt},
    scitt::{
        EpochClaim, ReceiptPath, ReceiptProof, ReceiptTree, Statement, TransparentStatement,
        TreeHead,
    },
};
use serde_json::json;

use super::{
    Case, ISSUER, ORIGIN, OTHER, WITNESS, build_invalid_case, build_valid_case, corrupt_signature,
    encode_hex, log::TIME_MS, policies,
};
use crate::support::{
    books::{self, HOUR, START, build_spend_receipt},
    derive_test_key,
};

/// Returns `anchor` with a receipt for the second entry of a two-entry log.
fn attach_receipt(anchor: &Statement) -> Vec<u8> {
    let leaves = [policies::sign_default_policy().id(), anchor.id()].map(|id| leaf_hash(&id.0));
    let mut frontier = Frontier::default();
    leaves
        .iter()
        .for_each(|leaf| frontier.push(*leaf, |_, _| {}));
    let head = TreeHead::sign(
        frontier.to_tree(),
        TIME_MS,
        ORIGIN,
        &derive_test_key(WITNESS),
    )
    .unwrap();
    let receipt = head.inclusion_receipt(1, vec![leaves[0]]);
    TransparentStatement::parse(anchor.bytes())
        .unwrap()
        .with_receipt(&receipt)
}

/// Returns the proof of the last of `receipts`, and the first hour's checkpoint that counts them
/// all.
fn prove_last_receipt(receipts: &[Signed<SpendReceipt>]) -> (ReceiptProof, Signed<Checkpoint>) {
    let hashes: Vec<_> = receipts.iter().map(Signed::hash).collect();
    let claims = Checkpoint {
        receipt_count: hashes.len() as u64,
        chain_head_hash: hashes.last().map(Hash::to_string),
        ..books::build_hourly_checkpoint(1, receipts, None)
    };
    let checkpoint = Signed::sign(claims, &derive_test_key(ISSUER)).unwrap();
    let tree = ReceiptTree::new(&checkpoint, hashes.clone()).unwrap();
    let anchor = Statement::sign_checkpoint_anchor_with_receipts(
        &checkpoint,
        &tree,
        &derive_test_key(ISSUER),
    )
    .unwrap();
    let proof = ReceiptProof {
        receipt: receipts.last().unwrap().bytes().into(),
        path: tree.path(hashes.len() as u64 - 1, &hashes).unwrap(),
        anchor: attach_receipt(&anchor),
    };
    (proof, checkpoint)
}

pub(super) fn build_receipt_proof_cases() -> Vec<Case> {
    let spends = (0..5)
        .map(|number| build_spend_receipt(number, START + number))
        .collect();
    let receipts = books::AuditCase::from_spends(&derive_test_key(ISSUER), spends, 1).receipts;
    let (proof, checkpoint) = prove_last_receipt(&receipts);
    let input = |bytes: &[u8]| json!({"proof": encode_hex(bytes), "witness": derive_test_key(WITNESS).public_key(), "issuer": derive_test_key(ISSUER).public_key()});
    let accept_case = |name, receipts: &[Signed<SpendReceipt>]| {
        let result = json!({"receiptHash": receipts.last().unwrap().hash(), "epoch": 1});
        build_valid_case(
            name,
            input(&prove_last_receipt(receipts).0.to_bytes()),
            result,
        )
    };
    let reject_case = |name, proof: ReceiptProof, cause| {
        build_invalid_case(name, input(&proof.to_bytes()), cause)
    };
    let with_receipt = |receipt: Vec<u8>| ReceiptProof {
        receipt,
        ..proof.clone()
    };
    let with_anchor = |anchor: Vec<u8>| ReceiptProof {
        anchor,
        ..proof.clone()
    };
    let prove_single_receipt = |signer, time_ms| {
        prove_last_receipt(&[Signed::sign(
            build_spend_receipt(0, time_ms),
            &derive_test_key(signer),
        )
        .unwrap()])
        .0
    };
    let claim = EpochClaim::from_checkpoint(&checkpoint).unwrap();
    let anchor = Statement::parse(&proof.anchor).unwrap();
    let by_other = claim
        .sign_with_root(anchor.receipts_root(), &derive_test_key(OTHER))
        .unwrap();
    let wrong_index = ReceiptProof {
        path: ReceiptPath {
            index: 4,
            ..proof.path.clone()
        },
        ..proof.clone()
    };
    let mut newer = proof.to_bytes();
    newer["cedulon-receipt-proof".len() + 2] = 2;
    vec![
        accept_case("The last of five receipts", &receipts),
        accept_case("An epoch's only receipt", &receipts[..1]),
        reject_case(
            "Another receipt on this path",
            with_receipt(receipts[0].bytes().into()),
            "path does not lead",
        ),
        reject_case("Another index", wrong_index, "path does not lead"),
        reject_case(
            "A badly signed receipt",
            with_receipt(corrupt_signature(&proof.receipt)),
            "does not verify",
        ),
        reject_case(
            "Another key's receipt under the root",
            prove_single_receipt(OTHER, START),
            "its Spend Receipt",
        ),
        reject_case(
            "A receipt under the root, dated at the epoch's end",
            prove_single_receipt(ISSUER, START + HOUR),
            "outside the anchored epoch",
        ),
        reject_case(
            "An anchor without a root",
            with_anchor(attach_receipt(
                &claim.sign(&derive_test_key(ISSUER)).unwrap(),
            )),
            "with a receipts root",
        ),
        reject_case(
            "Another key's anchor with the same root",
            with_anchor(attach_receipt(&by_other)),
            "not the pinned issuer",
        ),
        reject_case(
            "An anchor that no log holds",
            with_anchor(anchor.bytes().into()),
            "no receipt",
        ),
        build_invalid_case("A later version", input(&newer), "needs a newer release"),
    ]
}
