//! Anchoring at several witnesses, of which a majority must accept every statement.

use std::{collections::HashSet, sync::Arc};

use cedulon_client::ClientError;
use cedulon_core::format::Signer;
use serde::{Serialize, Serializer};

use super::{AnchorError, AnchorReport, ProofFolder, Publish};
use crate::subject::Subject;

/// The result of anchoring subjects at several witnesses.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct MajorityReport {
    /// Whether a majority of the witnesses accepted every statement, as an audit that pins all of
    /// them requires.
    pub ok: bool,
    /// One outcome per witness, in input order.
    pub witnesses: Vec<WitnessOutcome>,
}

/// The result of anchoring subjects at one witness.
#[derive(Debug, Clone, Serialize)]
#[serde(untagged)]
pub enum WitnessOutcome {
    /// The witness responded.
    Answered(AnchorReport),
    /// The witness returned no valid response.
    Failed {
        /// The cause.
        #[serde(serialize_with = "serialize_error")]
        error: Arc<ClientError>,
    },
}

fn serialize_error<S: Serializer>(
    error: &Arc<ClientError>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_str(error)
}

/// Runs [`ProofFolder::anchor`] on each of `directories`, and returns the outcomes. If a checkpoint
/// conflicts with the history at any witness, nothing is sent to any of them.
///
/// # Errors
///
/// Returns [`AnchorError::RepeatedWitness`] if `directories` is empty or repeats a witness key, and
/// another [`AnchorError`] for a local failure. A [`ClientError`] is reported in that witness's
/// outcome.
pub fn anchor_at_each(
    directories: &[ProofFolder],
    subjects: Vec<Subject>,
    signer: &dyn Signer,
    publish: Publish,
) -> Result<MajorityReport, AnchorError> {
    let keys = HashSet::<_>::from_iter(directories.iter().map(|directory| directory.client.key()));
    let (Some(first_directory), true) = (directories.first(), keys.len() == directories.len())
    else {
        return Err(AnchorError::RepeatedWitness);
    };
    let batch = first_directory.prepare_batch(subjects, signer, publish)?;
    let check_results = Vec::from_iter(
        directories
            .iter()
            .map(|directory| directory.check_batch(&batch)),
    );
    let is_conflict_free = (check_results.iter().flatten()).all(|report| report.refused.is_empty());
    let mut witnesses = Vec::new();
    for (directory, check_result) in directories.iter().zip(check_results) {
        let send_result = check_result.and_then(|report| match is_conflict_free {
            true => directory.send_batch(&batch, report),
            false => Ok(report),
        });
        witnesses.push(match send_result {
            Ok(report) => WitnessOutcome::Answered(report),
            Err(AnchorError::Client(error)) => WitnessOutcome::Failed {
                error: error.into(),
            },
            Err(local_error) => return Err(local_error),
        });
    }
    let accepted_all = |outcome: &&WitnessOutcome| matches!(outcome, WitnessOutcome::Answered(report) if report.ok);
    Ok(MajorityReport {
        ok: witnesses.iter().filter(accepted_all).count()
            >= cedulon_core::majority::compute_majority(witnesses.len()),
        witnesses,
    })
}
