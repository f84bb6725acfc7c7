//! The logs that a cosigner follows, and their keys.
//!
//! A trust policy file belongs to the operator, so its current contents always apply. A `logs/v0`
//! list belongs to a third party, so it can only add logs: the witness network requires that list
//! maintainers cannot remove a log or change its key.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
    thread,
    time::{Duration, Instant, SystemTime},
};

use cedulon_client::net;
use cedulon_core::{
    format::{Hash, TextDecodeError, decode_text},
    tlog::{ListedLog, LogList, NoteKey, TrustPolicy},
};
use cedulon_storage::{
    disk,
    disk::{Access, DiskError},
};
use parking_lot::RwLock;

use crate::error::{ListError, LogError};

/// Large enough for a million logs.
const MAX_LIST_BYTES: u64 = 256 << 20;
const DISCOVERED_FILE: &str = "discovered.txt";
const FILE_POLL_INTERVAL: Duration = Duration::from_secs(1);
const FETCH_TIMEOUT: Duration = Duration::from_secs(60);
const INITIAL_BACKOFF: Duration = Duration::from_secs(2);

/// Each log's keys, by the SHA-256 of its origin.
type KeysByOrigin = HashMap<Hash, Vec<NoteKey>>;

/// The followed logs. A background thread refreshes them until this value is dropped.
pub(super) struct FollowedLogs(Arc<RwLock<KnownLogs>>);

struct KnownLogs {
    /// One map per source. It is empty unless the source is a trust policy file.
    configured: Vec<KeysByOrigin>,
    discovered: KeysByOrigin,
}

struct Refresher {
    known: Weak<RwLock<KnownLogs>>,
    discovered: LogList,
    discovered_file: PathBuf,
    interval: Duration,
}

enum Source {
    File {
        path: PathBuf,
        /// The file's modification time and length at the last read.
        version: Option<(SystemTime, u64)>,
    },
    Https {
        url: String,
        due: Instant,
        retry: Duration,
    },
}

impl FollowedLogs {
    /// Reads the files in `sources` immediately and the HTTPS URLs in the background, so that
    /// startup does not depend on the network. Previously discovered logs are loaded from `dir`.
    pub(super) fn open(
        dir: &Path,
        sources: &[String],
        interval: Duration,
    ) -> Result<Self, LogError> {
        let discovered_file = dir.join(DISCOVERED_FILE);
        let mut discovered = LogList::default();
        if discovered_file.exists() {
            let read = read_file(&discovered_file).and_then(|text| Ok(LogList::parse(&text)?));
            discovered = read.map_err(|error| error.with_list_name(discovered_file.display()))?;
        }
        let known = Arc::new(RwLock::new(KnownLogs {
            configured: vec![KeysByOrigin::new(); sources.len()],
            discovered: group_by_origin(discovered.logs.iter().cloned()),
        }));
        let mut refresher = Refresher {
            known: Arc::downgrade(&known),
            discovered,
            discovered_file,
            interval,
        };
        let mut opened = Vec::new();
        for (source_index, name) in sources.iter().enumerate() {
            let mut source = Source::parse(name).map_err(|error| error.with_list_name(name))?;
            if let Source::File { .. } = source {
                (refresher.refresh(source_index, &mut source))
                    .map_err(|error| error.with_list_name(name))?;
            }
            opened.push((name.clone(), source));
        }
        let thread = thread::Builder::new().name("log-lists".into());
        (thread.spawn(move || refresher.run(opened))).map_err(LogError::Thread)?;
        Ok(Self(known))
    }

    /// Returns the keys of the log whose origin hashes to `origin`. Configured keys override
    /// discovered ones.
    pub(super) fn keys(&self, origin: &Hash) -> Vec<NoteKey> {
        let known = self.0.read();
        let configured = known.configured.iter().filter_map(|keys| keys.get(origin));
        match Vec::from_iter(configured.flatten().cloned()) {
            none if none.is_empty() => known.discovered.get(origin).cloned().unwrap_or(none),
            configured => configured,
        }
    }
}

impl Refresher {
    fn run(mut self, mut sources: Vec<(String, Source)>) {
        while self.known.strong_count() > 0 {
            for (source_index, (name, source)) in sources.iter_mut().enumerate() {
                if let Err(error) = self.refresh(source_index, source) {
                    tracing::warn!(list = name, %error, "failed to refresh the list; the logs to cosign are unchanged");
                }
            }
            thread::sleep(FILE_POLL_INTERVAL);
        }
    }

