//! Finds the state that an account's last audit left, in the directories of previous runs.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use cedulon_storage::disk;
use cedulon_verifier::audit::{
    carried::{AuditedPayments, Carried},
    job::Job,
    period::Period,
    terms::Terms,
};

use super::{
    CARRIED_OUT, PLAN_COPY,
    account::Account,
    error::PlanError,
    file::{AccountEntry, PlanFile},
    identity::AccountId,
    read_carried, read_plan_file,
    report::RemovedAccount,
};

/// Each run's directory, with its copy of the plan. Of the runs for one period, the latest is last.
pub(super) struct PreviousRuns(Vec<(PathBuf, PlanFile)>);

/// One account in one previous run.
#[derive(Clone, Copy)]
struct PreviousAudit<'a> {
    run_directory: &'a Path,
    plan: &'a PlanFile,
    name: &'a str,
    entry: &'a AccountEntry,
    period: Period,
}

impl PreviousRuns {
    /// Lists the runs in `evidence`. An interrupted run has no copy of the plan and gave no
    /// verdict, so it is skipped.
    pub(super) fn read(evidence: &Path) -> Result<Self, PlanError> {
        let paths = fs::read_dir(evidence)
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut runs: Vec<PathBuf> = paths.map_err(disk::with_path_context(evidence))?;
        runs.retain(|run| run.join(PLAN_COPY).exists());
        runs.sort_by_key(|run| (run.as_os_str().len(), run.clone()));
        let with_plan = |run: PathBuf| read_plan_file(&run.join(PLAN_COPY)).map(|plan| (run, plan));
        runs.into_iter()
            .map(with_plan)
            .collect::<Result<_, _>>()
            .map(Self)
    }

    /// Returns the state that the last audit of `account` before `period` left, whatever its table
    /// was named then. State in format version 1 is migrated.
    pub(super) fn load_carried(
        &self,
        account: &Account,
        period: Period,
    ) -> Result<Option<Carried>, PlanError> {
        let audits = self.find_predecessors(&account.entry, period);
        let Some((audit, mut carried)) = select_carried(audits)? else {
            return match self.find_overlapped_period(&account.entry, period) {
                Some(audited_period) => Err(PlanError::OverlappingPeriod { audited_period }),
                None => Ok(None),
            };
        };
        if carried.audited.is_none() {
            self.migrate_carried(audit, &mut carried);
        }
        Ok(Some(carried))
    }

    /// Returns an audited period of `entry` that starts before `period` and contains its start. Of
    /// several, returns the one that ends last.
    fn find_overlapped_period(&self, entry: &AccountEntry, period: Period) -> Option<Period> {
        let id = AccountId::from(entry);
        self.list_audits_before(Period::instant(u64::MAX))
            .filter(|audit| {
                audit.period.start_ms < period.start_ms
                    && period.start_ms < audit.period.end_ms
                    && (AccountId::from(audit.entry) == id || shares_issuer_key(entry, audit.entry))
                    && audit.get_carried_path().exists()
            })
            .map(|audit| audit.period)
            .max_by_key(|audited_period| audited_period.end_ms)
    }

    /// Returns each account whose last audit before `period` left undecided payments, and that is
    /// neither in `accounts` nor in `closed_accounts`.
    pub(super) fn find_removed_accounts(
        &self,
        accounts: &[Account],
        closed_accounts: &[AccountId],
        period: Period,
    ) -> Result<Vec<RemovedAccount>, PlanError> {
        let mut known_ids: BTreeSet<_> = (accounts.iter().map(Account::get_id))
            .chain(closed_accounts.iter().map(AccountId::normalize))
            .collect();
        let mut removed_accounts = Vec::new();
        for audit in self.list_audits_before(period) {
            let id = AccountId::from(audit.entry);
            if !known_ids.insert(id.clone()) {
                continue;
            }
            let Some((last, carried)) =
                select_carried(self.find_predecessors(audit.entry, period))?
            else {
                continue;
            };
            // An account that has a new name at its rail continues by its issuer key.
            let mut later_audits = (self.list_audits_before(period))
                .map(|later| (later.entry, later.period))
                .chain(accounts.iter().map(|account| (&account.entry, period)));
            let continues_last = |(entry, period): (&AccountEntry, Period)| {
                period.start_ms >= last.period.end_ms
                    && shares_issuer_key(entry, last.entry)
                    && (self.find_predecessors(entry, period).iter())
                        .any(|predecessor| AccountId::from(predecessor.entry) == id)
            };
            if !carried.open.is_empty() && !later_audits.any(continues_last) {
                removed_accounts.push(RemovedAccount {
                    name: last.name.into(),
                    rail: id.rail,
                    account: id.account,
                    undecided: carried.open.len(),
                });
            }
        }
        Ok(removed_accounts)
    }

