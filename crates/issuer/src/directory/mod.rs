//! The files of `witness gate`.

mod config;
mod error;
mod init;
mod policy_file;
mod rotation;

use std::{
    convert::Infallible,
    error::Error,
    fs::{self, File, TryLockError},
    io::ErrorKind,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use cedulon_client::Client;
use cedulon_core::{
    clock,
    format::{SecretKey, Signer},
};
use cedulon_storage::{
    disk,
    disk::{Access, DirectoryLock, DiskError},
    journal,
    journal::Backend,
    pkcs11,
    state::StateDirectory,
};
pub use config::{Config, WitnessConfig};
pub use error::GateDirectoryError;
use zeroize::Zeroizing;

use super::{
    books::{Books, GateBooksError},
    credentials::{Credentials, GateRole},
    gate::{Anchoring, Gate, GateStateError, Settings},
    policy::{MAX_DOCUMENT_BYTES, Policy},
    simulated_rail::SimulatedRail,
};

const CONFIG_FILE: &str = "gate.toml";
const POLICY_FILE: &str = "policy.toml";
const BOOKS_FILE: &str = "books.journal";
const RAIL_LEDGER_FILE: &str = "rail.journal";
const INDEX_DIRECTORY: &str = "index";
const ISSUER_KEY_FILE: &str = "issuer.key";
const POLICIES_DIRECTORY: &str = "policies";
const URL_FILE: &str = "gate.url";
const PROOFS_DIRECTORY: &str = "anchors";
const MAX_FILE_BYTES: u64 = 16 << 20;

/// A gate's data directory. Read access allows signing as the issuer, so the agent must not have
/// it.
#[derive(Debug, Clone)]
pub struct Folder(PathBuf);

/// A guard that marks a gate as serving from a directory until it is dropped.
pub struct ServingGuard {
    url_file: PathBuf,
    _lock: File,
}

impl Folder {
    /// Creates a handle to `dir`, which need not exist.
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        Self(dir.into())
    }

    /// Returns the path of the file `name` in the directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// Returns the parsed `gate.toml`.
    ///
    /// # Errors
    ///
    /// Fails if the file is missing, unreadable or invalid.
    pub fn config(&self) -> Result<Config, GateDirectoryError> {
        if !self.path(CONFIG_FILE).exists() {
            return Err(GateDirectoryError::NoGate(self.0.clone()));
        }
        read_text(&self.path(CONFIG_FILE))?
            .parse()
            .map_err(self.with_file_context(CONFIG_FILE))
    }

    /// Returns the path of the bearer token of `role`.
    pub fn token_path(&self, role: GateRole) -> PathBuf {
        self.path(&format!("{}.token", role.as_str()))
    }

    /// Returns the hashes of the tokens. Creates the auditor's token if the directory predates that
    /// role.
    ///
    /// # Errors
    ///
    /// Fails if a token is unreadable, accessible to other users, too short or a duplicate.
    pub fn load_credentials(&self) -> Result<Credentials, GateDirectoryError> {
        if !self.token_path(GateRole::Auditor).exists() {
            self.create_token(GateRole::Auditor)?;
        }
        let [agent, adapter, operator, auditor] =
            GateRole::ALL.map(|role| read_secret(&self.token_path(role)));
        Credentials::new([
            agent?.trim(),
            adapter?.trim(),
            operator?.trim(),
            auditor?.trim(),
        ])
        .ok_or_else(|| GateDirectoryError::WeakTokens(self.0.clone()))
    }

    /// Returns the [hashed document](Policy::canonical) of every policy that the gate has run with.
    ///
    /// # Errors
    ///
    /// Fails if a document is unreadable or malformed.
    pub fn read_policy_documents(&self) -> Result<Vec<serde_json::Value>, GateDirectoryError> {
        let dir = self.path(POLICIES_DIRECTORY);
        let files = fs::read_dir(&dir)
            .map_err(disk::with_path_context(&dir))?
            .flatten();
        let mut paths: Vec<_> = files.map(|file| file.path()).collect();
        paths.retain(|path| {
            path.extension()
                .is_some_and(|extension| extension == "json")
        });
        paths.sort();
        let read = |path: PathBuf| {
            let json = disk::read(&path, MAX_DOCUMENT_BYTES as u64)?;
            serde_json::from_slice(&json).map_err(|cause| GateDirectoryError::invalid(path, cause))
        };
        paths.into_iter().map(read).collect()
    }

    /// Returns an exclusive lock on the directory, which the methods that open a journal require.
    ///
    /// # Errors
    ///
    /// Fails if another process has the lock, or the lock file cannot be opened.
    pub fn lock(&self) -> Result<DirectoryLock, DiskError> {
        DirectoryLock::acquire(&self.0)
    }

    /// Like [`Self::lock`], but returns `None` if a running gate has the lock.
    pub(super) fn lock_if_stopped(&self) -> Result<Option<DirectoryLock>, GateDirectoryError> {
        self.config()?;
        match self.lock() {
            Err(error) if error.cause.kind() == ErrorKind::WouldBlock => Ok(None),
            lock => Ok(Some(lock?)),
        }
    }

    /// Returns the settings from the directory's files, with no rails yet. If `policy.toml` is
    /// invalid and [`Self::reload`] has rejected it, they contain the policy that stayed in force.
    ///
    /// # Errors
    ///
    /// Fails if the policy, a key or a witness URL is unreadable or invalid.
    pub fn settings(&self, config: &Config) -> Result<Settings, GateDirectoryError> {
        self.load_settings(config, accept_policy)
    }

    /// Returns the settings like [`Self::settings`]. A file that a reload has rejected also counts
    /// as invalid if `validate_rails` rejects it.
    ///
    /// # Errors
    ///
    /// Fails as [`Self::settings`] does.
    pub fn load_settings<E: Into<Box<dyn Error + Send + Sync>>>(
        &self,
        config: &Config,
        validate_rails: impl FnOnce(&Policy) -> Result<(), E>,
    ) -> Result<Settings, GateDirectoryError> {
        let policy = self.load_policy(validate_rails)?;
        let mut settings =
            Settings::new(config.payer(), policy, self.open_signer(ISSUER_KEY_FILE)?);
        (settings.epoch_ms, settings.epoch_grace_ms) = (config.epoch_ms, config.epoch_grace_ms);
        settings.other_signers = self.other_signers()?;
        let mut witnesses = self.create_witness_clients(config)?.into_iter();
        let proofs = Some(self.path(PROOFS_DIRECTORY));
        settings.anchoring = witnesses.next().map(|client| Anchoring { client, proofs });
        settings.further_witnesses = witnesses.collect();
        Ok(settings)
    }

    /// Returns the simulated rail, if `config` enables it.
    ///
    /// # Errors
    ///
    /// Fails if the rail's key or ledger cannot be read.
    pub fn simulated_rail(
        &self,
        config: &Config,
        _lock: &DirectoryLock,
    ) -> Result<Option<SimulatedRail>, GateDirectoryError> {
        let open = || {
            let ledger = journal::open_file(&self.0, RAIL_LEDGER_FILE, true)?;
            SimulatedRail::open(
                ledger,
                config.payer(),
                self.read_secret_key("rail")?,
                clock::system_clock(),
            )
            .map_err(self.with_file_context(RAIL_LEDGER_FILE))
        };
        config.simulated_rail.then(open).transpose()
    }

    /// Starts and returns the gate for the directory's books. Retain the lock until the gate is
    /// dropped.
    ///
    /// # Errors
    ///
    /// Fails if a file is unusable or [`Gate::start`] fails.
    pub fn start(
        &self,
        mut settings: Settings,
        _lock: &DirectoryLock,
    ) -> Result<Gate, GateDirectoryError> {
        let books = self.open_books_file()?;
        self.archive_policy(&settings.policy)?;
        let state = match settings.state.take() {
            Some(state) => state.attach_to(&self.0),
            None => StateDirectory::for_data_directory(&self.0),
        };
        settings.index_dir = Some(self.path(INDEX_DIRECTORY));
        let started = state
            .map_err(|error| GateStateError::from(error).into())
            .and_then(|state| {
                settings.state = Some(state);
                Gate::start(books, settings)
            });
        let gate = started.map_err(|source| GateDirectoryError::Start {
            path: self.path(BOOKS_FILE),
            source,
        })?;
        self.reconcile_key_files(&gate)?;
        if gate.policy().file_error().is_none() {
            self.remove_fallback();
        }
        Ok(gate)
    }

    /// Returns the books without starting a gate or reading its private key. They may be an old
    /// copy, whose closed epochs can still be exported.
    ///
    /// # Errors
    ///
    /// Fails if the public key, config, policy or journal is unreadable or invalid.
    pub fn open_books(&self, _lock: &DirectoryLock) -> Result<Books, GateDirectoryError> {
        let issuer = read_text(&self.path("issuer.pub"))?
            .parse()
            .map_err(self.with_file_context("issuer.pub"))?;
        let journal = Books::open_journal(self.open_books_file()?)
            .map_err(self.with_file_context(BOOKS_FILE))?;
        let policy = self
            .load_policy(accept_policy)?
            .with_first_agent(self.config()?.payer());
        match Books::recover(
            journal.clone(),
            &[issuer],
            policy.clone(),
            Some(&self.path(INDEX_DIRECTORY)),
        ) {
            Err(GateBooksError::OldCopy { .. }) => Books::recover(journal, &[issuer], policy, None),
            books => books,
        }
        .map_err(self.with_file_context(BOOKS_FILE))
    }

    /// Records that the gate listens at `url`, for [`Self::read_url`], until the returned guard is
    /// dropped.
    ///
    /// # Errors
    ///
    /// Fails if the URL file cannot be written or locked.
    pub fn publish_url(&self, url: &str) -> Result<ServingGuard, GateDirectoryError> {
        let url_file = self.path(URL_FILE);
        disk::replace(&url_file, format!("{url}\n").as_bytes(), Access::Shared)?;
        // NFS grants an exclusive lock only on a descriptor that is open for writing.
        let file = File::options().write(true).open(&url_file);
        let locked = file.and_then(|file| file.lock().map(|()| file));
        Ok(ServingGuard {
            _lock: locked.map_err(disk::with_path_context(&url_file))?,
            url_file,
        })
    }

    /// Returns the URL of the running gate. A killed gate leaves its URL file behind, and any
    /// process may bind that address next, so the file is valid only while it is locked.
    ///
    /// # Errors
    ///
    /// Returns [`GateDirectoryError::NotRunning`] if no gate has locked the file.
    pub fn read_url(&self) -> Result<String, GateDirectoryError> {
        let is_locked =
            |file: File| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        match File::open(self.path(URL_FILE)).is_ok_and(is_locked) {
            true => Ok(read_text(&self.path(URL_FILE))?.trim().into()),
            false => Err(GateDirectoryError::NotRunning(self.0.clone())),
        }
    }

    /// Opens the journal file. A missing file is an error: new books under an old key would be a
    /// fork.
    fn open_books_file(&self) -> Result<Arc<dyn Backend>, DiskError> {
        journal::open_file(&self.0, BOOKS_FILE, false)
    }

    fn create_witness_clients(&self, config: &Config) -> Result<Vec<Client>, GateDirectoryError> {
        let clients =
            (config.witnesses.iter()).map(|witness| Client::new(&witness.url, witness.key));
        clients
            .collect::<Result<_, _>>()
            .map_err(self.with_file_context(CONFIG_FILE))
    }

    /// Stores the document of `policy`, which an auditor needs because receipts contain only its
    /// hash.
    fn archive_policy(&self, policy: &Policy) -> Result<(), DiskError> {
        let path = self
            .path(POLICIES_DIRECTORY)
            .join(format!("{}.json", policy.hash()));
        if !path.exists() {
            disk::create_dir(&self.path(POLICIES_DIRECTORY))?;
            disk::create(&path, policy.canonical(), Access::Private)?;
        }
        Ok(())
    }

    fn open_signer(&self, name: &str) -> Result<Arc<dyn Signer>, GateDirectoryError> {
        pkcs11::open_key(&read_secret(&self.path(name))?).map_err(self.with_file_context(name))
    }

    fn read_secret_key(&self, name: &str) -> Result<SecretKey, GateDirectoryError> {
        let name = format!("{name}.key");
        SecretKey::from_pem(&read_secret(&self.path(&name))?).map_err(self.with_file_context(&name))
    }

    fn with_file_context<E: Into<Box<dyn Error + Send + Sync>>>(
        &self,
        name: &str,
    ) -> impl FnOnce(E) -> GateDirectoryError + use<E> {
        let path = self.path(name);
        |cause| GateDirectoryError::invalid(path, cause)
    }
}

impl Drop for ServingGuard {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.url_file);
    }
}

fn accept_policy(_: &Policy) -> Result<(), Infallible> {
    Ok(())
}

/// Returns the text of the secret file at `path`.
///
/// # Errors
///
/// Returns a [`GateDirectoryError`] if the file cannot be read, or its mode grants access to
/// others.
pub fn read_secret(path: &Path) -> Result<Zeroizing<String>, GateDirectoryError> {
    let mode = fs::metadata(path)
        .map_err(disk::with_path_context(path))?
        .permissions()
        .mode();
    if mode & 0o007 != 0 {
        return Err(GateDirectoryError::InsecurePermissions(path.into()));
    }
    read_text(path).map(Zeroizing::new)
}

fn read_text(path: &Path) -> Result<String, GateDirectoryError> {
    Ok(disk::read_text(path, MAX_FILE_BYTES)?)
}
