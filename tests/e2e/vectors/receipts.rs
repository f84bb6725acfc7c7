//! Inclusion and consistency receipts, and the statements that carry them.

use cedulon_core::{format::Signer, scitt::TransparentStatement};
use serde_json::json;

use super::{
    Case, ISSUER, OTHER, WITNESS, build_invalid_case, build_valid_case, corrupt_signature,
    encode_hex, log::SampleLog,
};
use crate::support::{derive_test_key, witness::sign_anchor_chain};

pub(super) fn build_inclusion_receipt_cases() -> Vec<Case> {
    let log = SampleLog::with_size(7);
    let input = |receipt: Vec<u8>, index: usize, witness| json!({"receipt": encode_hex(receipt), "entryId": log.entries[index].id(), "witness": derive_test_key(witness).public_key()});
    let valid_cases = [(1, 0), (4, 3), (7, 0), (7, 2), (7, 5), (7, 6)].map(|(size, index)| {
        let prefix_log = SampleLog::with_size(size);
        let result = json!({"index": index, "treeSize": size, "root": prefix_log.root()});
        build_valid_case(
            format!("Entry {index} of {size}"),
            input(
                prefix_log.build_inclusion_receipt(index as u64),
                index,
                WITNESS,
            ),
            result,
        )
    });
    let (path, reject_case) = (log.build_inclusion_path(2), |name, receipt, cause| {
        build_invalid_case(name, input(receipt, 2, WITNESS), cause)
    });
    let invalid_cases = [
        build_invalid_case(
            "Another witness's key",
            input(log.build_inclusion_receipt(2), 2, OTHER),
            "not this witness key's",
        ),
        reject_case(
            "Another entry's receipt",
            log.build_inclusion_receipt(3),
            "another entry",
        ),
        reject_case(
            "A changed signature",
            corrupt_signature(&log.build_inclusion_receipt(2)),
            "not this witness key's",
        ),
        reject_case(
            "Another index",
            log.forge_inclusion_receipt(7, 3, &path),
            "another entry",
        ),
        reject_case(
            "An index past the end",
            log.forge_inclusion_receipt(7, 7, &path),
            "does not fit",
        ),
        reject_case(
            "A size that gives the same root, but is not the signed one",
            log.forge_inclusion_receipt(8, 2, &path),
            "does not fit",
        ),
        reject_case(
            "A path that is too short",
            log.forge_inclusion_receipt(7, 2, &path[..2]),
            "does not fit",
        ),
        reject_case(
            "A path with a spare hash",
            log.forge_inclusion_receipt(7, 2, &[&path[..], &path[..1]].concat()),
            "does not fit",
        ),
        reject_case(
            "A consistency receipt",
            log.build_consistency_receipt(2),
            "does not fit",
        ),
    ];
    valid_cases.into_iter().chain(invalid_cases).collect()
}

pub(super) fn build_consistency_receipt_cases() -> Vec<Case> {
    let log = SampleLog::with_size(7);
    let input = |receipt: Vec<u8>, old_size: u64, root_size| json!({"receipt": encode_hex(receipt), "oldSize": old_size, "oldRoot": SampleLog::with_size(root_size).root(), "witness": derive_test_key(WITNESS).public_key()});
    let valid_cases = [1, 3, 4, 6].map(|old| {
        build_valid_case(
            format!("From {old} to 7"),
            input(log.build_consistency_receipt(old), old, old as usize),
            json!({"treeSize": 7, "root": log.root()}),
        )
    });
    let invalid_cases = [
        build_invalid_case(
            "Another old root",
            input(log.build_consistency_receipt(3), 3, 2),
            "does not fit",
        ),
        build_invalid_case(
            "Another old root, at a power of two",
            input(log.build_consistency_receipt(4), 4, 2),
            "not this witness key's",
        ),
        build_invalid_case(
            "A proof from another size",
            input(log.build_consistency_receipt(3), 4, 4),
            "does not fit",
        ),
        build_invalid_case(
            "A changed signature",
            input(corrupt_signature(&log.build_consistency_receipt(3)), 3, 3),
            "not this witness key's",
        ),
        build_invalid_case(
            "An inclusion receipt",
            input(log.build_inclusion_receipt(3), 3, 3),
            "does not fit",
        ),
    ];
    valid_cases.into_iter().chain(invalid_cases).collect()
}

pub(super) fn build_transparent_statement_cases() -> Vec<Case> {
    let log = SampleLog::with_size(7);
    let input = |statement: &[u8]| json!({"statement": encode_hex(statement), "witness": derive_test_key(WITNESS).public_key()});
    let with_receipt = |statement: &[u8], index| {
        input(
            &TransparentStatement::parse(statement)
                .unwrap()
                .with_receipt(&log.build_inclusion_receipt(index)),
        )
    };
    let accept_case = |name, index: u64, unique: bool| {
        let entry = &log.entries[index as usize];
        build_valid_case(
            name,
            with_receipt(entry.bytes(), index),
            json!({"entryId": entry.id(), "index": index, "unique": unique}),
        )
    };
    let anchor = log.entries[2].bytes();
    vec![
        accept_case("A checkpoint anchor is unique", 2, true),
        accept_case("A hash envelope is only included", 4, false),
        build_invalid_case("No receipt", input(anchor), "no receipt"),
        build_invalid_case(
            "A rival with the held anchor's receipt",
            with_receipt(
                sign_anchor_chain(&derive_test_key(ISSUER), 1, &[1, 9])[1].bytes(),
                2,
            ),
            "another entry",
        ),
        build_invalid_case(
            "A changed signature",
            with_receipt(&corrupt_signature(anchor), 2),
            "does not verify",
        ),
    ]
}
