mod follow;
mod keys;
mod plan;
mod summary;

use std::{env, path::PathBuf, sync::Arc};

use anyhow::{Context, ensure};
use cedulon_core::scitt::Fork;
use cedulon_storage::{disk, disk::Access};
use cedulon_verifier::audit::{Job, JobError, Period, SavedFolder, Terms, Verdict, WitnessSource};
use cedulon_witness::audit::{Plan, PlanError};
use clap::ArgGroup;
use serde_json::json;

use super::layout::{self, LayoutFlags};
use crate::{
    ExitStatus, args, cosigning,
    output::{self, OutputFormat},
};

const EXAMPLES: &str = "\
A KEY is a did:key, an SPKI in PEM or base64, or a file that contains one. Get keys from their
owners, never from the audited files. A TIME is a date (UTC), RFC 3339, or POSIX milliseconds.

Examples:
  # January, complete and unconditional, with a page to file
  witness audit books/ --issuer-key issuer.pub --extract january.json --rail-key rail.pub \\
    --account acct-1 --rail bank --from 2027-01-01 --to 2027-02-01 \\
    --witness https://witness.example --witness-key witness.pub --save proofs/ --html january.html

  # Every account that a plan lists
  witness audit --plan audit.toml --month 2027-01
  witness audit --plan audit.toml --follow

  # Against a bank's statement, which nobody signed, so a pass is conditional
  witness audit books/ --issuer-key issuer.pub --settlements statement.csv --currency EUR \\
    --column ref=Reference --column time=Date --column amount=Amount --amounts decimal \\
    --outgoing negative --time-zone UTC --booking-lag 3d --from 2027-01-01 --to 2027-02-01";

/// The flags that conflict with a plan, because the plan has its own settings for them.
const FLAGS_REPLACED_BY_PLAN: [&str; 23] = [
    "books",
    "issuer_key",
    "after",
    "payee_key",
    "manifest_key",
    "policy",
    "extract",
    "rail_key",
    "account",
    "rail",
    "settlements",
    "clock_skew",
    "booking_lag",
    "payee_alias",
    "witness",
    "history",
    "witness_key",
    "no_witness",
    "quorum",
    "max_delay",
    "save",
    "html",
    "LayoutFlags",
];

/// Check an issuer's books against a rail's extract and a witness
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group = ArgGroup::new("planned").args(["plan", "new_plan"]).conflicts_with_all(FLAGS_REPLACED_BY_PLAN))]
pub(crate) struct Args {
    /// Files or directories of receipts, checkpoints and manifests: COSE, hex or presented JSON
    #[arg(required_unless_present = "planned")]
    books: Vec<PathBuf>,
    /// The issuer's public key. Repeat it for each key that the issuer has used
    #[arg(long, value_name = "KEY", required_unless_present = "planned")]
    issuer_key: Vec<String>,
    /// The checkpoint just before the books, if they do not start at the genesis. One for each key
    #[arg(long, value_name = "FILE")]
    after: Vec<PathBuf>,
    /// A payee, as receipts name it, and the key of its countersignatures
    #[arg(long, value_name = "PAYEE=KEY")]
    payee_key: Vec<String>,
    /// A key that may sign manifests
    #[arg(long, value_name = "KEY")]
    manifest_key: Vec<String>,
    /// The gate's policy documents, as files or a directory, to check each payment against its
    /// policy
    #[arg(long, value_name = "PATH")]
    policy: Vec<PathBuf>,

    /// The rail's signed extract. Repeat it for adjacent windows
    #[arg(long, value_name = "FILE", help_heading = "The rail")]
    extract: Vec<PathBuf>,
    /// The rail's public key. Repeat it if the rail has had several
    #[arg(long, value_name = "KEY", help_heading = "The rail")]
    rail_key: Vec<String>,
    /// The account under audit
    #[arg(long, value_name = "ID", help_heading = "The rail")]
    account: Option<String>,
    /// The rail under audit
    #[arg(long, value_name = "ID", help_heading = "The rail")]
    rail: Option<String>,
    /// The start of the period under audit, inclusive
    #[arg(long, value_name = "TIME", value_parser = args::parse_time_ms, help_heading = "The rail")]
    from: Option<u64>,
    /// The end of the period, exclusive
    #[arg(long, value_name = "TIME", value_parser = args::parse_time_ms, help_heading = "The rail")]
    to: Option<u64>,
    /// A calendar month in UTC, instead of --from and --to
    #[arg(long, value_name = "YYYY-MM", value_parser = parse_month, conflicts_with_all = ["from", "to"], help_heading = "The rail")]
    month: Option<Period>,
    /// Unsigned rows, as CSV or JSON. Alone they give a conditional result; beside an extract they must agree with it
    #[arg(long, value_name = "FILE", help_heading = "The rail")]
    settlements: Option<PathBuf>,
    /// The maximum skew between the rail's clock and the issuer's: at most 5m
    #[arg(long, value_name = "DURATION", value_parser = args::parse_duration_ms, help_heading = "The rail")]
    clock_skew: Option<u64>,
    /// The maximum time between a row and its receipt, for a rail that books payments days later
    #[arg(long, value_name = "DURATION", value_parser = args::parse_duration_ms, help_heading = "The rail")]
    booking_lag: Option<u64>,
    /// A payee, as receipts name it, and another name that the rail gives it
    #[arg(long, value_name = "PAYEE=NAME", value_parser = layout::parse_pair, help_heading = "The rail")]
    payee_alias: Vec<(String, String)>,

