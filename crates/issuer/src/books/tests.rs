//! Books that start from a snapshot must equal books that replay their complete journal.

use std::{fs, path::PathBuf};

use cedulon_core::format::{Hash, SecretKey, Signer};
use cedulon_storage::journal::SimulatedDisk;

use super::{record::Route, *};
use crate::Request;

const POLICY: &str = r#"
salt = "00000000000000000000000000000000"
velocity = { payments = 100, window = "1m" }
currencies.USD = { per_payment = 100, per_window = 1000000, window = "1s" }
"#;

struct BooksFixture {
    disk: Arc<SimulatedDisk>,
    dir: tempfile::TempDir,
}

impl BooksFixture {
    /// Creates books with `attempts` attempts, of which every seventh is still open.
    fn with_attempts(attempts: u32) -> Self {
        let fixture = Self {
            disk: Arc::default(),
            dir: tempfile::tempdir().unwrap(),
        };
        Books::create(fixture.disk.clone(), &issuer_key(), 0).unwrap();
        fixture.add_attempts(0..attempts);
        fixture
    }

    fn open(&self, policy: &str) -> Result<Books, GateBooksError> {
        let journal = Books::open_journal(self.disk.clone())?;
        Books::recover(
            journal,
            &[issuer_key()],
            policy.parse().unwrap(),
            Some(self.dir.path()),
        )
    }

    fn add_attempts(&self, numbers: std::ops::Range<u32>) {
        let mut books = self.open(POLICY).unwrap();
        books.snapshots.as_mut().unwrap().interval_bytes = 8 << 10;
        for number in numbers {
            books.append(Record::Opened(build_opened_record(number)));
            // An attempt ends some records later, and often after a snapshot.
            if let Some(attempt) = number.checked_sub(5).filter(|previous| previous % 7 > 0) {
                books.append(Record::Closed(build_closed_record(attempt, number.into())));
            }
            books.commit().unwrap();
            if number % 50 == 0 {
                books
                    .snapshots
                    .as_mut()
                    .unwrap()
                    .wait_for_save(&mut books.index);
            }
        }
    }

    fn list_run_files(&self) -> Vec<PathBuf> {
        let files = fs::read_dir(self.dir.path())
            .unwrap()
            .map(|file| file.unwrap().path());
        files.filter(|path| path.extension().is_some()).collect()
    }

    #[track_caller]
    fn assert_same_as_replay(&self, policy: &str) {
        let books = self.open(policy).unwrap();
        let replayed = Books::open(
            self.disk.after_restart(),
            issuer_key(),
            policy.parse().unwrap(),
        )
        .unwrap();
        assert_eq!(
            record::encode(&books.ledger),
            record::encode(&replayed.ledger)
        );
        let attempts = books.ledger.next_attempt;
        for (number, namespace) in
            (0..attempts + 50).flat_map(|n| [(n, Namespace::Nonce), (n, Namespace::AgentKey(""))])
        {
            let find = |books: &Books| books.index.get(namespace, &number.to_string()).unwrap();
            assert_eq!(find(&books), find(&replayed));
            assert_eq!(find(&books).is_some(), number < attempts);
        }
    }
}

fn issuer_key() -> PublicKey {
    SecretKey::from_seed([1; 32]).public_key()
}

fn build_opened_record(number: u32) -> OpenedRecord {
    OpenedRecord {
        at_ms: number.into(),
        idempotency_key: number.to_string(),
        request: Request {
            amount: 3.into(),
            currency: "USD".into(),
            manifest_hash: None,
            nonce: number.to_string(),
            payee: "shop".into(),
            tool: None,
        },
        policy_hash: Hash::of(b""),
        expiry_ms: 0,
        route: Some(Route {
            rail: "rail".into(),
            payment_ref: "ref".into(),
            data: Vec::new(),
        }),
        manifest: None,
        publisher: None,
        aborted_tries: None,
        agent: None,
        approval: None,
        confirmed_ms: None,
    }
}

fn build_closed_record(attempt: AttemptNumber, at_ms: u64) -> ClosedRecord {
    ClosedRecord {
        attempt,
        at_ms,
        receipt_ms: at_ms,
        settled: true,
        receipt: attempt.to_le_bytes().into(),
        reason: None,
        evidence: None,
        manifest_offset: None,
        paid: None,
        confirmed_ms: None,
    }
}

