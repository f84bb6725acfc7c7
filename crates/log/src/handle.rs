//! An open log, and the path of a statement from its caller to the sequencer.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed, mpsc},
    thread::{self, JoinHandle},
};

use cedulon_core::{
    format::{PublicKey, Verifier},
    scitt::{Policy, ReceiptError, SignedTree, Statement, TreeHead},
};
use rayon::prelude::*;

use super::{
    cosigning::{Collector, Cosigner},
    error::{LogError, TreeId},
    options::Options,
    publisher::Publisher,
    queue::Queue,
    rejection::{Registration, RegistrationError},
    sequencer::{Sequencer, SequencerJob},
};

/// The number of signatures that are verified as one batch. Larger submissions are verified in
/// parallel.
const VERIFY_CHUNK_SIZE: usize = 128;

/// An open log. Dropping it completes all queued registrations, and unlocks the data directory.
pub struct Log {
    pub(super) publisher: Arc<Publisher>,
    verifier: Verifier,
    queue: Queue,
    sequencer: Arc<Sequencer>,
    /// The sequencer's job sender and thread. It is `None` only during drop.
    sequencer_thread: Option<(mpsc::Sender<SequencerJob>, JoinHandle<()>)>,
    collector: Option<Collector>,
    cosigner: Option<Cosigner>,
}

/// Statistics for monitoring.
#[derive(Debug, Clone, Copy)]
pub struct LogStats {
    /// Commits since the log was opened; each is one sync.
    pub commits: u64,
    /// The queue capacity in use, in KiB.
    pub queued: usize,
}

