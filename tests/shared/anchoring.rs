use std::fs;

use cedulon_books::Reader;
use cedulon_core::objects::Object;

use crate::support::{
    assert_no_file_contains, read_json, run_witness, shared_path, witness::Witness,
};

#[test]
fn published_files_are_anchored_fetched_by_hash_and_verified_offline() {
    let temporary = tempfile::tempdir().unwrap();
    let dir = temporary.path();
    let appendix = read_json(&shared_path("vectors/public/cedulon/appendix-a-01.json"));
    fs::write(
        dir.join("appendix.hex"),
        appendix["receipt"]["coseHex"].as_str().unwrap(),
    )
    .unwrap();
    let books = shared_path("vectors/books/clean/books.cbor");
    let mut files: Vec<_> = fs::read_dir(shared_path("vectors/public/scitt-ccf-ledger"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    let other_files = files.len();
    files.extend([dir.join("appendix.hex"), books.clone()]);

    let service = Witness::start(dir, &[]);
    run_witness(dir, ["keygen", "--out", "my.key"]).assert_exit_status(0);
    let mut anchored = Vec::new();
    for file in files.iter().map(|file| file.to_str().unwrap()) {
        let report = run_witness(
            dir,
            service.append_witness_flags(&[
                "anchor",
                file,
                "--key",
                "my.key",
                "--each-receipt",
                "--json",
            ]),
        )
        .assert_exit_status(0)
        .parse_json();
        for entry in report["anchored"].as_array().unwrap() {
            let hash = entry["subject"].as_str().unwrap().to_owned();
            run_witness(
                dir,
                service.append_witness_flags(&["fetch", &hash, "--out", "fetched"]),
            )
            .assert_exit_status(0);
            anchored.push((hash, file, entry["kind"].clone()));
        }
    }
    service.stop();

    for (hash, file, _) in &anchored {
        run_witness(
            dir,
            [
                "verify",
                &format!("fetched/{hash}.scitt"),
                "--witness-key",
                "witness-data/witness.pub",
                "--object",
                file,
            ],
        )
        .assert_exit_status(0);
    }
    let objects = Reader::open(&books)
        .unwrap()
        .map(|piece| piece.unwrap().decode().unwrap().object);
    let receipts: Vec<_> = objects
        .filter_map(|object| {
            if let Object::Receipt(receipt) = object {
                Some(receipt.into_claims())
            } else {
                None
            }
        })
        .collect();
    let count = |kind: &str| {
        anchored
            .iter()
            .filter(|(_, _, found)| found == kind)
            .count()
    };
    assert_eq!(
        (count("receipt anchor"), count("hash envelope")),
        (receipts.len() + 1, other_files)
    );

    // An amount is sought as the CBOR text that it would be, since its digits alone occur in hashes.
    let as_text = |amount: &str| format!("{}{amount}:", char::from(0x60 + amount.len() as u8));
    let amounts: Vec<_> = receipts
        .iter()
        .map(|receipt| as_text(&receipt.amount))
        .collect();
    assert!(String::from_utf8_lossy(&fs::read(&books).unwrap()).contains(&amounts[0]));
    let names = receipts
        .iter()
        .flat_map(|receipt| [&receipt.payer, &receipt.payee])
        .chain(&amounts)
        .map(String::as_str);
    assert_no_file_contains(
        &dir.join("witness-data"),
        &names.chain(["payer-1", "payee-1"]).collect::<Vec<_>>(),
    );
}