    /// The witness's address. Repeat it, each with its key, to query several [env: WITNESS_URL]
    #[arg(long, value_name = "URL", help_heading = "The witness")]
    witness: Vec<String>,
    /// Repeat an audit offline from the directory that --save wrote, instead of querying a witness
    #[arg(
        long,
        value_name = "DIR",
        conflicts_with = "witness",
        help_heading = "The witness"
    )]
    history: Option<PathBuf>,
    /// The witness's public key. For one witness, repeat it if that has had several [env: WITNESS_KEY]
    #[arg(long, value_name = "KEY", help_heading = "The witness")]
    witness_key: Vec<String>,
    /// Accept that no witness is given, although a second set of books would then pass too
    #[arg(long, help_heading = "The witness")]
    no_witness: bool,
    /// Require the quorum of cosigners in this trust policy (c2sp.org/tlog-policy)
    #[arg(long, value_name = "FILE", help_heading = "The witness")]
    quorum: Option<PathBuf>,
    /// The maximum delay before an epoch is registered [default: 24h]
    #[arg(long, value_name = "DURATION", value_parser = args::parse_duration_ms, help_heading = "The witness")]
    max_delay: Option<u64>,

    /// Audit every account that this file lists, and save the evidence
    #[arg(long, value_name = "FILE", help_heading = "A plan")]
    plan: Option<PathBuf>,
    /// Write a commented plan to start from
    #[arg(long, value_name = "FILE", help_heading = "A plan")]
    new_plan: Option<PathBuf>,

    /// Save the witness's signed history, and a proof of each fork
    #[arg(long, value_name = "DIR", help_heading = "The report")]
    save: Option<PathBuf>,
    /// Also write the report as one self-contained page
    #[arg(long, value_name = "FILE", help_heading = "The report")]
    html: Option<PathBuf>,
    /// Exit 0 instead of 3 if the audit passes only conditionally
    #[arg(long, help_heading = "The report")]
    allow_conditional: bool,
    #[command(flatten, next_help_heading = "The report")]
    format: OutputFormat,
    #[command(flatten)]
    layout: LayoutFlags,
    #[command(flatten)]
    follow: follow::FollowFlags,
}

impl Args {
    pub(crate) fn run(mut self) -> anyhow::Result<ExitStatus> {
        if let Some(month) = self.month {
            (self.from, self.to) = (Some(month.start_ms), Some(month.end_ms));
        }
        if let Some(path) = &self.new_plan {
            disk::create(path, Plan::TEMPLATE.as_bytes(), Access::Private)?;
            return (self.format).print_outcome(true, &json!({"file": path}), |out| {
                out.write_line(format_args!(
                    "Wrote a plan to {}. Edit it, and audit with --plan.",
                    path.display()
                ))
            });
        }
        if let Some(path) = &self.plan {
            if self.follow.follow {
                return self.follow.run(path, self.from);
            }
            ensure!(
                self.from.is_some() == self.to.is_some(),
                PlanError::NoPeriod
            );
            let period = self
                .from
                .zip(self.to)
                .map(|(start_ms, end_ms)| Period { start_ms, end_ms });
            let verdict = plan::audit_plan(path, period, self.format)?;
            return Ok(self.to_exit_status(verdict.context("an account could not be audited")?));
        }
        self.take_witness_from_environment();
        let (terms, job) = (self.build_terms()?, self.build_job());
        let save_directory = job.save.clone();
        // Move the job into a temporary, so that its progress bar is dropped before the report is
        // printed.
        let (report, save_error) = match { job }.run(&terms) {
            Ok(report) => (report, None),
            Err(JobError::SaveFailed { report, cause }) => (*report, Some(cause)),
            Err(error) => return Err(error.into()),
        };
        (self.format).print_report(&report, |out| summary::write_report(&report, out))?;
        if let Some(cause) = save_error {
            return Err(cause.into());
        }
        if let Some(directory) = &save_directory {
            print_fork_hint(directory, &report.forks);
        }
        Ok(self.to_exit_status(report.verdict()))
    }

