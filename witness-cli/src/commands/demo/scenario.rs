//! The demo environment: a witness and a gate on loopback, and audits through the command line.

use std::{
    cell::Cell,
    fmt, fs,
    net::TcpListener,
    path::Path,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use cedulon_client::Client;
use cedulon_core::{
    clock,
    clock::{Clock, display_ms},
    format::{SecretKey, Signer, random_bytes},
    objects::{Object, SpendReceipt},
};
use cedulon_issuer::{
    Anchoring, Books, BooksExport, Credentials, ExportPeriod, Gate, GateClient, Order, ProofState,
    Settings, SimulatedRail, State,
};
use cedulon_log::{Log, Options};
use cedulon_storage::{disk, disk::Access, journal, state::StateDirectory};
use cedulon_verifier::verify::verify;
use serde::Deserialize;
use tempfile::TempDir;
use witness_api::{RunningServer, gate::Service};

const PAYER: &str = "demo-agent";
const WITNESS_KEY_FLAG: &str = "--witness-key witness-data/witness.pub";
const HOUR_MS: u64 = 3_600_000;
const POLICY: &str = r#"
payees = ["weather-api", "translator"]
velocity = { payments = 60, window = "1m" }
currencies.USD = { per_payment = 500, per_window = 2000, window = "1h" }
"#;

/// The witness, the gate and the simulated rail of the demo.
pub(super) struct DemoEnvironment<'a> {
    pub key: SecretKey,
    pub rail: Arc<SimulatedRail>,
    dir: &'a Path,
    /// The simulated time of the gate and the rail: the middle of a past hour.
    time_ms: Arc<AtomicU64>,
    order_count: Cell<u32>,
    agent: GateClient,
    _gate_service: RunningServer,
    gate: Arc<Gate>,
    witness: RunningServer,
    log: Arc<Log>,
    /// The demo's keys are temporary, so their state stays out of the user's state directory.
    state: TempDir,
}

/// One set of books, in its own directory with the rail's extract for the same period.
pub(super) struct AuditCase<'a> {
    environment: &'a DemoEnvironment<'a>,
    name: &'static str,
    args: String,
}

/// The output of `witness audit --json`.
#[derive(Deserialize)]
pub(super) struct AuditOutput {
    pub ok: bool,
    pub guarantee: String,
    suppression: String,
    pub findings: Vec<OutputFinding>,
    warnings: Vec<OutputFinding>,
}

#[derive(Deserialize)]
pub(super) struct OutputFinding {
    pub code: String,
    pub detail: String,
}

impl<'a> DemoEnvironment<'a> {
    pub(super) fn start(dir: &'a Path) -> anyhow::Result<Self> {
        let state = tempfile::tempdir()?;
        let bind_loopback = || TcpListener::bind("127.0.0.1:0");
        let options = Options {
            state: Some(StateDirectory::new(state.path())),
            ..Options::default()
        };
        let log = Arc::new(Log::open(&dir.join("witness-data"), options)?);
        let witness = witness_api::witness::serve(log.clone(), bind_loopback()?)?;

        let start_ms = (clock::now_ms() / HOUR_MS - 4) * HOUR_MS;
        let time = Arc::new(AtomicU64::new(start_ms + HOUR_MS / 2));
        let clock_time = time.clone();
        let clock: Clock = Arc::new(move || clock_time.load(Ordering::Relaxed));
        let ledger = journal::open_file(dir, "rail.journal", true)?;
        let rail = Arc::new(SimulatedRail::open(
            ledger,
            PAYER,
            SecretKey::generate()?,
            clock.clone(),
        )?);
        let (key, books) = (
            SecretKey::generate()?,
            journal::open_file(dir, "books.journal", true)?,
        );
        Books::create(books.clone(), &key.public_key(), start_ms)?;
        for (name, key) in [
            ("issuer.pub", key.public_key()),
            ("rail.pub", rail.public_key()),
        ] {
            fs::write(dir.join(name), key.to_pem())?;
        }

        let [salt, agent, adapter, operator, auditor] =
            [(); 5].map(|()| random_bytes::<32>().map(const_hex::encode));
        let policy = format!("salt = '{}'{POLICY}", salt?).parse()?;
        let mut settings = Settings::new(PAYER, policy, Arc::new(key.clone()));
        settings.rails.push(rail.clone());
        settings.state = Some(StateDirectory::new(state.path()));
        settings.anchoring = Some(Anchoring {
            client: Client::new(&witness.url(), log.key())?,
            proofs: Some(dir.join("anchors")),
        });
        (settings.steady_clock, settings.clock) = (clock.clone(), clock);
        let (gate, agent) = (Arc::new(Gate::start(books, settings)?), agent?);
        let credentials = Credentials::new([&agent, &adapter?, &operator?, &auditor?])
            .context("the generated tokens are invalid")?;
        let service = Service {
            gate: gate.clone(),
            credentials,
            folder: None,
            simulated_rail: Some(rail.clone()),
            purchases: None,
        };
        let service = witness_api::gate::serve(service, bind_loopback()?)?;
        Ok(Self {
            agent: GateClient::new(&service.url(), &agent),
            order_count: Cell::new(0),
            _gate_service: service,
            key,
            rail,
            dir,
            time_ms: time,
            gate,
            witness,
            log,
            state,
        })
    }

