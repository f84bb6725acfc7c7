use std::collections::{BTreeMap, BTreeSet};

use cedulon_core::{
    format::{Hash, SecretKey, Signer, merkle::Frontier},
    scitt::EpochClaim,
};

use super::*;

const SALT: [u8; 16] = [7; 16];
const SEGMENT_ENTRIES: u64 = 20;

/// Builds `size` entries in three streams. The first is long enough to fill pages, and some epochs
/// repeat.
fn build_log(size: u64) -> Batch {
    let (mut rng, mut batch) = (
        fastrand::Rng::with_seed(4),
        Batch::new(Frontier::default(), 0),
    );
    let (keys, mut next) = (
        [1, 2, 3].map(|seed| SecretKey::from_seed([seed; 32])),
        [5; 3],
    );
    for index in 0..size {
        let issuer = rng.usize(..6).saturating_sub(3);
        let epoch = match rng.u8(..5) {
            0 => rng.u64(5..=next[issuer]),
            _ => next[issuer],
        };
        next[issuer] = next[issuer].max(epoch + 1);
        let (hash, prev) = (Hash([rng.u8(..40); 32]), None);
        let claim = EpochClaim {
            hash,
            epoch,
            start_ms: index,
            end_ms: index + 1,
            prev,
        };
        batch.push(claim.sign(&keys[issuer]).unwrap()).unwrap();
    }
    batch
}

#[track_caller]
fn assert_finds_everything(lookup: &Lookup, log: &Batch) {
    let entries = || log.statements.iter().zip(0u64..);
    for (statement, index) in entries() {
        let actual = lookup.find_candidates(Column::Id, &statement.id().0, 0, usize::MAX);
        assert_eq!(actual.unwrap(), [index]);
        let same_subject = entries().filter(|(other, other_index)| {
            other.subject() == statement.subject() && *other_index >= index / 2
        });
        let actual = lookup.find_candidates(
            Column::Subject,
            statement.subject().as_bytes(),
            index / 2,
            9,
        );
        assert_eq!(
            actual.unwrap(),
            Vec::from_iter(same_subject.map(|(_, other_index)| other_index).take(9))
        );
    }
    for seed in 1..5 {
        let issuer = SecretKey::from_seed([seed; 32]).public_key();
        let issuer_entries = || entries().filter(|(statement, _)| *statement.issuer() == issuer);
        let actual = lookup.find_candidates(Column::Issuer, issuer.as_bytes(), 0, usize::MAX);
        assert_eq!(
            actual.unwrap(),
            Vec::from_iter(issuer_entries().map(|(_, index)| index))
        );

        let mut first_indexes = BTreeMap::new();
        for (statement, index) in issuer_entries() {
            first_indexes
                .entry(statement.epoch_claim().unwrap().epoch)
                .or_insert(index);
        }
        for (range, limit) in [
            (0..=u64::MAX, 1),
            (0..=u64::MAX, 999),
            (9..=9, 1),
            (30..=150, 100),
            (0..=70, 7),
        ] {
            let expected = first_indexes
                .range(range.clone())
                .map(|(epoch, index)| (*epoch, *index));
            let actual = |order| {
                lookup
                    .find_epochs(issuer.as_bytes(), range.clone(), order, limit)
                    .unwrap()
            };
            assert_eq!(
                actual(Order::Ascending),
                Vec::from_iter(expected.clone().take(limit))
            );
            assert_eq!(
                actual(Order::Descending),
                Vec::from_iter(expected.rev().take(limit))
            );
        }
    }
}

fn open_and_append(dir: &Path, log: &Batch) -> Lookup {
    let lookup = Lookup::open(dir, SALT, SEGMENT_ENTRIES).unwrap();
    lookup.append(log).unwrap();
    lookup
}

fn finish_merging(lookup: &Lookup) {
    lookup.merger.lock().take().unwrap().join().unwrap();
    lookup.shared.merge_while_due().unwrap();
}

#[test]
fn lookups_match_a_linear_scan_across_merges() {
    let (dir, log) = (tempfile::tempdir().unwrap(), build_log(450));
    let lookup = open_and_append(dir.path(), &log);
    assert_finds_everything(&lookup, &log);
    finish_merging(&lookup);
    let names = fs::read_dir(dir.path())
        .unwrap()
        .map(|file| file.unwrap().file_name());
    let expected = ["0-320", "320-400", "400-420", "420-440"];
    assert!(BTreeSet::from_iter(names).iter().eq(expected));
    assert_finds_everything(&lookup, &log);
    drop(lookup);

    assert_eq!(
        Lookup::open(dir.path(), SALT, SEGMENT_ENTRIES)
            .unwrap()
            .size(),
        440
    );
    let mut check = LookupCheck::open(dir.path(), SALT).unwrap();
    assert!(!check.is_consistent());
    check.subtract(&log);
    assert!(check.is_consistent());
}

#[test]
fn a_corrupt_truncated_or_foreign_segment_is_rebuilt() {
    let (dir, log) = (tempfile::tempdir().unwrap(), build_log(110));
    finish_merging(&open_and_append(dir.path(), &log));
    let path = dir.path().join("80-100");
    let original = fs::read(&path).unwrap();
    let flipped = (0..original.len()).step_by(97).map(|offset| {
        let mut bytes = original.clone();
        bytes[offset] ^= 1;
        bytes
    });
    let other_corruptions = [
        Vec::new(),
        original[..original.len() - 1].into(),
        fs::read(dir.path().join("0-80")).unwrap(),
    ];
    for bytes in flipped.chain(other_corruptions) {
        fs::write(&path, bytes).unwrap();
        assert!(LookupCheck::open(dir.path(), SALT).is_err());
        assert_eq!(
            Lookup::open(dir.path(), SALT, SEGMENT_ENTRIES)
                .unwrap()
                .size(),
            80
        );
        drop(open_and_append(dir.path(), &log));
        assert_eq!(fs::read(&path).unwrap(), original);
    }
    assert_eq!(
        Lookup::open(dir.path(), [8; 16], SEGMENT_ENTRIES)
            .unwrap()
            .size(),
        0
    );
}
