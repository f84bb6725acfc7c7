use std::{path::PathBuf, sync::Arc, time::Duration};

use cedulon_core::{clock, clock::Clock, scitt::Policy, tlog::TrustPolicy};
use cedulon_storage::{journal::Backend, state::StateDirectory};

/// The options for opening a log.
pub struct Options {
    /// The policy to put in force. `None` retains the logged one, or uses the default for a new
    /// log. Its rates are not logged, and apply to this process only.
    pub policy: Option<Policy>,
    /// Whether to log [`Self::policy`] even if the log in [`Self::database`] has replaced it
    /// before. By default, such a policy is treated as a stale file on this replica.
    pub revert_policy: bool,
    /// The log's name, fixed when it is created. `None` derives one from the key.
    pub origin: Option<String>,
    /// Whether a new log may reuse the [`Self::origin`] of another log in the state directory.
    pub new_log: bool,
    /// The URL of a PostgreSQL database that stores the log. The data directory then contains only
    /// the key.
    pub database: Option<String>,
    /// Where the witness persists its latest tree head, so that a stale copy of the log is
    /// rejected. `None` selects the default [`StateDirectory`] for the data directory.
    pub state: Option<StateDirectory>,
    /// A second location for that tree head, outside the data directory.
    pub tree_head_file: Option<PathBuf>,
    /// The cosigners of this log. After startup, the log signs nothing for clients and accepts no
    /// entry until a quorum of them confirms that it is not behind.
    pub cosigners: Option<TrustPolicy>,
    /// The minimum interval between two tree heads that are sent to a cosigner.
    pub cosign_interval: Duration,
    /// The other logs that this witness cosigns: paths of trust policies and `logs/v0` lists, and
    /// HTTPS URLs of such lists. If empty, no cosigning key is generated.
    pub cosigned_logs: Vec<String>,
    /// The interval at which those URLs are refetched. A file is reloaded whenever it changes.
    pub list_refresh: Duration,
    /// The queue's capacity in KiB. A smaller statement counts as 1 KiB.
    pub queue_capacity: usize,
    /// The minimum number of latest entries that are reread and rehashed at startup. Older ones are
    /// verified when they are read.
    pub rechecked_entries: u64,
    /// The number of entries per lookup segment. Tests set a small value.
    #[doc(hidden)]
    pub segment_entries: u64,
    /// The source of time.
    pub clock: Clock,
    /// Replaces the journal file, in crash tests.
    #[doc(hidden)]
    pub journal_backend: Option<Arc<dyn Backend>>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            policy: None,
            revert_policy: false,
            origin: None,
            new_log: false,
            database: None,
            state: None,
            tree_head_file: None,
            cosigners: None,
            cosign_interval: Duration::from_secs(1),
            cosigned_logs: Vec::new(),
            list_refresh: Duration::from_secs(3600),
            queue_capacity: 16_384,
            rechecked_entries: 32_768,
            segment_entries: 65_536,
            clock: clock::system_clock(),
            journal_backend: None,
        }
    }
}
