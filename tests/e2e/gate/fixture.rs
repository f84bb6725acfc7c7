//! A fixture for an in-process gate, with simulated disks and clocks that a test advances.

use std::sync::{
    Arc,
    atomic::{AtomicI64, AtomicU64, Ordering::SeqCst},
};

use cedulon_books::Reader;
use cedulon_client::Client;
use cedulon_core::{
    clock::Clock,
    format::{SecretKey, Signer},
    objects::Object,
};
use cedulon_issuer::{
    Anchoring, Attempt, Books, ExportFormat, ExportPeriod, Gate, GateError, Order, Reason,
    Settings, SimulatedRail,
};
use cedulon_storage::{journal::SimulatedDisk, state::StateDirectory};
use cedulon_verifier::{
    audit,
    audit::{Evidence, Guarantee, Terms},
};
use tempfile::TempDir;

use crate::support::derive_test_key;

pub(super) const MINUTE: u64 = 60_000;
pub(super) const HOUR: u64 = 60 * MINUTE;
/// A past time on an hour boundary, since a witness rejects epochs that end in the future.
pub(super) const START_MS: u64 = 472_222 * HOUR;

const POLICY: &str = r#"
salt = "00000000000000000000000000000000"
payees = ["shop"]
velocity = { payments = 100, window = "1m" }
currencies.USD = { per_payment = 100, per_window = 1000, window = "1h" }
"#;

#[derive(Clone)]
pub(super) struct GateFixture {
    pub key: SecretKey,
    pub policy: String,
    pub books: Arc<SimulatedDisk>,
    pub ledger: Arc<SimulatedDisk>,
    pub rail: Arc<SimulatedRail>,
    pub witness: Option<Client>,
    /// The state directory of the simulated machine.
    state_directory: Arc<TempDir>,
    /// The true time, which the rail uses.
    true_time_ms: Arc<AtomicU64>,
    /// The offset of the gate's clock from the true time.
    clock_error_ms: Arc<AtomicI64>,
}

impl GateFixture {
    /// Creates books under a new key, and applies each `(from, to)` replacement in `edits` to the
    /// policy.
    pub(super) fn new(edits: &[(&str, &str)]) -> Self {
        let (key, time) = (
            SecretKey::generate().unwrap(),
            Arc::new(AtomicU64::new(START_MS)),
        );
        let (books, ledger) = (
            Arc::<SimulatedDisk>::default(),
            Arc::<SimulatedDisk>::default(),
        );
        Books::create(books.clone(), &key.public_key(), START_MS).unwrap();
        let policy = edits.iter().fold(POLICY.to_owned(), |policy, (from, to)| {
            assert!(policy.contains(from), "{from}");
            policy.replace(from, to)
        });
        Self {
            rail: open_rail(&ledger, &time),
            key,
            policy,
            books,
            ledger,
            witness: None,
            state_directory: tempfile::tempdir().unwrap().into(),
            true_time_ms: time,
            clock_error_ms: Arc::default(),
        }
    }

    /// Returns this fixture with each disk replaced by the result of `copy`.
    pub(super) fn with_disks(&self, copy: impl Fn(&SimulatedDisk) -> Arc<SimulatedDisk>) -> Self {
        let ledger = copy(&self.ledger);
        Self {
            books: copy(&self.books),
            rail: open_rail(&ledger, &self.true_time_ms),
            ledger,
            ..self.clone()
        }
    }

    /// Returns this fixture with an empty state directory.
    pub(super) fn with_new_state_directory(self) -> Self {
        let state = tempfile::tempdir().unwrap().into();
        Self {
            state_directory: state,
            ..self
        }
    }

    pub(super) fn build_settings(&self) -> Settings {
        let mut settings = Settings::new(
            "agent",
            self.policy.parse().unwrap(),
            Arc::new(self.key.clone()),
        );
        let (time, error) = (self.true_time_ms.clone(), self.clock_error_ms.clone());
        settings.clock =
            Arc::new(move || time.load(SeqCst).saturating_add_signed(error.load(SeqCst)));
        // The worst case: the gate trusts every clock jump, as it does a short one across a
        // restart.
        settings.steady_clock = settings.clock.clone();
        settings.rails.push(self.rail.clone());
        settings.state = Some(StateDirectory::new(self.state_directory.path()));
        settings.anchoring = self.witness.clone().map(|client| Anchoring {
            client,
            proofs: None,
        });
        settings
    }

