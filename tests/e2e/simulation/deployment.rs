//! The disk, the state directory, the keys and the clock that a gate starts with.

use std::sync::{
    Arc,
    atomic::{AtomicI64, Ordering::SeqCst},
};

use cedulon_core::{
    clock::Clock,
    format::{SecretKey, Signer},
};
use cedulon_issuer::{Anchoring, Books, Gate, GateError, Settings};
use cedulon_storage::{journal::SimulatedDisk, state::StateDirectory};
use tempfile::TempDir;

use super::{model::format_policy, rail::ExternalRail, witness::SimulatedWitness};

pub(super) const PAYER: &str = "payer";

#[derive(Clone)]
pub(super) struct Deployment {
    pub disk: Arc<SimulatedDisk>,
    pub state_directory: Arc<TempDir>,
    /// Every issuer key so far, oldest first. The books determine which one signs.
    pub keys: Vec<Arc<dyn Signer>>,
    clock_offset_ms: Arc<AtomicI64>,
    true_clock: Clock,
}

impl Deployment {
    /// Creates empty books under a new key.
    pub(super) fn new(true_clock: Clock) -> Self {
        let (key, disk) = (generate_key(), Arc::<SimulatedDisk>::default());
        Books::create(disk.clone(), &key.public_key(), true_clock()).unwrap();
        Self {
            disk,
            state_directory: create_state_directory(),
            keys: vec![key],
            clock_offset_ms: Arc::default(),
            true_clock,
        }
    }

    pub(super) fn clock_offset_ms(&self) -> i64 {
        self.clock_offset_ms.load(SeqCst)
    }

    pub(super) fn set_clock_offset(&self, offset_ms: i64) {
        self.clock_offset_ms.store(offset_ms, SeqCst);
    }

    /// Starts a gate as after a reboot, so its steady clock starts from 0.
    pub(super) fn start_gate(
        &self,
        witness: &SimulatedWitness,
        rail: &Arc<ExternalRail>,
    ) -> Result<Gate, GateError> {
        let policy = format_policy().parse().unwrap();
        let mut settings = Settings::new(PAYER, policy, self.keys[0].clone());
        settings.other_signers = self.keys[1..].to_vec();
        let (true_clock, offset_ms) = (self.true_clock.clone(), self.clock_offset_ms.clone());
        settings.clock =
            Arc::new(move || true_clock().saturating_add_signed(offset_ms.load(SeqCst)));
        let (true_clock, boot_ms) = (self.true_clock.clone(), (self.true_clock)());
        settings.steady_clock = Arc::new(move || true_clock() - boot_ms);
        settings.rails.push(rail.clone());
        settings.state = Some(StateDirectory::new(self.state_directory.path()));
        settings.anchoring = Some(Anchoring {
            client: witness.create_client(),
            proofs: None,
        });
        Gate::start(self.disk.clone(), settings)
    }
}

pub(super) fn generate_key() -> Arc<dyn Signer> {
    Arc::new(SecretKey::generate().unwrap())
}

pub(super) fn create_state_directory() -> Arc<TempDir> {
    Arc::new(tempfile::tempdir().unwrap())
}
