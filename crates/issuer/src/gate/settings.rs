use std::{path::PathBuf, sync::Arc};

use cedulon_client::Client;
use cedulon_core::{clock, clock::Clock, format::Signer};
use cedulon_storage::state::StateDirectory;

use crate::{policy::Policy, rail::Rail};

const HOUR_MS: u64 = 3_600_000;

/// The settings of a gate.
#[non_exhaustive]
pub struct Settings {
    /// The name of the first agent, which is the `payer` of that agent's receipts.
    pub payer: String,
    /// The spending policy.
    pub policy: Policy,
    /// The issuer's key. It signs tokens, receipts, checkpoints and anchors.
    pub signer: Arc<dyn Signer>,
    /// After a [rotation](super::Gate::rotate), the gate's other key. The books determine which key
    /// signs, and the old one is needed until every witness has retired it.
    pub other_signers: Vec<Arc<dyn Signer>>,
    /// The in-process rails. None by default.
    pub rails: Vec<Arc<dyn Rail>>,
    /// The first witness and the proofs directory. `None` by default.
    pub anchoring: Option<Anchoring>,
    /// The witnesses in addition to that of [`Self::anchoring`], each with its own key. An epoch is
    /// anchored once a majority of all witnesses have registered it.
    pub further_witnesses: Vec<Client>,
    /// The directory in which the gate persists its journal position and its witnesses' tree heads.
    /// By default, the environment's state directory.
    pub state: Option<StateDirectory>,
    /// A dedicated directory for the index of the books. [`Folder::start`] sets it. If `None`, each
    /// startup replays the complete journal, and the index stays in memory.
    ///
    /// [`Folder::start`]: crate::Folder::start
    pub index_dir: Option<PathBuf>,
    /// The epoch length. Epochs close at each multiple of it. One hour by default.
    pub epoch_ms: u64,
    /// How long a close waits for open attempts, so that a payment and its receipt share an
    /// epoch. Half an hour by default.
    pub epoch_grace_ms: u64,
    /// The wall clock. The system's by default.
    pub clock: Clock,
    /// The monotonic clock, with which a jump of `clock` is detected. To simulate time, set both.
    pub steady_clock: Clock,
    /// Whether to trust `clock` at this startup, regardless of the apparent downtime. False by
    /// default.
    pub trust_clock: bool,
}

/// Where a gate anchors its checkpoints.
#[derive(Clone)]
pub struct Anchoring {
    /// The witness.
    pub client: Client,
    /// The directory in which to store each anchor with its receipts, as `<checkpoint hash>.scitt`.
    pub proofs: Option<PathBuf>,
}

impl Settings {
    /// Creates settings with default values.
    pub fn new(payer: impl Into<String>, policy: Policy, signer: Arc<dyn Signer>) -> Self {
        Self {
            payer: payer.into(),
            policy,
            signer,
            other_signers: Vec::new(),
            rails: Vec::new(),
            anchoring: None,
            further_witnesses: Vec::new(),
            state: None,
            index_dir: None,
            epoch_ms: HOUR_MS,
            epoch_grace_ms: HOUR_MS / 2,
            clock: clock::system_clock(),
            steady_clock: clock::monotonic_clock(),
            trust_clock: false,
        }
    }

    pub(super) fn witnesses(&self) -> impl Iterator<Item = &Client> {
        (self.anchoring.iter())
            .flat_map(|first| [&first.client].into_iter().chain(&self.further_witnesses))
    }
}
