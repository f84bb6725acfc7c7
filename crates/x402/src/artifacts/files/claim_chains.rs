use foldhash::{HashMap, HashSet};
use serde_json::Value;

use crate::artifacts::{ArtifactKind, ArtifactReport};

/// Follows the `priorClaimId` links between claims. A gap or a fork produces a note, not a failure.
#[derive(Debug, Default)]
pub(super) struct ClaimChains {
    ids: HashSet<String>,
    successors: HashMap<String, HashSet<String>>,
}

impl ClaimChains {
    /// Records `report` if it describes a valid claim.
    pub(super) fn add(&mut self, report: &ArtifactReport) {
        let get_id = |name: &str| {
            report
                .statement
                .get(name)
                .and_then(Value::as_str)
                .map(str::to_lowercase)
        };
        if let (Some(ArtifactKind::DeliveryClaim), true, Some(claim_id)) =
            (report.kind, report.ok, get_id("claimId"))
        {
            if let Some(prior_id) = get_id("priorClaimId") {
                self.successors
                    .entry(prior_id)
                    .or_default()
                    .insert(claim_id.clone());
            }
            self.ids.insert(claim_id);
        }
    }

    /// Returns a note for each gap and each fork.
    pub(super) fn collect_notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        for (prior, successors) in &self.successors {
            if !self.ids.contains(prior) {
                notes.push(format!(
                    "the chain of claims is incomplete: {prior} was not given"
                ));
            }
            if successors.len() > 1 {
                notes.push(format!(
                    "the chain of claims forks: {} claims follow {prior}",
                    successors.len()
                ));
            }
        }
        notes.sort();
        notes
    }
}
