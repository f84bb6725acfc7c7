//! The verification that an implementation must run for each file, using only a case's `input`.

use std::error::Error;

use cedulon_core::{
    format::{Hash, PublicKey},
    scitt::{
        Fork, HistoryReader, Kind, Opening, Policy, ReceiptVerifier, Statement,
        TransparentStatement,
    },
};
use cedulon_verifier::verify::verify;
use serde_json::{Value, json};

use crate::support::repository_path;

pub(super) fn evaluate_case(file: &str, input: &Value) -> Result<Value, Box<dyn Error>> {
    let decode = |hex: &Value| const_hex::decode(hex.as_str().unwrap()).unwrap();
    let bytes = |name: &str| decode(&input[name]);
    let hash = |name: &str| Hash::from_slice(&bytes(name)).unwrap();
    let key = |name: &str| PublicKey::from_did(input[name].as_str().unwrap()).unwrap();
    let statement = |name: &str| Statement::verify(&bytes(name));
    let accusation = |fork: Fork| json!({"accused": fork.accused(), "kind": fork.kind()});
    Ok(match file {
        "anchors" | "hash-envelopes" | "key-events" => {
            let parsed = statement("statement")?;
            json!({"entryId": parsed.id(), "iss": parsed.issuer(), "sub": parsed.subject(), "kind": parsed.kind().name()})
        }
        "commitments" => {
            let opening: Opening = serde_json::from_value(input["opening"].clone())?;
            match statement("anchor")?.kind() {
                Kind::ReceiptAnchor(anchor) if anchor.commitments.are_opened_by(&opening) => {
                    json!({"commitment": opening.commitment()})
                }
                _ => return Err("it opens no commitment".into()),
            }
        }
        "policies" => json!(Policy::from_statement(&statement("statement")?)?),
        "admission" => {
            Policy::from_statement(&statement("policy")?)?
                .check_statement(&statement("statement")?)?;
            json!({})
        }
        "forks" => accusation(Fork::verify(&bytes("fork"))?),
        "evidence" => accusation(Fork::from_evidence(&statement("statement")?)?),
        "inclusion-receipts" => {
            let inclusion = ReceiptVerifier::new(key("witness"))
                .verify_inclusion(&bytes("receipt"), &hash("entryId"))?;
            json!({"index": inclusion.index, "treeSize": inclusion.tree.tree_size, "root": inclusion.tree.root})
        }
        "consistency-receipts" => {
            let old_size = input["oldSize"].as_u64().unwrap();
            let tree = ReceiptVerifier::new(key("witness")).verify_consistency(
                &bytes("receipt"),
                old_size,
                hash("oldRoot"),
            )?;
            json!({"treeSize": tree.tree_size, "root": tree.root})
        }
        "transparent-statements" => {
            let proven =
                TransparentStatement::parse(&bytes("statement"))?.verify(&key("witness"), None)?;
            json!({"entryId": proven.id, "index": proven.inclusion.index, "unique": proven.is_unique()})
        }
        "receipt-proofs" => {
            let (witness, issuer) = (key("witness").into(), key("issuer").into());
            let verified = verify(&bytes("proof"), Some(&witness), Some(&issuer))?;
            let cddl = std::fs::read_to_string(repository_path("api/witness.cddl"))?;
            cddl_cat::validate_cbor_bytes("receipt-proof", &cddl, &bytes("proof"))?;
            json!({"receiptHash": verified.receipt.unwrap().hash, "epoch": verified.claims["epoch"]})
        }
        "histories" => {
            let mut reader = HistoryReader::new(key("witness"), key("issuer"), bytes("nonce"), 0);
            input["pages"]
                .as_array()
                .unwrap()
                .iter()
                .try_for_each(|page| reader.push(decode(page)))?;
            let history = reader.finish()?;
            json!({
                "epochs": Vec::from_iter(history.epochs.iter().map(|epoch| epoch.claim.epoch)),
                "forks": Vec::from_iter(history.evidence.iter().map(|evidence| evidence.fork.kind())),
                "successor": history.successor,
            })
        }
        _ => panic!("no evaluator for {file}"),
    })
}
