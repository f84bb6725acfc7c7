//! Opens a log: the checks and entries that precede its first signed tree head.

use std::{path::Path, sync::Arc};

use cedulon_core::{
    format::{Hash, PublicKey, Signer},
    scitt::Statement,
    tlog::{KeyRole, NoteKey},
};
use cedulon_storage::disk::DirectoryLock;

use super::{
    backends,
    cosigning::Cosigner,
    directory::{DataDirectory, KEY_FILE, NEXT_KEY_FILE, PUBLIC_KEY_FILE, UNUSED_KEY_FILE},
    embedded::{JOURNAL_FILE, read_status},
    error::{LogDirectoryError, LogError, StoreStatusError, TreeId},
    handle::Log,
    options::Options,
    publisher::Publisher,
    store::{
        Store,
        backend::{Sharing, StoreBackend},
        batch::Batch,
        status::StoreStatus,
    },
    stored_heads::{HeadEvidence, TreeHeadLocations},
};

impl Log {
    /// Opens and returns the log in `dir`, or the one in [`Options::database`] whose key is in
    /// `dir`. Creates a key and a log if neither exists. A [restored](super::restore) log is
    /// read-only until it is confirmed.
    ///
    /// # Errors
    ///
    /// Returns [`LogError`] if the log is behind a stored tree head, another copy of it is running,
    /// or its key or store cannot be read.
    pub fn open(dir: &Path, options: Options) -> Result<Self, LogError> {
        if !options.origin.as_deref().is_none_or(is_key_name) {
            return Err(LogError::InvalidOrigin);
        }
        let directory = DataDirectory(dir);
        let lock = lock_data_directory(dir, &options)?;
        let (publisher, locations) = open_publisher(directory, &lock, &options, None)?;
        let mut cosigner = None;
        if !options.cosigned_logs.is_empty() {
            let name = format!("{}/cosigner", publisher.origin);
            let opened = Cosigner::open(
                &dir.join("cosigner"),
                locations.state.as_ref(),
                &name,
                &options,
            )?;
            for (file, key) in ["cosigner.vkey", "cosigner-ml-dsa.vkey"]
                .into_iter()
                .zip(opened.keys())
            {
                directory.write_public_key(file, &format!("{key}\n"))?;
            }
            cosigner = Some(opened);
        }
        Self::start(publisher, cosigner, options)
    }
}

/// Rotates the stopped log in `dir` to a new key, which replaces the old key file. Returns all the
/// witness's keys, oldest first. Old receipts still verify.
///
/// After a key compromise, `disowned` lists the roots of the attacker's tree heads that were
/// presented to the witness. Those heads are ignored.
///
/// # Errors
///
/// Returns [`LogError`] if the log is behind a stored tree head, the new key was used before, or
/// the log cannot be opened.
pub fn rotate_key(
    dir: &Path,
    options: &Options,
    disowned: &[Hash],
) -> Result<Vec<PublicKey>, LogError> {
    let directory = DataDirectory(dir);
    directory.read_key(KEY_FILE)?;
    if directory.contains_token_uri(KEY_FILE)? && !directory.contains(NEXT_KEY_FILE)? {
        return Err(directory.error(LogDirectoryError::NextKeyNeeded));
    }
    let lock = lock_data_directory(dir, options)?;
    let (publisher, _) = open_publisher(directory, &lock, options, Some(disowned))?;
    Ok(publisher.keys.clone())
}

/// Locks `dir`. Replicas may share a directory, which contains only their key, so each waits for
/// the lock and holds it only during startup.
fn lock_data_directory(dir: &Path, options: &Options) -> Result<Arc<DirectoryLock>, LogError> {
    let backend = backends::select_backend(dir, options.database.as_deref());
    Ok(Arc::new(match backend.sharing() {
        Sharing::Replicas => DirectoryLock::acquire_with_retry(dir)?,
        Sharing::Exclusive => DirectoryLock::acquire(dir)?,
    }))
}

/// Opens the log's publisher. If `rotation` is set to the disowned roots, it also rotates the key.
fn open_publisher(
    directory: DataDirectory<'_>,
    lock: &Arc<DirectoryLock>,
    options: &Options,
    rotation: Option<&[Hash]>,
) -> Result<(Publisher, TreeHeadLocations), LogError> {
    let is_new = !directory.contains(KEY_FILE)?;
    let backend = backends::select_backend(directory.0, options.database.as_deref());
    let store = open_store(&*backend, directory, lock, options, is_new)?;
    let locations = TreeHeadLocations::resolve(directory.0, options)?;
    let mut key_file = if is_new { UNUSED_KEY_FILE } else { KEY_FILE };
    let mut key = directory.read_key(key_file)?;
    if is_new {
        log_first_policy(&*store, &key, options)?;
    }

    // Complete a rotation that crashed after it logged its succession.
    let (current, _) = store.read_witness_keys()?;
    let is_resuming_rotation = current != key.public_key()
        && directory.contains(NEXT_KEY_FILE)?
        && directory.read_key(NEXT_KEY_FILE)?.public_key() == current;
    if !is_resuming_rotation {
        store.require_key(key.public_key())?;
    }
    let origin = store.read_origin()?;
    if options
        .origin
        .as_ref()
        .is_some_and(|requested| *requested != origin)
    {
        return Err(LogError::OriginMismatch(origin));
    }
    let mut key_lock = locations.lock(&key.public_key(), backend.sharing())?;
    let evidence = locations.check_store(&*store, rotation.unwrap_or_default())?;
    if store.read_tip()?.status == StoreStatus::Unconfirmed {
        if evidence == HeadEvidence::Latest {
            store.swap_status(StoreStatus::Unconfirmed, StoreStatus::Live)?;
        } else if is_resuming_rotation || rotation.is_some() {
            return Err(StoreStatusError::Unconfirmed.into());
        } else {
            tracing::warn!("{}", StoreStatusError::Unconfirmed);
        }
    } else if evidence == HeadEvidence::Absent && !is_new {
        tracing::warn!(
            "this machine has no stored tree head of this log, so the log is accepted without a rollback check"
        );
    }

    if is_resuming_rotation || rotation.is_some() {
        let next = directory.read_or_create_key(NEXT_KEY_FILE)?;
        log_succession(&*store, &key, &next, options)?;
        store.require_key(next.public_key())?;
        // A copy from before the rotation has the old key, and must detect that it is stale.
        let head = TreeId::from(&store.read_tip()?.frontier.to_tree());
        locations.open(key_lock, &origin, head)?;
        key_lock = locations.lock(&next.public_key(), backend.sharing())?;
        (key_file, key) = (NEXT_KEY_FILE, next);
    }

    let (public_key, tip) = (key.public_key(), store.read_verified_tip()?);
    let head = TreeId::from(&tip.frontier.to_tree());
    let recorder = match tip.status {
        StoreStatus::Unconfirmed => locations.open_read_only(key_lock, &origin, head),
        _ => locations.open(key_lock, &origin, head)?,
    };
    if key_file != KEY_FILE {
        directory.promote_key(key_file)?;
    }
    let note_key = NoteKey::new(&origin, KeyRole::Log, public_key);
    directory.write_public_key(PUBLIC_KEY_FILE, &public_key.to_pem())?;
    directory.write_public_key("witness.vkey", &format!("{note_key}\n"))?;
    let publisher = Publisher::new(store, &tip, Box::new(key), recorder, options)?;
    Ok((publisher, locations))
}