    fn refresh(&mut self, source_index: usize, source: &mut Source) -> Result<(), ListError> {
        match source {
            Source::File { path, version } => {
                let metadata =
                    fs::metadata(&path).and_then(|file| Ok((file.modified()?, file.len())));
                let current_version = Some(metadata.unwrap_or((SystemTime::UNIX_EPOCH, 0)));
                if std::mem::replace(version, current_version) == current_version {
                    return Ok(());
                }
                let text = read_file(path)?;
                if LogList::has_header(&text) {
                    return self.add_discovered_logs(LogList::parse(&text)?);
                }
                let policy = TrustPolicy::parse(&text)?;
                let keys = group_by_origin(policy.logs().iter().cloned().map(ListedLog::from));
                tracing::info!(list = %path.display(), logs = keys.len(), "read the logs to cosign");
                self.update(|known| known.configured[source_index] = keys);
            }
            Source::Https { url, due, retry } if Instant::now() >= *due => {
                *due = Instant::now() + self.interval.min(*retry);
                *retry = self.interval.min(*retry * 2);
                self.add_discovered_logs(LogList::parse(&fetch_list(url)?)?)?;
                (*due, *retry) = (Instant::now() + self.interval, INITIAL_BACKOFF);
            }
            Source::Https { .. } => {}
        }
        Ok(())
    }

    /// Adds the logs in `list` whose origins are new. They are persisted before any is cosigned.
    fn add_discovered_logs(&mut self, list: LogList) -> Result<(), ListError> {
        if let [first, ..] = &list.skipped[..] {
            tracing::warn!(logs = list.skipped.len(), %first, "a list has logs whose keys cannot be used");
        }
        let Some(known) = self.known.upgrade() else {
            return Ok(());
        };
        let mut new = list.logs;
        {
            let known = known.read();
            new.retain(|log| {
                !known
                    .discovered
                    .contains_key(&Hash::of(log.origin.as_bytes()))
            });
        }
        if new.is_empty() {
            return Ok(());
        }
        let previous_count = self.discovered.logs.len();
        self.discovered.logs.extend_from_slice(&new);
        let text = self.discovered.to_string();
        let saved = disk::replace(&self.discovered_file, text.as_bytes(), Access::Shared);
        saved.inspect_err(|_| self.discovered.logs.truncate(previous_count))?;
        tracing::info!(logs = new.len(), "discovered new logs to cosign");
        let new = group_by_origin(new.into_iter());
        self.update(|known| known.discovered.extend(new));
        Ok(())
    }

    fn update(&self, change: impl FnOnce(&mut KnownLogs)) {
        if let Some(known) = self.known.upgrade() {
            change(&mut known.write());
        }
    }
}

impl Source {
    fn parse(name: &str) -> Result<Self, ListError> {
        match name.split_once("://") {
            None => Ok(Self::File {
                path: name.into(),
                version: None,
            }),
            Some(("https", _)) => Ok(Self::Https {
                url: name.into(),
                due: Instant::now(),
                retry: INITIAL_BACKOFF,
            }),
            Some(_) => Err(ListError::NotHttps),
        }
    }
}

fn group_by_origin(logs: impl Iterator<Item = ListedLog>) -> KeysByOrigin {
    let mut keys = KeysByOrigin::new();
    for ListedLog { origin, key } in logs {
        keys.entry(Hash::of(origin.as_bytes()))
            .or_default()
            .push(key);
    }
    keys
}

fn read_file(path: &Path) -> Result<String, ListError> {
    disk::read_text(path, MAX_LIST_BYTES).map_err(|DiskError { cause, .. }| ListError::Read(cause))
}

fn fetch_list(url: &str) -> Result<String, ListError> {
    let config = net::build_config(FETCH_TIMEOUT)
        .https_only(true)
        .max_redirects(5);
    let response = net::build_agent(config.http_status_as_error(true))
        .get(url)
        .call();
    let body = response.and_then(|response| {
        response
            .into_body()
            .into_with_config()
            .limit(MAX_LIST_BYTES)
            .read_to_vec()
    });
    let body = body.map_err(|error| ListError::Read(error.into_io()))?;
    let text = decode_text(&body)
        .map_err(|error: TextDecodeError| ListError::Read(std::io::Error::other(error)))?;
    Ok(text.into())
}
