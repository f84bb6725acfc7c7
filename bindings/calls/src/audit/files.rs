//! Audits of files and directories, through the same [`Job`] as `witness audit`.

use std::path::PathBuf;

use cedulon_verifier::audit::{Job, JobError, WitnessSource};

use super::{options::Options, report_to_result};
use crate::{Failure, Input};

pub(crate) fn run(input: &Input) -> Result<String, Failure> {
    let options: Options<PathBuf> = input.parse_options()?;
    let terms = options.parse_terms(input)?;
    let job = Job {
        layout: options.parse_layout()?,
        books: options.books,
        after: options.after,
        extracts: options.extracts,
        settlements: options.settlements,
        witness: options.witness.map(WitnessSource::Url),
        ..Job::default()
    };
    match job.run(&terms) {
        Ok(report) => report_to_result(&report, options.allow_conditional),
        Err(JobError::Audit(error)) => Err(error.into()),
        Err(JobError::Witness(error)) => Err(error.into()),
        Err(error) => Err(Failure::unreadable(error)),
    }
}