/// An error from [`Log::check_tree_head`].
#[derive(Debug, thiserror::Error)]
pub enum TreeHeadCheckError {
    /// The bytes are not a tree head that the witness's current key signed.
    #[error("not a tree head of the witness's current key: {0}")]
    InvalidTreeHead(#[source] ReceiptError),
    /// The log cannot be read, or the tree head cannot be persisted.
    #[error(transparent)]
    Log(#[from] LogError),
}

impl Log {
    pub(super) fn start(
        publisher: Publisher,
        cosigner: Option<Cosigner>,
        options: Options,
    ) -> Result<Self, LogError> {
        let publisher = Arc::new(publisher);
        let sequencer = Arc::new(Sequencer::new(publisher.clone(), &options));
        if let Some(policy) = &options.policy {
            sequencer.set_policy(policy)?;
        }
        let collect =
            |trust| Collector::start(&publisher, &sequencer, trust, options.cosign_interval);
        let collector = options.cosigners.map(collect).transpose()?;
        let ((job_sender, job_receiver), worker) = (mpsc::channel(), sequencer.clone());
        let thread = thread::Builder::new().name("sequencer".into());
        let thread = thread.spawn(move || worker.run(&job_receiver));
        Ok(Self {
            publisher,
            verifier: Verifier::default(),
            queue: Queue::new(options.queue_capacity),
            sequencer,
            sequencer_thread: Some((job_sender, thread.map_err(LogError::Thread)?)),
            collector,
            cosigner,
        })
    }

    /// Registers one statement, and returns once it is durable.
    pub fn register(&self, statement: &[u8]) -> Registration {
        let result = self.register_all(&[statement]).pop();
        result.unwrap_or_else(|| Err(sequencer_panicked_error()))
    }

    /// Registers `statements` in order, and returns once they are durable.
    pub fn register_all(&self, statements: &[impl AsRef<[u8]> + Sync]) -> Vec<Registration> {
        let (result_sender, result_receiver) = mpsc::sync_channel(1);
        self.submit(statements, move |results| _ = result_sender.send(results));
        (result_receiver.recv())
            .unwrap_or_else(|_| vec![Err(sequencer_panicked_error()); statements.len()])
    }

    /// Validates `statements` on this thread and queues them. `on_complete` receives one result per
    /// statement, usually on the sequencer's thread, so it must not block. If the sequencer panics,
    /// `on_complete` is dropped without being called.
    pub fn submit(
        &self,
        statements: &[impl AsRef<[u8]> + Sync],
        on_complete: impl FnOnce(Vec<Registration>) + Send + 'static,
    ) {
        // A small batch is faster on this thread than on the thread pool.
        let is_small_batch = statements.len() <= VERIFY_CHUNK_SIZE;
        let policy = self.publisher.published().policy;
        let parse = |bytes: &_| parse_statement(bytes, &policy.logged);
        let mut statements: Vec<_> = match is_small_batch {
            true => statements.iter().map(parse).collect(),
            false => statements.par_iter().map(parse).collect(),
        };
        // Reserve capacity before verifying signatures, so that a full queue rejects cheaply.
        let reservation = self.queue.reserve(&policy, &mut statements);
        let check = |chunk: &mut [Result<Statement, RegistrationError>]| {
            Statement::check_signatures(chunk, &self.verifier);
            for slot in chunk {
                if let Ok(Err(error)) = slot
                    .as_mut()
                    .map(|statement| policy.logged.authenticate(statement))
                {
                    *slot = Err(error.into());
                }
            }
        };
        match is_small_batch {
            true => check(&mut statements),
            false => statements.par_chunks_mut(VERIFY_CHUNK_SIZE).for_each(check),
        }
        if statements.iter().all(Result::is_err) {
            let rejections = statements.into_iter().filter_map(Result::err);
            return on_complete(rejections.map(Err).collect());
        }
        let job = SequencerJob {
            statements: Vec::from_iter(
                statements
                    .into_iter()
                    .map(|statement| statement.map(Arc::new)),
            ),
            reservation,
            on_complete: Box::new(on_complete),
        };
        let sent = self
            .sequencer_thread
            .as_ref()
            .map(|(job_sender, _)| job_sender.send(job));
        if let Some(Err(mpsc::SendError(job))) = sent {
            (job.on_complete)(vec![Err(sequencer_panicked_error()); job.statements.len()]);
        }
    }

    /// Puts `policy` in force from the next entry on, and returns whether a policy entry was
    /// logged. A log that awaits its [cosigners](Options::cosigners) logs it once they confirm.
    ///
    /// The policy's rates apply to this process immediately, and are not logged. A replica does not
    /// [revert](Options::revert_policy) a policy that it has never applied itself.
    ///
    /// # Errors
    ///
    /// Returns [`LogError`] if the log is halted, or the policy cannot be signed or committed.
    pub fn set_policy(&self, policy: &Policy) -> Result<bool, LogError> {
        self.sequencer.set_policy(policy)
    }

    /// Returns whether the log extends `signed`, an encoded [`SignedTree`] from a client. If not,
    /// the witness persists that tree head, and signs nothing until its log extends it.
    ///
    /// # Errors
    ///
    /// Returns [`TreeHeadCheckError::InvalidTreeHead`] unless the witness's current key signed
    /// `signed`, and [`TreeHeadCheckError::Log`] if the store fails.
    pub fn check_tree_head(&self, signed: &[u8]) -> Result<bool, TreeHeadCheckError> {
        let tree =
            SignedTree::verify(signed, &self.key()).map_err(TreeHeadCheckError::InvalidTreeHead)?;
        let (size, root) = (tree.size(), tree.root());
        Ok(self.publisher.check_presented_head(TreeId { size, root })?)
    }

    /// Returns the maximum statement size in bytes, under the policy in force.
    pub fn statement_limit(&self) -> usize {
        self.publisher.published().policy.logged.statement_limit()
    }

    /// Returns the witness's current key.
    pub fn key(&self) -> PublicKey {
        self.publisher.signer.public_key()
    }

    /// Returns every key that the witness has used, oldest first.
    pub fn keys(&self) -> &[PublicKey] {
        &self.publisher.keys
    }

    /// Returns the log's origin, which is its name.
    pub fn origin(&self) -> &str {
        &self.publisher.origin
    }

    /// Returns the number of entries in the latest tree head that this process has signed.
    pub fn size(&self) -> u64 {
        self.publisher.published().head.size()
    }

    /// Returns the latest tree head of any replica.
    ///
    /// # Errors
    ///
    /// Returns [`LogError`] while the witness may not sign, or if the store cannot be read.
    pub fn read_head(&self) -> Result<Arc<TreeHead>, LogError> {
        self.publisher.read_latest_head()
    }

    /// Returns the reason why the log rejects all statements, if it does. Reads continue after a
    /// failed write.
    pub fn halt_reason(&self) -> Option<LogError> {
        let publisher = &self.publisher;
        // A restored log that awaits its cosigners may yet become writable.
        let read_only = || {
            publisher
                .require_confirmed()
                .ok()
                .and(publisher.require_complete().err())
        };
        publisher.require_running().err().or_else(read_only)
    }

    /// Returns statistics for monitoring.
    pub fn stats(&self) -> LogStats {
        LogStats {
            commits: self.publisher.commits.load(Relaxed),
            queued: self.queue.used(),
        }
    }

    /// Returns the cosignature collector, if the log has [cosigners](Options::cosigners).
    #[doc(hidden)]
    pub fn collector(&self) -> Option<&Collector> {
        self.collector.as_ref()
    }

    /// Returns the cosigner of [other logs](Options::cosigned_logs), if one is configured.
    #[doc(hidden)]
    pub fn cosigner(&self) -> Option<&Cosigner> {
        self.cosigner.as_ref()
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        if let Some((job_sender, thread)) = self.sequencer_thread.take() {
            drop(job_sender);
            let _ = thread.join();
        }
    }
}

fn parse_statement(
    bytes: &impl AsRef<[u8]>,
    policy: &Policy,
) -> Result<Statement, RegistrationError> {
    match bytes.as_ref() {
        bytes if bytes.len() > policy.statement_limit() => Err(RegistrationError::TooLarge),
        bytes => Ok(Statement::parse(bytes)?),
    }
}

fn sequencer_panicked_error() -> RegistrationError {
    LogError::Halted(Arc::new(LogError::Panicked)).into()
}
