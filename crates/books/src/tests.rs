use cedulon_core::{
    format::{SecretKey, Signer},
    objects::{Checkpoint, Object, Signed},
};
use serde_json::json;

use super::*;

fn sign_checkpoints(count: u64) -> Vec<Signed<Checkpoint>> {
    let claims = |epoch| Checkpoint {
        epoch,
        start_ms: epoch,
        end_ms: epoch + 1,
        receipt_count: 0,
        chain_head_hash: None,
        totals: Some([("U".repeat(epoch as usize % 900), "1".into())].into()),
        prev_checkpoint_hash: None,
    };
    let key = SecretKey::from_seed([1; 32]);
    let sign = |epoch| Signed::sign(claims(epoch), &key).unwrap();
    (0..count).map(sign).collect()
}

/// Returns a file with `objects` in each supported format.
fn encode_in_all_formats(objects: &[Signed<Checkpoint>]) -> Vec<Vec<u8>> {
    let key = SecretKey::from_seed([1; 32]).public_key();
    let cose: Vec<u8> = objects.iter().flat_map(Signed::bytes).copied().collect();
    let hex = objects
        .iter()
        .map(|object| const_hex::encode(object.bytes()) + "\r\n");
    let wrapped = cose
        .chunks(30)
        .map(|chunk| const_hex::encode_upper(chunk) + "\n");
    let presented: Vec<_> = objects.iter().map(|object| object.present(&key)).collect();
    let lines: String = presented
        .iter()
        .map(|object| format!("{object}\n\n"))
        .collect();
    let bundle =
        json!({"a": [{"b": 1}], "checkpoints": presented, "manifest": null, "receipts": []});
    let utf16 = "\u{feff}".encode_utf16().chain(lines.encode_utf16());
    vec![
        hex.collect::<String>().into(),
        wrapped.collect::<String>().into(),
        format!("\u{feff}{:#}", json!(presented)).into(),
        format!("{bundle:#}").into(),
        utf16.flat_map(u16::to_le_bytes).collect(),
        lines.into(),
        cose,
    ]
}

fn read_epochs(file: &[u8]) -> Vec<Result<u64, String>> {
    let epoch = |entry: BooksEntry| match entry.decode().map(|presented| presented.object) {
        Ok(Object::Checkpoint(signed)) => Ok(signed.claims().epoch),
        other => Err(format!("{}: {other:?}", entry.location)),
    };
    let entries = Reader::new("books", file).unwrap();
    entries.map(Result::unwrap).map(epoch).collect()
}

#[test]
fn every_format_decodes_to_the_same_objects() {
    for count in [1, 1000] {
        for file in encode_in_all_formats(&sign_checkpoints(count)) {
            assert_eq!(read_epochs(&file), (0..count).map(Ok).collect::<Vec<_>>());
        }
    }
}

#[test]
fn corruption_affects_only_adjacent_objects() {
    let mut rng = fastrand::Rng::with_seed(4);
    for file in encode_in_all_formats(&sign_checkpoints(8)) {
        for _ in 0..60 {
            let (mut corrupted, offset) = (file.clone(), rng.usize(20..file.len() / 2 - 20) * 2);
            match rng.bool() {
                true => corrupted[offset] = rng.u8(..),
                false => _ = corrupted.drain(offset..offset + 2 * rng.usize(1..10)),
            }
            let results = read_epochs(&corrupted);
            let decoded_count = results.iter().flatten().count();
            let has_error = results.iter().any(Result::is_err);
            assert!(decoded_count == 8 || has_error, "at {offset}: {results:?}");
            assert!(decoded_count >= 6, "at {offset}: {results:?}");
        }
    }
}

#[test]
fn a_truncated_file_yields_an_error() {
    for file in encode_in_all_formats(&sign_checkpoints(3)) {
        let results = read_epochs(&file[..file.len() - 6]);
        assert!(results.iter().any(Result::is_err), "{results:?}");
    }
}

#[test]
fn a_duplicate_member_name_is_an_error() {
    let object = sign_checkpoints(1)[0].present(&SecretKey::from_seed([1; 32]).public_key());
    let in_bundle = format!(r#"{{"checkpoints": [], "checkpoints": [{object}]}}"#);
    let in_claims = object
        .to_string()
        .replace("\"epoch\"", "\"epoch\":7,\"epoch\"");
    for file in [in_bundle, in_claims] {
        let first = read_epochs(file.as_bytes()).remove(0);
        assert!(first.unwrap_err().contains("json-duplicate-key"));
    }
}

#[test]
fn an_object_under_an_unknown_member_is_reported() {
    let (objects, key) = (
        sign_checkpoints(2),
        SecretKey::from_seed([1; 32]).public_key(),
    );
    let (mut first, second) = (objects[0].present(&key), objects[1].present(&key));
    let read = |books: serde_json::Value| read_epochs(format!("{books:#}").as_bytes());

    let [Err(error), Ok(0)] = &read(json!({"archive": [second], "checkpoints": [first]}))[..]
    else {
        panic!("expected an error for the member `archive`, followed by epoch 0");
    };
    assert!(error.contains("line 2") && error.contains("archive"));
    let foreign = json!({"checkpoints": [first], "inclusion": [{"coseHex": "d284"}]});
    assert_eq!(read(foreign), [Ok(0)]);
    first["next"] = second;
    assert!(read(first).remove(0).unwrap_err().contains("holds another"));
}

#[test]
fn a_long_run_of_invalid_bytes_is_one_entry() {
    let objects = sign_checkpoints(2);
    let file = [objects[0].bytes(), &vec![0; 300_000], objects[1].bytes()].concat();
    assert!(matches!(read_epochs(&file)[..], [Ok(0), Err(_), Ok(1)]));
}

#[test]
fn other_files_are_not_books() {
    let embedding = [b"\xd2\x84\x58\x30\xa4", sign_checkpoints(1)[0].bytes()].concat();
    let others: [&[u8]; 5] = [
        b"%PDF-1.7",
        br#"{"receipts": [{"format": "jws"}]}"#,
        b"content: application/cedulon-receipt+cbor",
        &[b'a'; 64],
        &embedding,
    ];
    for file in others {
        assert!(matches!(
            Reader::new("", file),
            Err(BooksError::NotBooks(_))
        ));
    }
    assert!(read_epochs(b"").is_empty() && read_epochs(b"[]\n").is_empty());
}