    /// Returns the completed audits that ended by the start of `period`, in the order of their runs.
    fn list_audits_before(&self, period: Period) -> impl Iterator<Item = PreviousAudit<'_>> {
        let audits = self.0.iter().flat_map(|(run_directory, plan)| {
            plan.accounts.iter().filter_map(move |(name, entry)| {
                Some(PreviousAudit {
                    run_directory,
                    plan,
                    name,
                    entry,
                    period: plan.repeats?,
                })
            })
        });
        audits.filter(move |audit| {
            audit.period.end_ms <= period.start_ms && audit.entry.not_audited.is_none()
        })
    }

    /// Returns the audits of the rail and account of `entry` that ended last before `period`. If
    /// that account was never audited, returns those of its issuer keys.
    fn find_predecessors(&self, entry: &AccountEntry, period: Period) -> Vec<PreviousAudit<'_>> {
        let id = AccountId::from(entry);
        let collect_audits = |is_match: &dyn Fn(&AccountEntry) -> bool| -> Vec<_> {
            (self.list_audits_before(period))
                .filter(|audit| is_match(audit.entry) && audit.get_carried_path().exists())
                .collect()
        };
        let mut audits = collect_audits(&|other| AccountId::from(other) == id);
        if audits.is_empty() {
            audits = collect_audits(&|other| shares_issuer_key(entry, other));
        }
        let last_end_ms = audits.iter().map(|audit| audit.period.end_ms).max();
        audits.retain(|audit| Some(audit.period.end_ms) == last_end_ms);
        audits
    }

    /// Adds to `carried` the payments of `last` and of the audits before it, which format version 1
    /// did not store, by reading their evidence again.
    fn migrate_carried(&self, last: PreviousAudit<'_>, carried: &mut Carried) {
        let find_previous = |audit: &PreviousAudit<'_>| {
            let previous = self.find_predecessors(audit.entry, audit.period).pop();
            previous.filter(|previous| previous.period.start_ms < audit.period.start_ms)
        };
        let mut audits = Vec::new();
        let mut next = Some(last);
        while let Some(audit) = next {
            next = find_previous(&audit);
            audits.push(audit);
        }
        let mut migrated = Carried::default();
        for audit in audits.into_iter().rev() {
            match audit.read_payments(migrated.clone()) {
                Ok(audited) => {
                    (migrated.audited, migrated.end_ms) = (Some(audited), audit.period.end_ms)
                }
                Err(error) => carried.migration_error = Some(error.to_string()),
            }
        }
        carried.audited = Some(migrated.audited.unwrap_or_default());
    }
}

impl PreviousAudit<'_> {
    fn get_carried_path(&self) -> PathBuf {
        self.run_directory.join(self.name).join(CARRIED_OUT)
    }

    /// Returns the payments of `previous` together with those in this audit's evidence.
    fn read_payments(&self, previous: Carried) -> Result<AuditedPayments, PlanError> {
        let account = Account::new(self.name, self.plan, self.run_directory)?;
        let job = Job {
            carried: Some(previous),
            ..super::create_job(&account)
        };
        let report = job.run(&Terms {
            from_ms: Some(self.period.start_ms),
            to_ms: Some(self.period.end_ms),
            witness_key: None,
            other_witness_keys: Vec::new(),
            other_witnesses: Vec::new(),
            quorum: None,
            ..account.terms
        })?;
        Ok(report.migrate_payments()?)
    }
}

/// Returns the latest of `audits` that has no gap before it, or else the latest, with its state.
fn select_carried(
    audits: Vec<PreviousAudit<'_>>,
) -> Result<Option<(PreviousAudit<'_>, Carried)>, PlanError> {
    let mut latest = None;
    for audit in audits.into_iter().rev() {
        match read_carried(&audit.get_carried_path())? {
            Some(carried) if carried.skipped.is_none() => return Ok(Some((audit, carried))),
            carried => latest = latest.or(carried.map(|carried| (audit, carried))),
        }
    }
    Ok(latest)
}

fn shares_issuer_key(entry: &AccountEntry, other: &AccountEntry) -> bool {
    let keys: BTreeSet<_> = entry.issuer_keys.iter().collect();
    other.issuer_keys.iter().any(|key| keys.contains(key))
}