    /// Spends over HTTP with the agent's token. Returns the denial code if the spend is denied.
    pub(super) fn spend(&self, payee: &str, cents: u64) -> anyhow::Result<Option<String>> {
        let number = self.order_count.replace(self.order_count.get() + 1);
        self.time_ms.fetch_add(200, Ordering::Relaxed);
        let order = Order {
            idempotency_key: format!("order-{number}"),
            amount: cents.into(),
            currency: "USD".into(),
            payee: payee.into(),
            ..Order::default()
        };
        match self.agent.spend(&order) {
            Ok(attempt) if attempt.state == State::Settled => Ok(None),
            Ok(attempt) => bail!("{}", attempt.summary()),
            Err(error) => match error.denial() {
                Some(denial) => Ok(Some(denial.title.clone())),
                None => Err(error.into()),
            },
        }
    }

    /// Advances the clock by one hour, and waits until the gate has closed and anchored its epoch.
    pub(super) fn advance_one_hour(&self) -> anyhow::Result<()> {
        let (epoch, start) = (self.gate.get_status().wait()?.open_epoch, Instant::now());
        self.time_ms.fetch_add(HOUR_MS, Ordering::Relaxed);
        while let Some(anchoring) = self.gate.get_status().wait()?.anchoring
            && anchoring.anchored_epoch < epoch
        {
            ensure!(
                start.elapsed().as_secs() < 30,
                "epoch {epoch} was not anchored: {}",
                anchoring.last_error.unwrap_or_default()
            );
            thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }

    /// Writes the proof of the first spend's receipt to `file`, and verifies it as a seller would.
    pub(super) fn prove_first_receipt(&self, file: &str) -> anyhow::Result<(usize, SpendReceipt)> {
        let nonce = self
            .gate
            .get_attempt_by_key("order-0")
            .wait()?
            .request
            .nonce;
        let ProofState::Ready(proof) = self.agent.get_proof(&nonce)? else {
            bail!("the first epoch is not anchored");
        };
        let proof = proof.to_bytes();
        disk::create(&self.dir.join(file), &proof, Access::Private)?;
        let (witness, issuer) = (self.log.key().into(), self.key.public_key().into());
        let receipt = verify(&proof, Some(&witness), Some(&issuer))?.receipt;
        Ok((
            proof.len(),
            receipt.context("the proof contains no receipt")?.claims,
        ))
    }

    /// Creates a client of the witness.
    pub(super) fn create_client(&self) -> anyhow::Result<Client> {
        let client = Client::new(&self.witness.url(), self.log.key())?;
        Ok(client.with_state(StateDirectory::new(self.state.path())))
    }

    pub(super) fn export_books(&self) -> anyhow::Result<BooksExport> {
        Ok(self.gate.export(ExportPeriod::default()).wait()?)
    }

    pub(super) fn create_audit_case(
        &'a self,
        name: &'static str,
        books: &[Object],
    ) -> anyhow::Result<AuditCase<'a>> {
        let windows = books.iter().filter_map(|object| match object {
            Object::Checkpoint(checkpoint) => {
                Some((checkpoint.claims().start_ms, checkpoint.claims().end_ms))
            }
            _ => None,
        });
        let (from_ms, to_ms) = windows
            .reduce(|first, last| (first.0, last.1))
            .context("no epoch has closed")?;
        let case_directory = self.dir.join(name);
        fs::create_dir(&case_directory)?;
        fs::write(
            case_directory.join("books.cbor"),
            books.iter().map(Object::bytes).collect::<Vec<_>>().concat(),
        )?;
        fs::write(
            case_directory.join("extract.json"),
            self.rail.extract(from_ms, to_ms)?.to_json(),
        )?;
        let (from, to, rail) = (display_ms(from_ms), display_ms(to_ms), SimulatedRail::ID);
        let args = format!(
            "audit {name}/books.cbor --issuer-key issuer.pub --extract {name}/extract.json --rail-key rail.pub \
             --account {PAYER} --rail {rail} --from {from} --to {to}"
        );
        Ok(AuditCase {
            environment: self,
            name,
            args,
        })
    }
}

impl AuditCase<'_> {
    /// Runs `audit` in a child process of this executable. With `with_witness`, also saves the
    /// history and the report.
    pub(super) fn run_audit(&self, with_witness: bool) -> anyhow::Result<AuditOutput> {
        let (name, url) = (self.name, self.environment.witness.url());
        let witness = format!(
            "--witness {url} {WITNESS_KEY_FLAG} --save {name}/witness --html {name}/report.html"
        );
        let mut audit = Command::new(std::env::current_exe()?);
        audit
            .current_dir(self.environment.dir)
            .env("WITNESS_STATE", self.environment.state.path())
            .env_remove("WITNESS_URL")
            .env_remove("WITNESS_KEY")
            .args(self.args.split(' '))
            .arg("--json");
        let output = audit
            .args(witness.split(' ').filter(|_| with_witness))
            .output()?;
        serde_json::from_slice(&output.stdout)
            .with_context(|| String::from_utf8_lossy(&output.stderr).into_owned())
    }

    /// Returns the command that repeats the audit from the saved history.
    pub(super) fn format_offline_command(&self) -> String {
        format!(
            "witness {} --history {}/witness {WITNESS_KEY_FLAG}",
            self.args, self.name
        )
    }
}

impl fmt::Display for AuditOutput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut codes: Vec<_> = self
            .findings
            .iter()
            .map(|finding| finding.code.as_str())
            .collect();
        codes.dedup();
        match self.ok {
            true if let Some(warning) = self.warnings.first() => {
                write!(f, "PASSED, WITH CONDITIONS: {}", warning.code)
            }
            true => write!(
                f,
                "PASSED: guarantee {}, suppression {}",
                self.guarantee, self.suppression
            ),
            false => write!(f, "FAILED: {}", codes.join(", ")),
        }
    }
}
