//! Audits every account in the auditor's plan file, one period at a time.

pub(super) mod account;
mod collect;
mod error;
mod file;
pub(super) mod identity;
mod previous_runs;
mod report;

use std::{
    collections::{BTreeSet, HashSet},
    io::{self, BufWriter},
    path::{Path, PathBuf},
};

use account::Account;
use cedulon_core::{clock, format::TomlError};
use cedulon_storage::{
    disk,
    disk::{Access, DirectoryLock, DiskError},
    state::StateDirectory,
    stored,
};
use cedulon_verifier::audit::{
    carried::Carried,
    error::AuditError,
    job::{Job, WitnessSource},
    period::Period,
    report::Report,
    saved::SavedFolder,
    terms::Terms,
};
pub use error::PlanError;
use file::{AccountEntry, PlanFile};
use previous_runs::PreviousRuns;
pub use report::{AccountResult, PlanReport, RemovedAccount};

/// The version of a run's copy of the plan.
const VERSION: u32 = 2;
const MAX_PLAN_BYTES: u64 = 16 << 20;
const PLAN_COPY: &str = "audit.toml";
/// The files in an account's directory with the state from the previous period, and for the next.
const CARRIED_IN: &str = "carried-in.json";
const CARRIED_OUT: &str = "carried-out.json";
/// Version 2 adds the digests and the spending of all previous periods.
const CARRIED_VERSION: u32 = 2;
const MAX_CARRIED_BYTES: u64 = 16 << 30;

/// The auditor's list of accounts, with their keys and evidence sources.
#[derive(Debug, Clone)]
pub struct Plan {
    file: PlanFile,
    /// The directory of the plan file.
    base_directory: PathBuf,
    pub(super) accounts: Vec<Account>,
    pub(super) state: Option<StateDirectory>,
}

impl Plan {
    /// A commented plan to start from.
    pub const TEMPLATE: &str = include_str!("audit.toml");

    /// Returns the plan at `path`, with its keys loaded.
    ///
    /// # Errors
    ///
    /// Fails if a file cannot be read, a setting is unknown or invalid, the plan lists no account,
    /// or two accounts share an issuer key or an identity.
    pub fn open(path: &Path) -> Result<Self, PlanError> {
        let file = read_plan_file(path)?;
        let base = path.parent().unwrap_or(Path::new("")).to_owned();
        let accounts = file
            .accounts
            .keys()
            .map(|name| Account::new(name, &file, &base));
        let accounts = accounts.collect::<Result<Vec<_>, _>>()?;
        let (mut seen_keys, mut account_ids) = (HashSet::new(), BTreeSet::new());
        for account in &accounts {
            let keys: HashSet<_> = account.entry.issuer_keys.iter().collect();
            if !keys.into_iter().all(|key| seen_keys.insert(key)) {
                let rule = "shares an issuer key with another account, so one receipt could cover a payment in each";
                return Err(PlanError::Account {
                    account: account.name.clone(),
                    rule,
                });
            }
            if !account_ids.insert(account.get_id()) && file.repeats.is_none() {
                return Err(PlanError::Account {
                    account: account.name.clone(),
                    rule: "has the same `rail` and `account` as another table; list all of an account's keys in one table",
                });
            }
        }
        match accounts.is_empty() {
            true => Err(PlanError::NoAccounts),
            false => Ok(Self {
                file,
                base_directory: base,
                accounts,
                state: None,
            }),
        }
    }

    /// Persists witnesses' tree heads in `state` instead of the default state directory.
    pub fn with_state(self, state: StateDirectory) -> Self {
        Self {
            state: Some(state),
            ..self
        }
    }

    /// Collects the evidence of `period` into a new directory, audits each account from it, and
    /// returns the report. An account that cannot be audited does not stop the others.
    ///
    /// The copy of the plan in that directory needs no `period`, and repeats its audit offline.
    ///
    /// # Errors
    ///
    /// Fails if `period` is missing, empty, not over or different from that of a repeated plan, or
    /// if the evidence directory cannot be locked, read or written.
    pub fn audit(&self, period: Option<Period>) -> Result<PlanReport, PlanError> {
        match (self.file.repeats, period) {
            (None, None) => Err(PlanError::NoPeriod),
            (None, Some(period)) => self.collect_and_audit(period),
            (Some(repeated_period), Some(period)) if repeated_period != period => {
                Err(PlanError::PeriodMismatch)
            }
            (Some(period), _) => {
                let repeat_audit = |account: &Account| {
                    let saved =
                        SavedFolder::new(self.base_directory.join(&account.name).join("witness"));
                    let report = self.audit_account(account, period, WitnessSource::Saved(saved));
                    AccountResult {
                        name: account.name.clone(),
                        report,
                    }
                };
                Ok(PlanReport::new(
                    period,
                    self.base_directory.clone(),
                    self.accounts.iter().map(repeat_audit).collect(),
                    self.file.removed_accounts.clone(),
                ))
            }
        }
    }

    pub(super) fn get_evidence_directory(&self) -> PathBuf {
        self.base_directory.join(
            self.file
                .evidence
                .as_deref()
                .unwrap_or(Path::new("evidence")),
        )
    }

