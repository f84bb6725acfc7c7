use std::{
    io::Write,
    sync::atomic::{AtomicU64, Ordering::SeqCst},
};

use super::*;

const RETENTION_MS: u64 = 60_000;

fn open_store(dir: &Path, quota_bytes: u64) -> (Arc<ContentStore>, Arc<AtomicU64>) {
    let time = Arc::new(AtomicU64::new(cedulon_core::clock::now_ms()));
    let clock_time = time.clone();
    let clock = Arc::new(move || clock_time.load(SeqCst));
    (
        ContentStore::open(dir, RETENTION_MS, quota_bytes, clock).unwrap(),
        time,
    )
}

fn start_response(
    store: &Arc<ContentStore>,
    id: &str,
    length: Option<u64>,
    body: &[u8],
) -> ContentWriter {
    let headers = length.map(|length| ("content-length".into(), length.to_string()));
    let mut writer = store.reserve(id, false).unwrap();
    writer
        .start(ContentHead::new(200, headers.into_iter().collect(), 7))
        .unwrap();
    writer.write_all(body).unwrap();
    writer
}

#[test]
fn after_a_crash_only_fully_written_responses_are_complete() {
    let dir = tempfile::tempdir().unwrap();
    let (store, _) = open_store(dir.path(), 1 << 30);
    start_response(&store, "finished", None, b"abc").finish(true);
    start_response(&store, "truncated", None, b"abc").finish(false);
    let _downloading = [("streamed", None), ("all", Some(3)), ("some", Some(4))]
        .map(|(id, length)| start_response(&store, id, length, b"abc"));
    assert_eq!(
        store.get("streamed").unwrap().unwrap().progress(),
        BodyProgress::Downloading(3)
    );
    fs::write(dir.path().join("headless"), "").unwrap();

    let (restarted, _) = open_store(dir.path(), 1 << 30);
    for (id, is_complete) in [
        ("finished", true),
        ("all", true),
        ("truncated", false),
        ("streamed", false),
        ("some", false),
    ] {
        let content = restarted.get(id).unwrap().unwrap();
        assert_eq!(
            (content.is_delivered(), content.read(1, 9).unwrap()),
            (is_complete, b"bc".into()),
            "{id}"
        );
    }
    for id in ["headless", "absent", "../finished", ""] {
        assert!(restarted.get(id).unwrap().is_none());
    }
}

#[test]
fn a_full_store_rejects_reservations_until_content_expires() {
    let dir = tempfile::tempdir().unwrap();
    let (store, time) = open_store(dir.path(), 100_000);
    let reserved: Vec<_> = (0..5).map(|_| store.reserve("id", false)).collect();
    assert_eq!(reserved.iter().flatten().count(), 4);
    drop(reserved);

    let mut writer = start_response(&store, "large", None, &[1; 90_000]);
    assert_eq!(
        writer.write_all(&[1; 20_000]).unwrap_err().kind(),
        ErrorKind::StorageFull
    );
    drop(writer);
    for store in [&store, &open_store(dir.path(), 100_000).0] {
        assert_eq!(
            store.reserve("next", false).err().unwrap().code,
            Reason::NoRoom
        );
        assert_eq!(
            store.get("large").unwrap().unwrap().progress(),
            BodyProgress::Partial(90_000)
        );
    }
    assert_eq!(
        store.reserve("next", false).err().unwrap().retry_after_ms,
        Some(RETENTION_MS)
    );
    time.fetch_add(RETENTION_MS, SeqCst);
    assert!(store.reserve("next", false).is_ok());
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
}

#[test]
fn a_response_is_fully_sent_only_after_its_last_byte() {
    let dir = tempfile::tempdir().unwrap();
    let (store, _) = open_store(dir.path(), 1 << 30);
    let is_fully_sent = |sent| {
        store.get("id").unwrap().unwrap().record_sent_bytes(sent);
        store.get("id").unwrap().unwrap().is_fully_sent()
    };
    let mut writer = start_response(&store, "id", None, b"ab");
    assert!(!is_fully_sent(2), "the download is unfinished");
    writer.write_all(b"c").unwrap();
    writer.finish(true);
    assert_eq!([2, 3, 1].map(is_fully_sent), [false, true, true]);
}

#[test]
fn a_second_response_replaces_the_first_only_if_longer_or_complete() {
    let dir = tempfile::tempdir().unwrap();
    let (store, _) = open_store(dir.path(), 1 << 30);
    for (body, is_complete, expected_body) in [
        ("abcd", false, "abcd"),
        ("a", false, "abcd"),
        ("abcde", false, "abcde"),
        ("xy", true, "xy"),
    ] {
        start_response(&store, "id", None, body.as_bytes()).finish(is_complete);
        assert_eq!(
            store.get("id").unwrap().unwrap().read(0, 9).unwrap(),
            expected_body.as_bytes()
        );
        assert_eq!(
            (
                fs::read_dir(dir.path()).unwrap().count(),
                store.lock_state().stored_bytes
            ),
            (1, BLOCK_BYTES)
        );
    }
}

#[test]
fn one_owner_cannot_exhaust_a_shared_store() {
    let dir = tempfile::tempdir().unwrap();
    let (store, _) = open_store(dir.path(), 1 << 30);
    let reserve = |owner, id: usize| {
        store.reserve(
            &ContentStore::build_file_name(owner, &id.to_string()).unwrap(),
            true,
        )
    };
    let reservations = Vec::from_iter((0..).map_while(|id| reserve("runaway", id).ok()));
    assert_eq!(reservations.len() as u64 * RESERVE_BYTES, 1 << 29);
    assert!(reserve("other", 0).is_ok());
    drop(reservations);
    assert!(reserve("runaway", 0).is_ok());
}

/// Opens a store on a simulated disk that has `available_bytes` besides the margin.
fn open_on_small_disk(directory: &Path, available_bytes: u64) -> Arc<ContentStore> {
    let path = directory.to_owned();
    let disk_space = DiskSpace::new(move || {
        let files = fs::read_dir(&path).unwrap().flatten();
        let used_bytes: u64 = (files.map(|file| file.metadata().unwrap()))
            .filter_map(|metadata| metadata.is_file().then_some(metadata.len()))
            .sum();
        disk_space::DISK_MARGIN_BYTES + available_bytes - used_bytes
    });
    let clock = cedulon_core::clock::system_clock();
    ContentStore::open_on_disk(directory, RETENTION_MS, 1 << 40, clock, disk_space.into()).unwrap()
}

#[test]
fn concurrent_purchases_do_not_reserve_the_same_free_disk_space() {
    let directory = tempfile::tempdir().unwrap();
    let paid_store = open_on_small_disk(directory.path(), 3 * RESERVE_BYTES);
    let free_store = (paid_store.open_subdirectory("free", RETENTION_MS, 1 << 40)).unwrap();
    for _ in 0..2 {
        let writers: Vec<_> = [&paid_store, &free_store]
            .repeat(4)
            .into_iter()
            .filter_map(|store| store.reserve("id", false).ok())
            .collect();
        assert_eq!(writers.len(), 3);
    }
}

#[test]
fn written_bytes_count_once_against_the_free_disk_space() {
    let directory = tempfile::tempdir().unwrap();
    let store = open_on_small_disk(directory.path(), 2 * RESERVE_BYTES);
    let mut first_writer = start_response(&store, "first", None, &[1; 100_000]);
    let _second_writer = store.reserve("second", false).unwrap();
    let error = first_writer.write_all(&vec![1; RESERVE_BYTES as usize]);
    assert_eq!(error.unwrap_err().kind(), ErrorKind::StorageFull);
}