    fn to_exit_status(&self, verdict: Verdict) -> ExitStatus {
        match verdict {
            Verdict::Failed => ExitStatus::Failed,
            Verdict::Conditional if !self.allow_conditional => ExitStatus::Conditional,
            Verdict::Conditional | Verdict::Passed => ExitStatus::Passed,
        }
    }

    /// Applies `WITNESS_URL` and `WITNESS_KEY`. With clap's `env`, an exported URL would conflict
    /// with `--history`, and a key exported for `verify` would require a witness.
    fn take_witness_from_environment(&mut self) {
        let read_variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        if self.witness.is_empty() && self.history.is_none() {
            self.witness.extend(read_variable("WITNESS_URL"));
        }
        if self.witness_key.is_empty() && (!self.witness.is_empty() || self.history.is_some()) {
            self.witness_key.extend(read_variable("WITNESS_KEY"));
        }
    }

    fn build_terms(&self) -> anyhow::Result<Terms> {
        let mut rail_keys = keys::parse_pins("--rail-key", &self.rail_key)?.into_iter();
        let witness_keys =
            (self.witness_key.iter()).map(|key| args::load_public_key("--witness-key", key));
        let witness_keys = witness_keys.collect::<Result<Vec<_>, _>>()?;
        let saved = self.history.as_ref().map(SavedFolder::new);
        let has_multiple_witnesses = self.witness.len() > 1
            || saved.is_some_and(|saved| {
                witness_keys
                    .iter()
                    .any(|key| saved.has_witness_directory(key))
            });
        let (other_witnesses, other_witness_keys) = witness_keys
            .iter()
            .skip(1)
            .partition(|_| has_multiple_witnesses);
        let payee_keys = self.payee_key.iter().map(|arg| keys::parse_payee_pin(arg));
        Ok(Terms {
            issuer_keys: keys::parse_pins("--issuer-key", &self.issuer_key)?,
            manifest_keys: keys::parse_pins("--manifest-key", &self.manifest_key)?,
            rail_key: rail_keys.next(),
            other_rail_keys: rail_keys.collect(),
            payee_keys: payee_keys.collect::<Result<_, _>>()?,
            payee_aliases: self.payee_alias.clone(),
            witness_key: witness_keys.first().copied(),
            other_witness_keys,
            other_witnesses,
            no_witness: self.no_witness,
            quorum: (self.quorum.as_deref().map(cosigning::read_quorum)).transpose()?,
            account: self.account.clone(),
            rail: self.rail.clone(),
            from_ms: self.from,
            to_ms: self.to,
            clock_skew_ms: self.clock_skew,
            booking_lag_ms: self.booking_lag,
            max_delay_ms: self.max_delay,
            decimals: self.layout.to_layout().decimals,
        })
    }

    fn build_job(&self) -> Job {
        let keys = [
            &self.issuer_key,
            &self.manifest_key,
            &self.rail_key,
            &self.witness_key,
        ];
        let payee_keys = (self.payee_key.iter()).filter_map(|arg| Some(keys::split_payee(arg)?.1));
        let keys = keys
            .into_iter()
            .flatten()
            .map(String::as_str)
            .chain(payee_keys);
        let saved = self.history.as_ref().map(SavedFolder::new);
        let bar = output::create_progress_bar("Reading the books", 0);
        Job {
            books: self.books.clone(),
            after: self.after.clone(),
            extracts: self.extract.clone(),
            settlements: self.settlements.clone(),
            layout: self.layout.to_layout(),
            witness: (saved.map(WitnessSource::Saved))
                .or((!self.witness.is_empty()).then(|| WitnessSource::Urls(self.witness.clone()))),
            policies: self.policy.clone(),
            carried: None,
            state: None,
            save: self.save.as_ref().map(SavedFolder::new),
            html: self.html.clone(),
            not_books: keys.map(PathBuf::from).chain(self.quorum.clone()).collect(),
            progress: Some(Arc::new(move |done, total| {
                bar.set_length(total);
                bar.set_position(done);
            })),
        }
    }
}

/// Prints how to verify the proofs of `forks`, which are saved in `directory`.
pub(super) fn print_fork_hint(directory: &SavedFolder, forks: &[Fork]) {
    if let Some(first) = forks.first() {
        let (count, path) = (forks.len(), directory.fork_path(first));
        output::print_note(format_args!(
            "Proofs of forks: {count}. To check one: witness verify {}",
            path.display()
        ));
    }
}

fn parse_month(text: &str) -> anyhow::Result<Period> {
    Period::parse_month(text).context("give a month such as 2027-01")
}
