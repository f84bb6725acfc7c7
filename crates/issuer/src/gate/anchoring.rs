//! Registers checkpoints with a witness, on a thread that blocks no spend and no other witness.

use std::{
    collections::HashSet,
    io,
    path::PathBuf,
    sync::{
        Arc,
        mpsc::{Receiver, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use cedulon_client::{Client, ClientError};
use cedulon_core::{
    format::{PublicKey, Signer},
    scitt::{EpochClaim, MAX_PROOF_BYTES, Statement, StatementError},
};
use cedulon_storage::{disk, disk::DiskError};
use parking_lot::Mutex;

use super::{
    error::GateError,
    machine::{Machine, WitnessView},
    payments::create_backoff,
    proof_files,
    sequencer::{Precondition, SequencerHandle},
};
use crate::books::{EpochReceipts, GateBooksError};

const INITIAL_RETRY_DELAY: Duration = Duration::from_millis(250);
const MAX_EPOCHS_PER_BATCH: usize = 256;

#[derive(Debug, thiserror::Error)]
enum AnchorError {
    #[error(transparent)]
    Witness(#[from] ClientError),
    #[error(transparent)]
    Sign(#[from] StatementError),
    #[error(transparent)]
    Save(#[from] DiskError),
    #[error(transparent)]
    Gate(#[from] GateError),
    #[error(transparent)]
    Books(#[from] GateBooksError),
}

pub(super) struct AnchorWorker {
    pub client: Client,
    /// The witness's index in the settings.
    pub witness_index: usize,
    /// The proofs directory, locked while a proof is saved.
    pub proofs_directory: Option<Arc<Mutex<PathBuf>>>,
    pub gate: SequencerHandle,
}

impl AnchorWorker {
    /// Runs a round immediately, after each message on `wake_receiver`, and with exponential
    /// backoff after a failure. The thread exits when the sender is dropped.
    pub(super) fn spawn(self, wake_receiver: Receiver<()>) -> io::Result<()> {
        let run = move || {
            let (mut retries, witness_index) =
                (create_backoff(INITIAL_RETRY_DELAY), self.witness_index);
            loop {
                let error = self
                    .anchor_pending_epochs()
                    .err()
                    .map(|error| error.to_string());
                let retry_delay = error.as_ref().and_then(|_| retries.next());
                if retry_delay.is_none() {
                    retries = create_backoff(INITIAL_RETRY_DELAY);
                }
                self.gate.notify(move |machine| {
                    machine.handle_anchoring_result(witness_index, error, Instant::now())
                });
                if wake_receiver.recv_timeout(retry_delay.unwrap_or(Duration::MAX))
                    == Err(RecvTimeoutError::Disconnected)
                {
                    return;
                }
            }
        };
        thread::Builder::new()
            .name("anchor".into())
            .spawn(run)
            .map(drop)
    }

    /// Anchors all pending epochs. Always reads the history first, since an anchor from old books
    /// would be a fork.
    fn anchor_pending_epochs(&self) -> Result<(), AnchorError> {
        let witness_index = self.witness_index;
        let reply = self.gate.call(Precondition::NONE, move |machine| {
            Ok((
                machine.signer.clone(),
                machine.anchored_epoch(witness_index),
                machine.get_pending_handover(witness_index),
            ))
        });
        let (signer, anchored, handover) = reply.wait()?;
        if let Some((old, anchored)) = handover {
            self.retire_old_key(&*old, &*signer, anchored)?;
        }
        let key = signer.public_key();
        let (view, epochs_without_root) = self.read_history(key, anchored)?;
        self.notify(key, move |machine| {
            machine.handle_witness_response(witness_index, view, Instant::now())
        });
        loop {
            let unanchored = self.gate.call(Precondition::NONE, move |machine| {
                let is_current = machine.books.ledger.chain.issuer == key;
                machine.list_unanchored_epochs(
                    witness_index,
                    if is_current { MAX_EPOCHS_PER_BATCH } else { 0 },
                )
            });
            match unanchored.wait()?.as_slice() {
                [] => return Ok(()),
                epochs => self.register_epochs(epochs, &*signer, &epochs_without_root)?,
            }
        }
    }

    /// Registers the old key's missing epochs, its succession and, last, its revocation, after
    /// which the witness accepts nothing from that key.
    fn retire_old_key(
        &self,
        old_signer: &dyn Signer,
        new_signer: &dyn Signer,
        anchored: u64,
    ) -> Result<(), AnchorError> {
        let (witness_index, key) = (self.witness_index, old_signer.public_key());
        let (view, epochs_without_root) = self.read_history(key, anchored)?;
        let mut last_anchored = view.last_epoch;
        if !view.revoked {
            let get_missing_epochs = |last_anchored| {
                self.gate.call(Precondition::NONE, move |machine| {
                    machine.list_old_epochs_after(last_anchored, MAX_EPOCHS_PER_BATCH)
                })
            };
            while let epochs @ [.., last] = get_missing_epochs(last_anchored).wait()?.as_slice() {
                self.register_epochs(epochs, old_signer, &epochs_without_root)?;
                last_anchored = Some(EpochClaim::from_checkpoint(&last.checkpoint)?);
            }
            if !view.has_successor {
                self.client
                    .register(&Statement::sign_succession(old_signer, new_signer)?)?;
            }
            self.client
                .register(&Statement::sign_revocation(old_signer)?)?;
        }
        let epochs = last_anchored.map_or(0, |last| last.epoch);
        self.gate
            .notify(move |machine| machine.record_handover(witness_index, key, epochs));
        Ok(())
    }

    /// Sends `event` to the machine, unless the gate's key is no longer `key`.
    fn notify(&self, key: PublicKey, event: impl FnOnce(&mut Machine) + Send + 'static) {
        self.gate.notify(move |machine| {
            if machine.books.ledger.chain.issuer == key {
                event(machine);
            }
        });
    }

    /// Returns the history of `issuer`, and the epochs that are anchored without a receipts root.
    fn read_history(
        &self,
        issuer: PublicKey,
        from_epoch: u64,
    ) -> Result<(WitnessView, HashSet<u64>), ClientError> {
        let client = &self.client;
        let mut history = client.fetch_history(&issuer, from_epoch)?;
        // A new witness may have only epochs before `from_epoch`.
        if history.stream.is_some() && history.epochs.is_empty() {
            history = client.fetch_history(&issuer, 0)?;
        }
        let epochs_without_root =
            (history.epochs.iter()).filter(|anchor| has_no_receipts_root(&anchor.statement));
        let view = WitnessView {
            last_epoch: history.epochs.last().map(|last| last.claim),
            has_successor: history.successor.is_some(),
            fork_evidence: !history.evidence.is_empty(),
            revoked: history.revoked_ms.is_some(),
            time_ms: history.time_ms,
        };
        Ok((
            view,
            epochs_without_root
                .map(|anchor| anchor.claim.epoch)
                .collect(),
        ))
    }

    /// Anchors `epochs`. An epoch counts as anchored once its proof is saved. Registration is
    /// idempotent.
    fn register_epochs(
        &self,
        epochs: &[EpochReceipts],
        signer: &dyn Signer,
        epochs_without_root: &HashSet<u64>,
    ) -> Result<(), AnchorError> {
        let anchors = epochs
            .iter()
            .map(|epoch| self.build_anchor(epoch, signer, epochs_without_root));
        let results = self
            .client
            .register_all(&anchors.collect::<Result<Vec<_>, _>>()?)?;
        for (EpochReceipts { checkpoint, .. }, result) in epochs.iter().zip(results) {
            let proof = result.map_err(ClientError::from)?.transparent_statement;
            if let Some(dir) = &self.proofs_directory {
                let dir = dir.lock();
                proof_files::save_proof(&dir, checkpoint.hash(), &proof, self.client.key())?;
            }
            let (witness_index, epoch) = (self.witness_index, checkpoint.claims().epoch);
            self.notify(signer.public_key(), move |machine| {
                machine.set_anchored(witness_index, epoch)
            });
        }
        Ok(())
    }

    /// Signs the anchor of `epoch`. An epoch that was anchored without a receipts root cannot gain
    /// one.
    fn build_anchor(
        &self,
        epoch: &EpochReceipts,
        signer: &dyn Signer,
        epochs_without_root: &HashSet<u64>,
    ) -> Result<Statement, AnchorError> {
        let checkpoint = &epoch.checkpoint;
        let dir = (self.proofs_directory.as_ref()).map(|dir| dir.lock().clone());
        let saved = dir
            .as_ref()
            .map(|dir| proof_files::get_proof_path(dir, checkpoint.hash()));
        let saved = saved.and_then(|path| disk::read(&path, MAX_PROOF_BYTES).ok());
        Ok(
            match epochs_without_root.contains(&checkpoint.claims().epoch)
                || saved.is_some_and(|saved_anchor| has_no_receipts_root(&saved_anchor))
            {
                true => Statement::sign_checkpoint_anchor(checkpoint, signer)?,
                false => Statement::sign_checkpoint_anchor_with_receipts(
                    checkpoint,
                    &epoch.build_tree(dir.as_deref())?,
                    signer,
                )?,
            },
        )
    }
}

fn has_no_receipts_root(anchor: &[u8]) -> bool {
    Statement::parse(anchor).is_ok_and(|anchor| anchor.receipts_root().is_none())
}
