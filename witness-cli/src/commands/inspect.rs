use std::{
    cell::{Cell, RefCell},
    path::{Path, PathBuf},
};

use anyhow::{bail, ensure};
use cedulon_books::{BooksEntry, BooksError, Reader, SignedExtract};
use cedulon_core::{
    format::{Hash, PublicKey, SecretKey, Signer, decode_text},
    objects::{Object, Signed, SpendReceipt},
    scitt::{Fork, LogReceipt, ReceiptProof, Statement, TransparentStatement, wire::Problem},
    tlog::{NoteKey, SignedHead},
};
use cedulon_issuer::Bundle;
use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

use super::bundle::MAX_BUNDLE_BYTES;
use crate::{ExitStatus, args, describe, output::OutputFormat};

/// Show the contents of a file, without verifying them
///
/// Reads Cedulon objects, extracts, bundles, any service's statements and receipts, histories,
/// forks, tree heads and keys. For a private key it shows only the public key. Use `witness verify`
/// to verify a proof.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  witness inspect books.cbor\n  witness inspect issuer.key")]
pub(crate) struct Args {
    /// The file
    file: PathBuf,
    #[command(flatten)]
    format: OutputFormat,
}

/// The size limit for all files except books and extracts, which are streamed.
const MAX_BUFFERED_FILE_BYTES: u64 = 64 << 20;
const CORRUPT_OBJECT_KIND: &str = "damaged object";

/// Books may contain millions of objects, so each is printed as it is read.
#[derive(Serialize)]
struct InspectReport<'a> {
    #[serde(serialize_with = "serialize_items")]
    items: RefCell<&'a mut dyn Iterator<Item = Value>>,
    ok: &'a Cell<bool>,
}

fn serialize_items<S: Serializer>(
    items: &RefCell<&mut dyn Iterator<Item = Value>>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(&mut **items.borrow_mut())
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<ExitStatus> {
        let items: Box<dyn Iterator<Item = Value>> =
            match (describe_bundle(&self.file), Reader::open(&self.file)) {
                (Some(bundle), _) => Box::new(std::iter::once(bundle)),
                (_, Ok(reader)) => Box::new(reader.map(describe_books_entry)),
                (_, Err(BooksError::NotBooks(_))) => {
                    Box::new(describe_other_file(&self.file)?.into_iter())
                }
                (_, Err(error)) => return Err(error.into()),
            };
        let ok = Cell::new(true);
        let mut items = items
            .inspect(|item| ok.set(ok.get() && item["kind"] != CORRUPT_OBJECT_KIND))
            .peekable();
        let file = self.file.display();
        ensure!(
            items.peek().is_some(),
            "{file}: the file contains no object"
        );
        let report = InspectReport {
            items: RefCell::new(&mut items),
            ok: &ok,
        };
        self.format.print_report(&report, |out| {
            for mut item in &mut **report.items.borrow_mut() {
                let kind = item
                    .as_object_mut()
                    .and_then(|members| members.remove("kind"));
                out.write_line(kind.unwrap_or_default().as_str().unwrap_or_default())?;
                describe::print_members(out, &item, 1)?;
            }
            Ok(())
        })?;
        Ok(ExitStatus::from_passed(ok.get()))
    }
}

fn describe_books_entry(entry: Result<BooksEntry, BooksError>) -> Value {
    fn describe_signed<T>(kind: &str, signed: &Signed<T>, claims: Value) -> Value {
        json!({"kind": kind, "hash": signed.hash(), "kid": const_hex::encode(signed.kid()), "claims": claims})
    }
    let entry = match entry {
        Ok(entry) => entry,
        Err(error) => return json!({"kind": CORRUPT_OBJECT_KIND, "error": error.to_string()}),
    };
    let mut item = match entry.decode().map(|presented| presented.object) {
        Ok(Object::Receipt(object)) => {
            describe_signed("Spend Receipt", &object, json!(object.claims()))
        }
        Ok(Object::Checkpoint(object)) => {
            describe_signed("checkpoint", &object, json!(object.claims()))
        }
        Ok(Object::Manifest(object)) => {
            describe_signed("Trade Manifest", &object, json!(object.claims()))
        }
        Ok(Object::Token(object)) => {
            describe_signed("Decision Token", &object, json!(object.claims()))
        }
        Ok(Object::Countersignature(object)) => {
            let receipt = Hash::of(&object.claims().receipt_cose);
            describe_signed(
                "countersignature",
                &object,
                json!({"receiptHash": receipt, "deliveredHash": object.claims().delivered_hash}),
            )
        }
        Err(error) => json!({"kind": CORRUPT_OBJECT_KIND, "error": error.to_string()}),
    };
    item["place"] = entry.location.to_string().into();
    item
}

