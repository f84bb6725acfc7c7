use std::{collections::HashSet, path::PathBuf, time::Duration};

use cedulon_core::{misbehaviour::SignedPage, scitt::Issuer, tlog::TrustPolicy};
use cedulon_storage::state::StateDirectory;

/// The additional checks of a monitor, and the paths of its files.
pub struct MonitorOptions {
    /// The keys and enrolled names whose new entries raise an alert.
    pub issuers: HashSet<Issuer>,
    /// History pages to compare with the log. If there are any, the first check starts from entry
    /// 0.
    pub histories: Vec<SignedPage>,
    /// The cosigners that must have signed the tree head.
    pub quorum: Option<TrustPolicy>,
    /// The maximum age of a cosignature that counts. The default is 10 minutes.
    pub max_age: Duration,
    /// The directory that stores the last tree head that passed, to detect a rollback or a fork.
    /// The default is [`StateDirectory::from_environment`].
    pub state: Option<StateDirectory>,
    /// A file from which the next run resumes, so that it reads only new entries.
    pub resume_file: Option<PathBuf>,
    /// The output directory for a proof of misbehaviour. The default is the working directory.
    pub proof_directory: PathBuf,
    /// If set, the monitor repeats its check until it detects misbehaviour or the outage limit is
    /// exceeded.
    pub follow: Option<FollowOptions>,
    /// Called periodically with the number of entries replayed and the total to replay.
    pub progress: Box<dyn Fn(u64, u64) + Send + Sync>,
}

/// The timing of repeated checks.
#[derive(Debug, Clone, Copy)]
pub struct FollowOptions {
    /// The delay between checks.
    pub interval: Duration,
    /// The monitor exits with an error when no check has passed for this long, so that it cannot
    /// fail silently.
    pub max_outage: Duration,
}

impl Default for MonitorOptions {
    fn default() -> Self {
        Self {
            issuers: HashSet::new(),
            histories: Vec::new(),
            quorum: None,
            max_age: Duration::from_secs(600),
            state: StateDirectory::from_environment().ok(),
            resume_file: None,
            proof_directory: ".".into(),
            follow: None,
            progress: Box::new(|_, _| {}),
        }
    }
}
