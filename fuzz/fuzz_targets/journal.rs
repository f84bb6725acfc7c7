//! Overwrites parts of a valid journal with arbitrary bytes, because checksums would reject purely
//! random input early.
#![no_main]

use std::sync::Arc;

use cedulon_storage::journal::{
    Backend, Journal, JournalError, JournalFormat, JournalWriter, ScanItem, SimulatedDisk,
};

const FORMAT: JournalFormat = JournalFormat {
    magic: *b"fuzzfuzz",
    version: 1,
};

fn replay(disk: &Arc<SimulatedDisk>) -> Result<(Vec<Vec<u8>>, JournalWriter), JournalError> {
    let journal = Journal::create(disk.clone(), FORMAT)?;
    let (mut scan, mut records) = (journal.scan(Journal::START), Vec::new());
    while let Some(item) = scan.next_item()? {
        if let ScanItem::Record { offset, payload } = item {
            assert_eq!(journal.read(offset)?, payload);
            records.push(payload.to_vec());
        }
    }
    Ok((records, scan.recover(b"")?))
}

/// Batches of records, bytes to write at given offsets, and an optional length to truncate to.
type Input = (Vec<Vec<Vec<u8>>>, Vec<(u16, Vec<u8>)>, Option<u16>);

fn check_recovery((batches, overwrites, truncated_size): Input) -> Result<(), JournalError> {
    let disk = Arc::new(SimulatedDisk::default());
    let (_, mut writer) = replay(&disk)?;
    for batch in &batches {
        batch
            .iter()
            .try_for_each(|record| writer.push(&[record]).map(drop))?;
        writer.commit(b"note")?;
    }
    for (offset, bytes) in overwrites {
        disk.write_at(&bytes, u64::from(offset) % (disk.size()? + 1))?;
    }
    truncated_size
        .map(|size| disk.truncate(size.into()))
        .transpose()?;
    let _ = Journal::open(disk.clone(), FORMAT)?.read(truncated_size.unwrap_or_default().into());
    let (records, _) = replay(&disk)?;
    assert!(batches.concat().starts_with(&records));
    assert_eq!(
        replay(&disk).ok().map(|(replayed, _)| replayed),
        Some(records)
    );
    Ok(())
}

libfuzzer_sys::fuzz_target!(|input: Input| drop(check_recovery(input)));
