//! The files of a new gate.

use std::{ffi::OsString, fs};

use cedulon_core::{
    clock,
    format::{PublicKey, SecretKey, Signer},
};
use cedulon_storage::{
    disk,
    disk::{Access, DirectoryLock},
    journal,
};

use super::{
    BOOKS_FILE, CONFIG_FILE, Config, Folder, GateDirectoryError, ISSUER_KEY_FILE, POLICY_FILE,
    PROOFS_DIRECTORY, WitnessConfig,
};
use crate::{
    books::Books,
    credentials::{GateRole, generate_random_hex},
};

/// An existing key may start books only under this file name. As `issuer.key`, it may already have
/// had books.
const UNUSED_KEY: &str = "issuer.key.unused";

impl Folder {
    /// Initializes an empty directory with new keys, tokens, books and commented settings, and
    /// returns the issuer's key.
    ///
    /// # Errors
    ///
    /// Fails if the directory is not empty, `payer` or `witness` is invalid, or a write fails.
    pub fn init(
        &self,
        payer: &str,
        witness: Option<&WitnessConfig>,
    ) -> Result<PublicKey, GateDirectoryError> {
        self.create_files(
            Config::render_template(payer, witness, false),
            render_default_policy,
        )
    }

    /// Like [`Self::init`], with the policy that `template` renders from a salt.
    pub fn init_with_policy(
        &self,
        payer: &str,
        witness: Option<&WitnessConfig>,
        template: impl FnOnce(&str) -> String,
    ) -> Result<PublicKey, GateDirectoryError> {
        self.create_files(Config::render_template(payer, witness, false), template)
    }

    /// Like [`Self::init`], for a trial: the simulated rail is on, and its receipts would fail an
    /// audit against any real rail. Returns the issuer's key.
    ///
    /// # Errors
    ///
    /// Fails as [`Self::init`] does.
    pub fn init_simulated(
        &self,
        payer: &str,
        witness: Option<&WitnessConfig>,
    ) -> Result<PublicKey, GateDirectoryError> {
        self.create_files(
            Config::render_template(payer, witness, true),
            render_default_policy,
        )
    }

    fn create_files(
        &self,
        config: String,
        policy: impl FnOnce(&str) -> String,
    ) -> Result<PublicKey, GateDirectoryError> {
        let parsed: Config = config
            .parse()
            .map_err(self.with_file_context(CONFIG_FILE))?;
        self.create_witness_clients(&parsed)?;
        let _lock = DirectoryLock::acquire(&self.0)?;
        let is_ignored = |name: OsString| name == UNUSED_KEY || name == disk::LOCK_FILE;
        if fs::read_dir(&self.0)
            .map_err(disk::with_path_context(&self.0))?
            .any(|file| !file.is_ok_and(|file| is_ignored(file.file_name())))
        {
            return Err(GateDirectoryError::NotEmpty(self.0.clone()));
        }
        let issuer = match self.path(UNUSED_KEY).exists() {
            true => self.adopt_key()?,
            false => self.create_key("issuer")?,
        };
        self.create_key("rail")?;
        GateRole::ALL
            .into_iter()
            .try_for_each(|role| self.create_token(role))?;
        // A JSON string is a TOML key too, which a TOML string of several lines is not.
        let payer = serde_json::Value::from(parsed.payer());
        let policy = policy(&self.generate_random_hex()?)
            + &format!(include_str!("agents.toml"), payer = payer);
        disk::create(&self.path(POLICY_FILE), policy.as_bytes(), Access::Private)?;
        disk::create_dir(&self.path(PROOFS_DIRECTORY))?;
        Books::create(
            journal::open_file(&self.0, BOOKS_FILE, true)?,
            &issuer,
            clock::now_ms(),
        )
        .map_err(self.with_file_context(BOOKS_FILE))?;
        // Write the config last, so that its presence marks a complete directory.
        disk::create(&self.path(CONFIG_FILE), config.as_bytes(), Access::Private)?;
        Ok(issuer)
    }

    fn generate_random_hex(&self) -> Result<String, GateDirectoryError> {
        generate_random_hex().map_err(self.with_file_context(""))
    }

    pub(super) fn create_token(&self, role: GateRole) -> Result<(), GateDirectoryError> {
        let line = self.generate_random_hex()? + "\n";
        Ok(disk::create(
            &self.token_path(role),
            line.as_bytes(),
            Access::Private,
        )?)
    }

    fn adopt_key(&self) -> Result<PublicKey, GateDirectoryError> {
        let key = self.open_signer(UNUSED_KEY)?.public_key();
        disk::create(
            &self.path("issuer.pub"),
            key.to_pem().as_bytes(),
            Access::Shared,
        )?;
        fs::rename(self.path(UNUSED_KEY), self.path(ISSUER_KEY_FILE))
            .map_err(disk::with_path_context(&self.0))?;
        Ok(key)
    }

    fn create_key(&self, name: &str) -> Result<PublicKey, GateDirectoryError> {
        let key = SecretKey::generate().map_err(self.with_file_context(""))?;
        disk::create(
            &self.path(&format!("{name}.key")),
            key.to_pem().as_bytes(),
            Access::Private,
        )?;
        disk::create(
            &self.path(&format!("{name}.pub")),
            key.public_key().to_pem().as_bytes(),
            Access::Shared,
        )?;
        Ok(key.public_key())
    }
}

fn render_default_policy(salt: &str) -> String {
    format!(include_str!("policy.toml"), salt = salt)
}
