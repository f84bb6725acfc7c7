//! Verification of individual protocol messages, for programs that implement their own witness
//! client.

use cedulon_core::{
    format::{Hash, PublicKey},
    scitt::{Fork, HistoryReader, Kind, Opening, Policy, ReceiptVerifier, Statement},
};
use serde::Deserialize;
use serde_json::json;

use crate::{
    Failure, Input,
    input::{File, Text},
    to_json,
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct StatementOptions {
    statement: File,
    admitted_by: Option<File>,
    opening: Option<Opening>,
}

pub(crate) fn verify_statement(input: &Input) -> Result<String, Failure> {
    let options: StatementOptions = input.parse_options()?;
    let verify_file = |file| Statement::verify(input.bytes(file)?).map_err(Failure::not_proven);
    let read_policy =
        |entry: &Statement| Policy::from_statement(entry).map_err(Failure::not_proven);
    let statement = verify_file(&options.statement)?;
    let mut result = json!({
        "kind": statement.kind().name(),
        "id": statement.id(),
        "issuer": statement.issuer(),
        "subject": statement.subject(),
        "claims": statement.claims(),
    });
    match statement.kind() {
        Kind::Evidence => {
            result["fork"] = json!(Fork::from_evidence(&statement).map_err(Failure::not_proven)?);
        }
        Kind::Policy => result["policy"] = json!(read_policy(&statement)?),
        _ => {}
    }
    if let Some(entry) = &options.admitted_by {
        (read_policy(&verify_file(entry)?)?.check_statement(&statement))
            .map_err(Failure::not_proven)?;
    }
    if let Some(opening) = &options.opening {
        match statement.kind() {
            Kind::ReceiptAnchor(anchor) if anchor.commitments.are_opened_by(opening) => {
                result["commitment"] = json!(opening.commitment());
            }
            _ => {
                return Err(Failure::not_proven(
                    "`opening` opens no commitment in the statement",
                ));
            }
        }
    }
    to_json(&result)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct InclusionOptions {
    receipt: File,
    entry_id: Hash,
    witness_key: Text,
}

pub(crate) fn verify_inclusion(input: &Input) -> Result<String, Failure> {
    let options: InclusionOptions = input.parse_options()?;
    let witness: PublicKey = input.parse("witnessKey", &options.witness_key)?;
    let receipt = input.bytes(&options.receipt)?;
    let inclusion = ReceiptVerifier::new(witness).verify_inclusion(receipt, &options.entry_id);
    to_json(&inclusion.map_err(Failure::not_proven)?)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ConsistencyOptions {
    receipt: File,
    old_size: u64,
    old_root: Hash,
    witness_key: Text,
}

pub(crate) fn verify_consistency(input: &Input) -> Result<String, Failure> {
    let options: ConsistencyOptions = input.parse_options()?;
    let witness: PublicKey = input.parse("witnessKey", &options.witness_key)?;
    let (receipt, size) = (input.bytes(&options.receipt)?, options.old_size);
    let tree = ReceiptVerifier::new(witness).verify_consistency(receipt, size, options.old_root);
    to_json(&tree.map_err(Failure::not_proven)?)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct HistoryOptions {
    pages: Vec<File>,
    nonce: File,
    issuer_key: Text,
    witness_key: Text,
}

pub(crate) fn verify_history(input: &Input) -> Result<String, Failure> {
    let options: HistoryOptions = input.parse_options()?;
    let mut reader = HistoryReader::new(
        input.parse("witnessKey", &options.witness_key)?,
        input.parse("issuerKey", &options.issuer_key)?,
        input.bytes(&options.nonce)?.into(),
        0,
    );
    for page in &options.pages {
        (reader.push(input.bytes(page)?.into())).map_err(Failure::not_proven)?;
    }
    to_json(&reader.finish().map_err(Failure::not_proven)?)
}
