//! Generates books of any size, with 66-character refs, three currencies and 1,000 payees.

use std::{
    fs::{self, File},
    io::{BufWriter, Write},
    path::{Path, PathBuf},
};

use cedulon_books::{Extract, Settlement, SignedExtract};
use cedulon_core::{
    format::{Hash, Signer},
    objects::{Checkpoint, Signed, SpendReceipt},
};

use crate::{
    measure::select_size,
    support::books::{
        HOUR, START, build_extract_scope, build_hourly_checkpoint, build_settlement_row,
        build_spend_receipt, issuer_secret_key, rail_secret_key,
    },
};

/// Each file occupies a disk block, so larger books are not also written as one file per object.
const MAX_FILES: u64 = 100_000;
/// Larger books are written only as COSE, with matching extracts.
const MAX_RECEIPTS_WITH_VARIANTS: u64 = 1_000_000;

fn get_receipts_per_hour() -> u64 {
    select_size(1000, 5)
}

pub(crate) fn count_hours(receipts: u64) -> u64 {
    receipts.div_ceil(get_receipts_per_hour())
}

/// Returns a directory with the files for `receipts` receipts. Only full-size files are reused.
pub(crate) fn prepare_directory(receipts: u64) -> PathBuf {
    let (prefix, is_reusable) = select_size(("audit", true), ("audit-tiny", false));
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{prefix}-{receipts}"));
    if !(is_reusable && dir.join("audit.toml").exists()) {
        _ = fs::remove_dir_all(&dir);
        write_files(&dir, receipts);
    }
    dir
}

/// Writes books, one complete extract, twelve monthly extracts, and finally a plan for the monthly
/// extracts.
fn write_files(dir: &Path, receipts: u64) {
    fs::create_dir_all(dir.join("months")).unwrap();
    let mut cose = BufWriter::new(File::create(dir.join("books.cbor")).unwrap());
    let (signer, mut rng) = (issuer_secret_key(), fastrand::Rng::with_seed(receipts));
    let (mut epochs, mut rows, mut previous) = (Vec::<Epoch>::new(), Vec::new(), None);
    for hour in 0..count_hours(receipts) {
        let mut hour_receipts = Vec::new();
        for number in
            hour * get_receipts_per_hour()..receipts.min((hour + 1) * get_receipts_per_hour())
        {
            let claims = SpendReceipt {
                payee: format!("0x{:040x}", rng.u32(..1000)),
                amount: rng.u32(1..10_000_000).to_string(),
                currency: ["USD", "EUR", "USDC"][rng.usize(..3)].into(),
                payment_ref: Some(format!("0x{}", Hash::of(&number.to_le_bytes()))),
                prev_receipt_hash: previous.take(),
                ..build_spend_receipt(number, START + number * HOUR / get_receipts_per_hour())
            };
            rows.extend(build_settlement_row(&claims));
            let signed = Signed::sign(claims, &signer).unwrap();
            previous = Some(signed.hash().to_string());
            cose.write_all(signed.bytes()).unwrap();
            hour_receipts.push(signed);
        }
        let checkpoint = build_hourly_checkpoint(
            hour + 1,
            &hour_receipts,
            epochs.last().map(|(_, last)| last),
        );
        let checkpoint = Signed::sign(checkpoint, &signer).unwrap();
        cose.write_all(checkpoint.bytes()).unwrap();
        hour_receipts.retain(|_| receipts <= MAX_RECEIPTS_WITH_VARIANTS);
        hour_receipts.shrink_to_fit();
        epochs.push((hour_receipts, checkpoint));
    }
    cose.flush().unwrap();

    let save_extract = |name: &str, [from, to]: [u64; 2], rows: &[Settlement]| {
        let index_at = |ms| rows.partition_point(|row| row.timestamp_ms < ms);
        let extract = Extract {
            scope: build_extract_scope(from, to),
            settlements: rows[index_at(from)..index_at(to)].iter().collect(),
        };
        let signed = SignedExtract::sign(extract, &rail_secret_key()).unwrap();
        (signed.write_json(File::create(dir.join(name)).unwrap())).unwrap();
    };
    let month_boundary = |month| START + count_hours(receipts) * HOUR * month / 12;
    save_extract(
        "extract.json",
        [month_boundary(0), month_boundary(12)],
        &rows,
    );
    for month in 1..=12 {
        let name = format!("months/{month:02}.json");
        save_extract(
            &name,
            [month_boundary(month - 1), month_boundary(month)],
            &rows,
        );
    }
    if receipts <= MAX_RECEIPTS_WITH_VARIANTS {
        write_other_formats(dir, &epochs, receipts <= MAX_FILES);
        rows.iter_mut().for_each(|row| row.amount.push('0'));
        save_extract(
            "wrong-amounts.json",
            [month_boundary(0), month_boundary(12)],
            &rows,
        );
        (rows.iter_mut()).for_each(|row| row.reference.replace_range(..1, "1"));
        save_extract(
            "wrong-refs.json",
            [month_boundary(0), month_boundary(12)],
            &rows,
        );
    }
    let plan = format!(
        "no_witness = true\n[accounts.year]\naccount = 'acct'\nrail = 'bank'\nissuer_keys = ['{}']\n\
         books = ['books.cbor']\nextracts = ['months']\nrail_keys = ['{}']\n",
        issuer_secret_key().public_key(),
        rail_secret_key().public_key(),
    );
    fs::write(dir.join("audit.toml"), plan).unwrap();
}

type Epoch = (Vec<Signed<SpendReceipt>>, Signed<Checkpoint>);

/// Writes the same books as presented JSON, as shuffled COSE, and, if `as_files` is set, as one
/// file per object.
fn write_other_formats(dir: &Path, epochs: &[Epoch], as_files: bool) {
    let key = issuer_secret_key().public_key();
    let mut json = BufWriter::new(File::create(dir.join("books.json")).unwrap());
    let mut separator = "{\"receipts\": [";
    for receipt in epochs.iter().flat_map(|(receipts, _)| receipts) {
        write!(json, "{separator}\n{:#}", receipt.present(&key)).unwrap();
        separator = ",";
    }
    let checkpoints: serde_json::Value = epochs
        .iter()
        .map(|(_, checkpoint)| checkpoint.present(&key))
        .collect();
    write!(json, "], \"checkpoints\": {checkpoints:#}}}").unwrap();
    json.flush().unwrap();

    let mut objects = Vec::new();
    for (receipts, checkpoint) in epochs {
        objects.extend(receipts.iter().map(Signed::bytes));
        objects.push(checkpoint.bytes());
    }
    for (number, object) in objects.iter().filter(|_| as_files).enumerate() {
        let subdirectory = dir.join(format!("each/{:04}", number / 1000));
        if number % 1000 == 0 {
            fs::create_dir_all(&subdirectory).unwrap();
        }
        fs::write(subdirectory.join(format!("{number:07}.cose")), object).unwrap();
    }
    fastrand::Rng::with_seed(1).shuffle(&mut objects);
    fs::write(dir.join("shuffled.cbor"), objects.concat()).unwrap();
}