    pub(super) fn start(&self) -> Gate {
        self.start_with(|_| ())
    }

    pub(super) fn start_with(&self, configure: impl FnOnce(&mut Settings)) -> Gate {
        let mut settings = self.build_settings();
        configure(&mut settings);
        Gate::start(self.books.clone(), settings).unwrap()
    }

    /// Returns a clock that ignores the clock error.
    pub(super) fn true_clock(&self) -> Clock {
        let time = self.true_time_ms.clone();
        Arc::new(move || time.load(SeqCst))
    }

    pub(super) fn now_ms(&self) -> u64 {
        self.true_time_ms.load(SeqCst)
    }

    pub(super) fn advance_time(&self, ms: u64) {
        self.true_time_ms.fetch_add(ms, SeqCst);
    }

    pub(super) fn set_clock_error(&self, ms: i64) {
        self.clock_error_ms.store(ms, SeqCst);
    }

    /// Returns the total number of payments that the rail has made.
    pub(super) fn count_payments(&self) -> usize {
        self.rail
            .extract(0, 2 * START_MS)
            .unwrap()
            .settlements()
            .len()
    }

    /// Audits all closed epochs against the rail and any witness, and asserts an unconditional
    /// pass.
    #[track_caller]
    pub(super) fn audit(&self, gate: &Gate) -> audit::Report {
        let export = gate.export(ExportPeriod::default()).wait().unwrap();
        let books = export
            .encode(ExportFormat::Cose)
            .collect::<Result<Vec<_>, _>>()
            .unwrap()
            .concat();
        let (from_ms, to_ms) = (export.summary.start_ms, export.summary.end_ms);
        let terms = Terms {
            issuer_keys: vec![self.key.public_key().into()],
            rail_key: Some(self.rail.public_key().into()),
            witness_key: self.witness.as_ref().map(|client| *client.key()),
            account: Some("agent".into()),
            rail: Some(SimulatedRail::ID.into()),
            from_ms: Some(from_ms),
            to_ms: Some(to_ms),
            clock_skew_ms: Some(0),
            // The fixture's clock differs from the witness's.
            max_delay_ms: Some(u64::MAX),
            ..Terms::default()
        };
        let evidence = Evidence {
            extracts: vec![("extract".into(), self.rail.extract(from_ms, to_ms).unwrap())],
            histories: self
                .witness
                .iter()
                .map(|client| Ok(client.fetch_history(&gate.issuer(), 0).unwrap()))
                .collect(),
            ..Evidence::default()
        };
        let report =
            audit::audit(&terms, Reader::new("books", &books[..]).unwrap(), evidence).unwrap();
        assert!(
            report.ok && report.guarantee == Guarantee::Unconditional,
            "{:#}",
            serde_json::json!(report)
        );
        report
    }
}

fn open_rail(ledger: &Arc<SimulatedDisk>, time: &Arc<AtomicU64>) -> Arc<SimulatedRail> {
    let time = time.clone();
    let clock: Clock = Arc::new(move || time.load(SeqCst));
    Arc::new(SimulatedRail::open(ledger.clone(), "agent", derive_test_key(9), clock).unwrap())
}

pub(super) fn build_order(key: impl ToString, amount: u64) -> Order {
    Order {
        idempotency_key: key.to_string(),
        amount: amount.into(),
        currency: "USD".into(),
        payee: "shop".into(),
        ..Order::default()
    }
}

pub(super) fn spend(gate: &Gate, order: Order) -> Result<Attempt, GateError> {
    gate.spend(SimulatedRail::ID, order).wait()
}

/// Returns the reason code of a denial, or `None` if the order was allowed.
#[track_caller]
pub(super) fn denial_reason<T>(result: Result<T, GateError>) -> Option<Reason> {
    match result {
        Ok(_) => None,
        Err(GateError::Denied(denial)) => Some(denial.code),
        Err(error) => panic!("{error}"),
    }
}

pub(super) fn get_remaining_budget(gate: &Gate) -> u128 {
    gate.get_budget().wait().unwrap().currencies["USD"]
        .left
        .into()
}

pub(super) fn get_open_epoch(gate: &Gate) -> u64 {
    gate.get_status().wait().unwrap().open_epoch
}

pub(super) fn export_objects(gate: &Gate) -> Vec<Object> {
    gate.export(ExportPeriod::default())
        .wait()
        .unwrap()
        .objects()
        .map(Result::unwrap)
        .collect()
}