#[test]
fn recovery_from_a_snapshot_equals_a_full_replay() {
    let fixture = BooksFixture::with_attempts(0);
    for step in 0..6 {
        fixture.add_attempts(step * 500..(step + 1) * 500);
        fixture.assert_same_as_replay(POLICY);
        assert!((1..=4).contains(&fixture.list_run_files().len()));
    }
}

#[test]
fn recovery_from_a_snapshot_reads_only_the_journal_tail() {
    let fixture = BooksFixture::with_attempts(3000);
    fixture.disk.flip_bit(fixture.disk.size().unwrap() / 2);
    assert_eq!(fixture.open(POLICY).unwrap().ledger.next_attempt, 3000);
    assert!(Books::open(fixture.disk.clone(), issuer_key(), POLICY.parse().unwrap()).is_err());
}

#[test]
fn a_longer_window_counts_payments_that_the_snapshot_had_expired() {
    let (fixture, longer) = (
        BooksFixture::with_attempts(2000),
        POLICY.replace("1s", "1h"),
    );
    fixture.assert_same_as_replay(&longer);
    let spent = |policy: &str| {
        let books = fixture.open(policy).unwrap();
        books
            .ledger
            .usage
            .gate_budget(&books.policy, 2000)
            .currencies["USD"]
            .spent
    };
    assert!(spent(&longer) > spent(POLICY));
}

#[test]
fn a_corrupt_or_missing_index_never_hides_a_key() {
    type Corruption = fn(&Path);
    let flip_bit: Corruption = |path| {
        let mut bytes = fs::read(path).unwrap();
        bytes[30] ^= 1;
        fs::write(path, bytes).unwrap();
    };
    let remove: Corruption = |path| fs::remove_file(path).unwrap();
    let truncate: Corruption = |path| fs::write(path, "").unwrap();
    for corrupt in [flip_bit, remove, truncate] {
        let fixture = BooksFixture::with_attempts(600);
        corrupt(&fixture.dir.path().join("snapshot"));
        fixture.assert_same_as_replay(POLICY);
    }
    for corrupt in [remove, truncate] {
        let fixture = BooksFixture::with_attempts(600);
        corrupt(&fixture.list_run_files()[0]);
        fixture.assert_same_as_replay(POLICY);
    }

    let fixture = BooksFixture::with_attempts(600);
    fixture
        .list_run_files()
        .iter()
        .for_each(|run| flip_bit(run));
    let books = fixture.open(POLICY).unwrap();
    let results: Vec<_> = (0..600)
        .step_by(7)
        .map(|n| books.find_attempt(Namespace::AgentKey(""), &n.to_string()))
        .collect();
    assert!(
        results
            .iter()
            .any(|result| matches!(result, Err(GateBooksError::IndexCorrupt(_))))
    );
    assert!(!results.iter().any(|result| matches!(result, Ok(None))));
    drop(books);
    fixture.assert_same_as_replay(POLICY);
}

#[test]
fn a_snapshot_that_cannot_be_saved_loses_no_key() {
    let fixture = BooksFixture::with_attempts(0);
    let mut books = fixture.open(POLICY).unwrap();
    books.snapshots.as_mut().unwrap().interval_bytes = 1 << 10;
    // A directory at the snapshot's path makes each save fail at its last step.
    let snapshot_path = fixture.dir.path().join("snapshot");
    fs::create_dir(&snapshot_path).unwrap();
    for number in 0..100 {
        if number == 60 {
            fs::remove_dir(&snapshot_path).unwrap();
        }
        books.append(Record::Opened(build_opened_record(number)));
        books.commit().unwrap();
        books
            .snapshots
            .as_mut()
            .unwrap()
            .wait_for_save(&mut books.index);
        assert!((0..=number).all(|n| {
            books
                .find_attempt(Namespace::Nonce, &n.to_string())
                .unwrap()
                .is_some()
        }));
    }
    drop(books);
    assert!(snapshot_path.is_file());
    fixture.assert_same_as_replay(POLICY);
}

#[test]
fn an_old_journal_with_a_newer_snapshot_is_rejected() {
    let fixture = BooksFixture::with_attempts(200);
    let disk = fixture.disk.after_restart();
    fixture.add_attempts(200..600);
    let restored = BooksFixture { disk, ..fixture };
    assert!(matches!(
        restored.open(POLICY),
        Err(GateBooksError::OldCopy { .. })
    ));
}
