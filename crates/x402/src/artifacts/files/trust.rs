//! Builds a [`VerifierConfig`] from the files that a user names.

use std::path::{Path, PathBuf};

use cedulon_core::{clock::now_ms, format::json};
use cedulon_storage::{disk, disk::Access};
use serde_json::Value;

use super::{
    FileError, LookupOptions, SettlementFiles, lookup_client::LookupClient, scan::scan_messages,
};
use crate::artifacts::{Lookups, PaymentTerms, SignerId, VerifierConfig, delivery::GovernancePin};

/// The limit on a pin, a key directory, a receipt's document or a settlement record.
const MAX_DOCUMENT_BYTES: u64 = 4 << 20;
const MAX_LOOKUPS_BYTES: u64 = 64 << 20;
const MAX_TERMS: usize = 200_000;

/// The user's trust configuration: a [`VerifierConfig`] with file paths instead of values. Each
/// path in a list may be a directory.
#[derive(Debug, Clone, Default)]
pub struct TrustFiles {
    /// The evaluation time; by default, the current time.
    pub at_ms: Option<u64>,
    /// Keys that may sign for any resource.
    pub signers: Vec<SignerId>,
    /// 402 responses that the user received from the seller. The payee's key may sign for the
    /// resource.
    pub terms: Vec<PathBuf>,
    /// The lookups to perform; by default, none.
    pub lookups: LookupOptions,
    /// The saved results of previous lookups.
    pub saved_lookups: Option<PathBuf>,
    /// The settlements to link receipts to.
    pub settlements: SettlementFiles,
    /// The seller's accounts. Settlements to other accounts are excluded.
    pub payees: Vec<String>,
    /// The maximum time between a settlement and a receipt that does not identify one; by default,
    /// a minute.
    pub window_ms: Option<u64>,
    /// Trusted key directories, or JSON arrays of their governance keys.
    pub pins: Vec<PathBuf>,
    /// Additional epochs of key directories.
    pub directories: Vec<PathBuf>,
    /// The saved receipts that references name.
    pub documents: Vec<PathBuf>,
    /// Origins that may issue delivery receipts for any resource.
    pub issuers: Vec<String>,
    /// Check only the Ed25519 signature of delivery receipts.
    pub session_path: bool,
}

impl TrustFiles {
    /// Returns `true` if a setting other than `signers` specifies who may sign for a seller.
    pub(super) fn has_seller_authority(&self) -> bool {
        !self.terms.is_empty()
            || !self.pins.is_empty()
            || self.lookups.is_enabled()
            || self.saved_lookups.is_some()
    }

    /// Reads every file, and performs the lookups that the artifacts in `files` need.
    pub(super) fn load(
        &self,
        files: &[PathBuf],
        notes: &mut Vec<String>,
    ) -> Result<VerifierConfig, FileError> {
        let mut config = VerifierConfig {
            signers: self.signers.clone(),
            terms: read_terms(&self.terms)?,
            payees: self.payees.clone(),
            window_ms: self.window_ms.unwrap_or(VerifierConfig::DEFAULT_WINDOW_MS),
            issuers: (self.issuers.iter())
                .map(|origin| origin.trim_end_matches('/').into())
                .collect(),
            session_path: self.session_path,
            ..VerifierConfig::new(self.at_ms.unwrap_or_else(now_ms))
        };
        if !self.settlements.paths.is_empty() {
            config.settlements = Some(self.settlements.read(notes)?);
        }
        for path in &cedulon_books::list_input_files(&self.pins)? {
            let pin = GovernancePin::from_json(&read_json(path)?);
            config
                .pins
                .push(pin.map_err(|cause| FileError::invalid(path, cause))?);
        }
        for path in &cedulon_books::list_input_files(&self.directories)? {
            let directory = read_json(path)?;
            if !directory["issuer"].is_string() {
                return Err(FileError::invalid(path, "not a key directory"));
            }
            config.directories.push(directory);
        }
        for path in &cedulon_books::list_input_files(&self.documents)? {
            config.documents.push(disk::read(path, MAX_DOCUMENT_BYTES)?);
        }
        if let Some(path) = &self.saved_lookups {
            let saved = Lookups::from_json(&disk::read_text(path, MAX_LOOKUPS_BYTES)?);
            config.lookups = saved.map_err(|cause| FileError::invalid(path, cause))?;
        }
        if self.lookups.is_enabled() {
            config.lookups = self.run_lookups(files, &config)?;
        }
        Ok(config)
    }

    fn run_lookups(
        &self,
        files: &[PathBuf],
        config: &VerifierConfig,
    ) -> Result<Lookups, FileError> {
        if let Some(pipe) = files.iter().find(|file| !file.is_file()) {
            return Err(FileError::invalid(
                pipe,
                "lookups read the input twice, so it must be a regular file",
            ));
        }
        let mut client = LookupClient::new(&self.lookups, config)?;
        scan_messages(
            files,
            |_, _| {},
            |message| message.artifacts,
            |_, artifact| client.look_up(&artifact),
        )?;
        let lookups = client.finish();
        if let Some(path) = &self.lookups.save_to {
            // A fetched receipt reveals the payer and the resource, so the file is private.
            disk::create(
                path,
                format!("{:#}\n", lookups.to_json()).as_bytes(),
                Access::Private,
            )?;
        }
        Ok(lookups)
    }
}

pub(super) fn read_json(path: &Path) -> Result<Value, FileError> {
    json::parse(disk::read_text(path, MAX_DOCUMENT_BYTES)?)
        .map_err(|cause| FileError::invalid(path, cause))
}

/// Returns the distinct terms in `paths`, in order. Each path must contain at least one.
fn read_terms(paths: &[PathBuf]) -> Result<Vec<PaymentTerms>, FileError> {
    let (mut distinct_terms, mut seen) = (Vec::new(), foldhash::HashSet::default());
    for path in paths {
        let mut has_terms = false;
        let add = |_: &_, terms: PaymentTerms| {
            has_terms = true;
            if seen.insert(terms.clone()) {
                distinct_terms.push(terms);
            }
            let too_many = || {
                FileError::invalid(
                    path,
                    format!("more distinct terms than the limit of {MAX_TERMS}"),
                )
            };
            (distinct_terms.len() <= MAX_TERMS)
                .then_some(())
                .ok_or_else(too_many)
        };
        scan_messages(
            &cedulon_books::list_input_files(std::slice::from_ref(path))?,
            |_, _| {},
            |message| message.terms,
            add,
        )?;
        if !has_terms {
            return Err(FileError::invalid(
                path,
                "contains no 402 with a resource and its `accepts`",
            ));
        }
    }
    Ok(distinct_terms)
}
