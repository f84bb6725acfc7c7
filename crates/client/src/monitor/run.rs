//! The monitor's main loop: runs the checks, and persists state between them.

use std::time::Instant;

use cedulon_storage::{disk, disk::Access, state::StateRole};

use super::{
    check::Checker,
    error::MonitorError,
    files::{self, LastHead, MAX_RESUME_BYTES},
    options::MonitorOptions,
    report::MonitorReport,
    resume::ResumePoint,
};
use crate::Client;

/// Checks the witness of `client`, and returns the report of the last check.
///
/// `on_update` receives the first report, each later report with new entries or a misbehaviour, and
/// each distinct error that is tolerated while following the log. The callback runs before the
/// resume file is written, so a crash may repeat an alert but never loses one.
///
/// # Errors
///
/// Returns a [`MonitorError`] if a check reaches no verdict or a file operation fails, or the error
/// of `on_update`. Misbehaviour is in the report instead.
pub fn monitor<E: From<MonitorError>>(
    client: Client,
    mut options: MonitorOptions,
    mut on_update: impl FnMut(Result<&MonitorReport, &MonitorError>) -> Result<(), E>,
) -> Result<MonitorReport, E> {
    let witness = *client.key();
    let read_resume = |path| files::read_if_present(path, MAX_RESUME_BYTES, ResumePoint::from_json);
    let resume = options
        .resume_file
        .as_deref()
        .map(read_resume)
        .transpose()?
        .flatten();
    // Like every client, a monitor continues without a state directory, and reports that in
    // `remembers`.
    let head_dir = (options.state.as_ref())
        .and_then(|state| state.ensure_dir(StateRole::Client, &witness).ok());
    let mut checker = Checker::new(client, resume);
    let (mut last_pass, mut last_error) = (None::<Instant>, None);
    loop {
        let read_head = |dir| LastHead::read(dir, &witness);
        let last_head = head_dir.as_deref().map(read_head).transpose()?.flatten();
        match (checker.check(&options, last_head), options.follow) {
            (Ok((mut report, proof)), follow) => {
                let save = |proof| files::save_proof(&options.proof_directory, &proof, &witness);
                report.misbehaviour = proof.map(save).transpose()?;
                let verified_state = checker.resume().filter(|_| report.misbehaviour.is_none());
                if let (Some(dir), Some(ResumePoint { head, rules, .. })) =
                    (&head_dir, verified_state)
                {
                    let rotations = rules.rotations.clone();
                    report.remembers =
                        LastHead::advance(dir, &witness, head.clone(), rotations).is_ok();
                }
                report.remembers |= options.resume_file.is_some() || verified_state.is_none();

                let is_first = last_pass.replace(Instant::now()).is_none();
                if last_error.take().is_some()
                    || is_first
                    || report.replayed > 0
                    || verified_state.is_none()
                {
                    on_update(Ok(&report))?;
                }
                if let (Some(path), Some(resume), 1..) =
                    (&options.resume_file, verified_state, report.replayed)
                {
                    let written = disk::replace(path, resume.to_json().as_bytes(), Access::Shared);
                    written.map_err(MonitorError::from)?;
                }
                if follow.is_none() || verified_state.is_none() {
                    return Ok(report);
                }
                options.histories.clear();
            }
            (Err(error), Some(follow))
                if last_pass.is_some_and(|passed_at| passed_at.elapsed() < follow.max_outage) =>
            {
                if last_error.replace(error.to_string()) != last_error {
                    on_update(Err(&error))?;
                }
            }
            (Err(error), _) => return Err(error.into()),
        }
        std::thread::sleep(
            options
                .follow
                .map(|follow| follow.interval)
                .unwrap_or_default(),
        );
    }
}