    fn collect_and_audit(&self, period: Period) -> Result<PlanReport, PlanError> {
        if period.end_ms <= period.start_ms {
            return Err(AuditError::EmptyPeriod.into());
        } else if period.end_ms > clock::now_ms() {
            return Err(PlanError::PeriodNotOver);
        }
        let _lock = DirectoryLock::acquire(&self.get_evidence_directory())?;
        let previous_runs = PreviousRuns::read(&self.get_evidence_directory())?;
        let removed_accounts = previous_runs.find_removed_accounts(
            &self.accounts,
            &self.file.closed_accounts,
            period,
        )?;
        // No run replaces another's evidence.
        let mut run_directory = self.get_evidence_directory().join(period.label());
        for number in 2.. {
            if !run_directory.exists() {
                break;
            }
            run_directory = self
                .get_evidence_directory()
                .join(format!("{}-run-{number}", period.label()));
        }
        disk::create_dir(&run_directory)?;

        let mut plan_copy = PlanFile {
            version: Some(VERSION),
            repeats: Some(period),
            max_delay: self.file.max_delay.clone(),
            removed_accounts: removed_accounts.clone(),
            ..PlanFile::default()
        };
        if let Some(quorum) = &self.file.quorum {
            collect::copy_file(
                &self.base_directory.join(quorum),
                &run_directory.join(plan_copy.quorum.insert("quorum.txt".into())),
            )?;
        }
        let mut results = Vec::new();
        for account in &self.accounts {
            let (name, directory) = (account.name.clone(), run_directory.join(&account.name));
            plan_copy
                .accounts
                .insert(name.clone(), account.entry.clone());
            let report = (|| {
                disk::create_dir(&directory)?;
                if let Some(carried) = previous_runs.load_carried(account, period)? {
                    stored::write_versioned(
                        &directory.join(CARRIED_IN),
                        CARRIED_VERSION,
                        &carried,
                    )?;
                }
                plan_copy.accounts.insert(
                    name.clone(),
                    collect::collect_evidence(account, period, &run_directory)?,
                );
                let collected = Account::new(&name, &plan_copy, &run_directory)?;
                let report = self.audit_account(
                    &collected,
                    period,
                    WitnessSource::Urls(account.witness_urls()),
                )?;
                stored::write_versioned(
                    &directory.join(CARRIED_OUT),
                    CARRIED_VERSION,
                    &report.to_carried()?,
                )?;
                Ok::<_, PlanError>(report)
            })();
            if let Err(error) = &report {
                let not_audited = Some(error.to_string());
                plan_copy.accounts.insert(
                    name.clone(),
                    AccountEntry {
                        not_audited,
                        ..account.entry.clone()
                    },
                );
            }
            results.push(AccountResult { name, report });
        }

        let report = PlanReport::new(period, run_directory.clone(), results, removed_accounts);
        write_json(&report, &run_directory.join("report.json"))?;
        for (name, contents) in [
            (PLAN_COPY, toml::to_string(&plan_copy)?.into_bytes()),
            ("report.html", report.to_html().into_bytes()),
        ] {
            disk::create(&run_directory.join(name), &contents, Access::Private)?;
        }
        Ok(report)
    }

    /// Audits an account whose evidence is all in files.
    fn audit_account(
        &self,
        account: &Account,
        period: Period,
        witness: WitnessSource,
    ) -> Result<Report, PlanError> {
        let (entry, directory) = (&account.entry, account.base_directory.join(&account.name));
        if let Some(cause) = &entry.not_audited {
            return Err(PlanError::NotCollected(cause.clone()));
        }
        let job = Job {
            carried: Some(read_carried(&directory.join(CARRIED_IN))?.unwrap_or_default()),
            save: self
                .file
                .repeats
                .is_none()
                .then(|| SavedFolder::new(directory.join("witness"))),
            witness: account.terms.pins_witness().then_some(witness),
            state: self.state.clone(),
            ..create_job(account)
        };
        let (from_ms, to_ms) = (Some(period.start_ms), Some(period.end_ms));
        let mut report = job.run(&Terms {
            from_ms,
            to_ms,
            ..account.terms.clone()
        })?;
        report.use_plan_advice();
        Ok(report)
    }
}

/// Returns a job that reads the books, rows and policies of `account`, which are all in files.
fn create_job(account: &Account) -> Job {
    let entry = &account.entry;
    let paths = |paths: &[PathBuf]| {
        paths
            .iter()
            .map(|path| account.base_directory.join(path))
            .collect()
    };
    Job {
        books: paths(&entry.books),
        after: paths(&entry.after),
        extracts: paths(&entry.extracts),
        settlements: entry
            .export
            .as_ref()
            .map(|export| account.base_directory.join(&export.file)),
        layout: (entry
            .export
            .as_ref()
            .map(|export| export.to_layout(&entry.decimals)))
        .unwrap_or_default(),
        policies: paths(&entry.policies),
        ..Job::default()
    }
}

fn read_carried(path: &Path) -> Result<Option<Carried>, PlanError> {
    Ok(stored::read_versioned(
        path,
        CARRIED_VERSION,
        MAX_CARRIED_BYTES,
    )?)
}

fn read_plan_file(path: &Path) -> Result<PlanFile, PlanError> {
    let text = disk::read_text(path, MAX_PLAN_BYTES)?;
    let file: PlanFile = toml::from_str(&text)
        .map_err(|error| PlanError::Toml(path.into(), TomlError::mapper_for(&text)(error)))?;
    match file.version.filter(|version| *version > VERSION) {
        Some(version) => Err(PlanError::UnsupportedVersion(path.into(), version)),
        None => Ok(file),
    }
}

/// Streams `report` to `path`, since it may have millions of findings.
fn write_json(report: &PlanReport, path: &Path) -> Result<(), DiskError> {
    let mut file = BufWriter::new(disk::create_temp_file(path, Access::Private)?);
    let written = serde_json::to_writer_pretty(&mut file, report).map_err(io::Error::from);
    let file = written.and_then(|()| Ok(file.into_inner()?));
    disk::persist_temp_file(file.map_err(disk::with_path_context(path))?, path)
}
