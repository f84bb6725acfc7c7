//! A log of many millions of entries, half of them checkpoints of 5,000 issuers.
//!
//! Signing and registering that many entries would take half an hour, so the journal is written
//! directly, from copies of real statements with different hashes and epochs. Their signatures are
//! invalid, which startup does not check: it only builds the indexes, as after an upgrade.

use std::{path::Path, time::Instant};

use cedulon_core::{
    format::{
        Hash,
        merkle::{Frontier, leaf_hash},
    },
    scitt::EpochClaim,
};
use cedulon_storage::{
    journal,
    journal::{Journal, JournalFormat, ScanItem},
};
use rayon::prelude::*;

use crate::{
    bench::{Bench, get_issuer_count, get_round_size},
    commands,
    support::witness::Witness,
    workload::{Workload, build_epoch_claim, derive_issuer_key, sign_receipt_anchor},
};

pub(crate) fn run(dir: &Path, entries: u64) {
    Witness::start(dir, &[]).stop();
    let mut workload = Workload::default();
    let statement_bytes = fill_journal(&dir.join("witness-data"), entries, &mut workload);
    let timed_start = |label: &str| {
        let (start, bench) = (Instant::now(), Bench::start(dir, &[]));
        println!("{label}: {:.1} s", start.elapsed().as_secs_f64());
        Bench {
            statement_bytes,
            ..bench
        }
    };
    let indexed = timed_start(&format!("building the indexes of {entries} entries"));
    commands::time_endpoints(&indexed, workload.ids[0]);
    drop(indexed);

    let mut bench = Bench {
        workload,
        ..timed_start("a restart after kill -9")
    };
    bench.report_footprint();
    bench.get_random("GET /entries/{id}", 2 * get_round_size(), 1);
    bench.get_random("the same ids again", 2 * get_round_size(), 1);
    bench.post_checkpoints();
}

/// Returns the parts of a checkpoint anchor that change between epochs.
fn encode_variable_parts(claim: &EpochClaim) -> [Vec<u8>; 5] {
    [
        claim.hash.to_string().into(),
        claim.prev.unwrap_or_default().to_string().into(),
        // The epoch label ends in 0xd4, and 0x19 starts a two-byte integer.
        [
            &[0xd4, 0x19][..],
            &u16::try_from(claim.epoch).unwrap().to_be_bytes(),
        ]
        .concat(),
        claim.start_ms.to_be_bytes().into(),
        claim.end_ms.to_be_bytes().into(),
    ]
}

fn find_offset(part: &[u8], bytes: &[u8]) -> usize {
    bytes
        .windows(part.len())
        .position(|window| window == part)
        .unwrap()
}

/// Appends `entries` entries to the journal in `data`, and returns the total size of their
/// statements.
fn fill_journal(data: &Path, entries: u64, workload: &mut Workload) -> u64 {
    let (magic, version) = (*b"CEDWLOG\n", 1);
    let file = journal::open_file(data, "journal", false).unwrap();
    let mut scan = Journal::open(file, JournalFormat { magic, version })
        .unwrap()
        .scan(Journal::START);
    let mut frontier = Frontier::default();
    while let Some(ScanItem::Record { payload, .. }) = scan.next_item().unwrap() {
        frontier.push(leaf_hash(&Hash::of(&payload[8..]).0), |_, _| {});
    }
    let mut writer = scan.recover(&[]).unwrap();

    let sign_claim = |number, count| {
        build_epoch_claim(number, count)
            .sign(&derive_issuer_key(number))
            .unwrap()
            .bytes()
            .to_vec()
    };
    let templates: Vec<_> = (0..get_issuer_count())
        .into_par_iter()
        .map(|number| sign_claim(number, 1))
        .collect();
    let offsets = encode_variable_parts(&build_epoch_claim(0, 1))
        .map(|part| find_offset(&part, &templates[0]));
    let anchor = sign_receipt_anchor(0, &derive_issuer_key(u64::MAX));
    let subject_offset = find_offset(anchor.subject().as_bytes(), anchor.bytes());
    let build_statements = |number: u64, count: u64| {
        let mut checkpoint = templates[number as usize].clone();
        for (part, offset) in encode_variable_parts(&build_epoch_claim(number, count))
            .iter()
            .zip(offsets)
        {
            checkpoint[offset..offset + part.len()].copy_from_slice(part);
        }
        let (mut receipt, subject) = (
            anchor.bytes().to_vec(),
            build_epoch_claim(get_issuer_count() + number, count).hash,
        );
        receipt[subject_offset..][..64].copy_from_slice(subject.to_string().as_bytes());
        let statements = [
            if count == 0 {
                sign_claim(number, 0)
            } else {
                checkpoint
            },
            receipt,
        ];
        statements.map(|statement| (Hash::of(&statement), statement))
    };

    let (epochs, mut bytes) = (entries / get_issuer_count() / 2, 0);
    for count in 0..epochs {
        let round = (0..get_issuer_count())
            .into_par_iter()
            .flat_map_iter(|number| build_statements(number, count));
        for (id, statement) in round.collect::<Vec<_>>() {
            writer
                .push(&[&1_800_000_000_000u64.to_le_bytes(), &statement])
                .unwrap();
            frontier.push(leaf_hash(&id.0), |_, _| {});
            workload
                .ids
                .extend(frontier.size().is_multiple_of(7).then_some(id));
            bytes += statement.len() as u64;
        }
        let (size, root) = (frontier.size().to_le_bytes(), frontier.to_tree().root());
        writer.commit(&[&size[..], &root.0].concat()).unwrap();
    }
    workload.epochs = (0..get_issuer_count())
        .map(|number| (number, epochs))
        .collect();
    bytes
}