/// Describes a bundle, which contains Cedulon objects and would otherwise be parsed as corrupt
/// books. Does not read a pipe.
fn describe_bundle(path: &Path) -> Option<Value> {
    let text = path
        .is_file()
        .then(|| args::read_text(path, MAX_BUNDLE_BYTES))?;
    let bundle = Bundle::from_json(&text.ok()?).ok()?;
    Some(json!({
        "kind": "Dispute Evidence Bundle", "manifest": bundle.manifest.claims(), "receipt": bundle.receipt.claims(),
        "countersigned": bundle.countersignature.is_some(), "deliveryHash": bundle.delivery_hash,
    }))
}

fn describe_other_file(path: &Path) -> anyhow::Result<Vec<Value>> {
    if let Ok(Ok(extract)) = std::fs::File::open(path).map(SignedExtract::read) {
        let (scope, row_count) = (extract.scope(), extract.settlements().len());
        return Ok(vec![
            json!({"kind": "extract", "scope": scope, "settlements": row_count}),
        ]);
    }
    let bytes = args::read_bytes(path, MAX_BUFFERED_FILE_BYTES)?;
    // A saved history is a sequence of statements.
    let parts: Vec<_> = cedulon_core::format::cbor::split_sequence(&bytes)
        .map(Result::unwrap_or_default)
        .collect();
    match parts.iter().all(|part| Statement::parse(part).is_ok()) {
        true => parts.iter().map(|part| describe_item(path, part)).collect(),
        false => Ok(vec![describe_item(path, &bytes)?]),
    }
}

fn describe_item(path: &Path, bytes: &[u8]) -> anyhow::Result<Value> {
    if let Some(item) = describe_receipt(bytes).or_else(|| describe_statement(bytes)) {
        return Ok(item);
    }
    if let Ok(proof) = ReceiptProof::parse(bytes) {
        let claims = Signed::<SpendReceipt>::decode(&proof.receipt)
            .ok()
            .map(Signed::into_claims);
        return Ok(
            json!({"kind": "receipt proof", "receipt": claims, "anchor": describe_statement(&proof.anchor)}),
        );
    }
    if let Ok(fork) = Fork::verify(bytes) {
        return Ok(json!({"kind": "fork", "claims": fork}));
    }
    if let Some(Problem { title, detail, .. }) = Problem::from_concise(0, bytes) {
        return Ok(json!({"kind": "problem details", "title": title, "detail": detail}));
    }
    let text = decode_text(bytes).unwrap_or_default();
    if let Ok(head) = text.parse::<SignedHead>() {
        return Ok(
            json!({"kind": "tree head", "origin": head.origin(), "treeSize": head.size(), "root": head.root()}),
        );
    }
    if let Ok(key) = text.trim().parse::<NoteKey>() {
        return Ok(json!({"kind": "verifier key", "name": key.name(), "publicKey": key.key()}));
    }
    let (kind, key) = match (SecretKey::from_pem(&text), text.parse::<PublicKey>()) {
        (Ok(secret), _) => ("private key", secret.public_key()),
        (_, Ok(public)) => ("public key", public),
        _ => bail!(
            "{}: not a Cedulon object, extract, statement, receipt, fork, tree head or key",
            path.display()
        ),
    };
    Ok(
        json!({"kind": kind, "publicKey": key, "kid": const_hex::encode(key.kid()), "thumbprint": key.thumbprint()}),
    )
}

/// Describes any tagged COSE_Sign1. For a kind that a witness does not interpret, shows the
/// headers.
fn describe_statement(bytes: &[u8]) -> Option<Value> {
    let transparent = TransparentStatement::parse(bytes).ok()?;
    let message = transparent.message().ok()?;
    let (kind, claims) = match Statement::parse(bytes) {
        Ok(parsed) if parsed.iss().key().is_some() && parsed.kind().name() != "statement" => {
            (parsed.kind().name(), parsed.claims())
        }
        _ => ("statement", message.claims()),
    };
    let receipts = transparent.receipts().into_iter();
    let receipts =
        receipts.map(|bytes| describe_receipt(bytes).unwrap_or("not an RFC 9942 receipt".into()));
    let receipts = Map::from_iter((1..).map(|number: u32| number.to_string()).zip(receipts));
    Some(json!({
        "kind": kind, "id": transparent.id(), "issuer": message.issuer(), "subject": message.subject(),
        "claims": claims, "receipts": receipts,
    }))
}

/// Describes any COSE receipt. If its proofs cannot be parsed, shows the headers and the error.
fn describe_receipt(bytes: &[u8]) -> Option<Value> {
    let message = TransparentStatement::parse(bytes).ok()?.message().ok()?;
    let tree_type = message.tree_type()?;
    let (kind, mut item) = match LogReceipt::parse(bytes) {
        Ok(receipt) if receipt.is_inclusion() => ("inclusion receipt", receipt.claims()),
        Ok(receipt) => ("consistency receipt", receipt.claims()),
        Err(error) => (
            "receipt",
            json!({"treeType": tree_type, "origin": message.issuer(), "unread": error.to_string()}),
        ),
    };
    item["kind"] = kind.into();
    Some(item)
}