/// Opens the store, and enforces that a key has exactly one log. Generates the key of a new log.
fn open_store(
    backend: &dyn StoreBackend,
    directory: DataDirectory<'_>,
    lock: &Arc<DirectoryLock>,
    options: &Options,
    is_new: bool,
) -> Result<Box<dyn Store>, LogError> {
    // If the unused key exists, a previous start generated it and crashed before its log was
    // complete.
    if is_new && !directory.contains(UNUSED_KEY_FILE)? {
        read_status(directory.0)?.require_live(0)?;
        if directory.contains(JOURNAL_FILE)?
            || directory.contains(PUBLIC_KEY_FILE)?
            || backend.has_log()?
        {
            return Err(directory.error(LogDirectoryError::KeyMissing));
        }
        directory.require_no_foreign_files()?;
    }
    if is_new {
        require_unused_origin(directory, options)?;
        directory.read_or_create_key(UNUSED_KEY_FILE)?;
    } else if options.new_log {
        tracing::warn!(
            "--new-log has no effect on an existing log; remove it, or a lost data directory would be silently replaced"
        );
    }
    backend.require_no_other_log()?;
    let store = backend.open(lock, is_new, options)?;
    let tip = store.read_verified_tip()?;
    // A stale log may have been repaired since, and a restored one confirmed. The caller checks
    // both.
    if !matches!(
        tip.status,
        StoreStatus::Behind(_) | StoreStatus::Unconfirmed
    ) {
        tip.status.require_live(tip.frontier.size())?;
    }
    if tip.frontier.size() == 0 && !is_new {
        return Err(directory.error(LogDirectoryError::LogMissing));
    }
    Ok(store)
}

/// Fails if a new log would reuse another's origin, as it would if the data volume is not mounted.
fn require_unused_origin(directory: DataDirectory<'_>, options: &Options) -> Result<(), LogError> {
    let Some(origin) = options.origin.as_ref().filter(|_| !options.new_log) else {
        return Ok(());
    };
    let own_key = match directory.contains(UNUSED_KEY_FILE)? {
        true => Some(directory.read_key(UNUSED_KEY_FILE)?.public_key()),
        false => None,
    };
    TreeHeadLocations::resolve(directory.0, options)?.require_unused_origin(origin, own_key)
}

/// Logs the initial policy, unless the log already has entries.
fn log_first_policy(
    store: &dyn Store,
    key: &dyn Signer,
    options: &Options,
) -> Result<(), LogError> {
    let thumbprint = key.public_key().thumbprint().to_string();
    let default_origin = format!("cedulon-witness/{}", &thumbprint[..32]);
    let origin = options.origin.as_ref().unwrap_or(&default_origin);
    let policy = options.policy.clone().unwrap_or_default().without_rates();
    store.append(&mut |_, tip| {
        let mut batch = Batch::new(tip.frontier, (options.clock)());
        if batch.start == 0 {
            for entry in policy.to_entries(1, 0, origin, key)? {
                batch.push(entry)?;
            }
        }
        Ok(batch)
    })?;
    Ok(())
}

/// Logs the succession from `old` to `new`, unless `old` already has a successor.
fn log_succession(
    store: &dyn Store,
    old: &dyn Signer,
    new: &dyn Signer,
    options: &Options,
) -> Result<(), LogError> {
    store.append(&mut |log, tip| {
        tip.status.require_live(tip.frontier.size())?;
        let mut batch = Batch::new(tip.frontier, (options.clock)());
        let (current, retired) = log.read_witness_keys()?;
        if current == old.public_key() {
            if new.public_key() == current || retired.contains(&new.public_key()) {
                return Err(LogError::KeyReused(new.public_key()));
            }
            batch.push(Statement::sign_succession(old, new)?)?;
        }
        Ok(batch)
    })?;
    Ok(())
}

/// Returns whether `origin` is a valid C2SP key name, which contains no space or plus.
fn is_key_name(origin: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_graphic() && byte != b'+';
    (1..=255).contains(&origin.len()) && origin.bytes().all(is_allowed)
}
