//! Trust policies (c2sp.org/tlog-policy): the trusted logs and the required cosigner quorum.

mod parse;

use serde::Serialize;

pub use self::parse::TrustPolicyError;
use super::{NoteError, NoteKey, SignedHead};
use crate::format::PublicKey;

/// Known logs, known cosigners, and the quorum of those that a tree head needs.
#[derive(Debug, Clone, Default)]
pub struct TrustPolicy {
    logs: Vec<NoteKey>,
    cosigners: Vec<ListedCosigner>,
    /// For each of `cosigners`, a one-bit mask that all keys of the same cosigner share.
    identity_masks: Vec<u64>,
    /// Each rule refers only to preceding rules.
    rules: Vec<Rule>,
    /// The index of the quorum rule, or `None` for `quorum none`.
    quorum: Option<usize>,
}

/// A `witness` line of a trust policy. A cosigner with two keys has two lines.
#[derive(Debug, Clone)]
pub struct ListedCosigner {
    /// The cosigner's name in the policy.
    pub name: String,
    /// The cosigner's key.
    pub key: NoteKey,
    /// The URL prefix of the cosigner's `add-checkpoint` endpoint.
    pub url: Option<String>,
}

/// A verified cosignature.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct VerifiedCosignature {
    /// The cosigner's name in the policy.
    pub name: String,
    /// The signing time, with second precision.
    pub time_ms: u64,
}

/// An error from checking a tree head against a trust policy.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum QuorumError {
    /// No `log` line matches the tree head.
    #[error(
        "no log that the trust policy lists has signed this tree head of {0}; if the witness has rotated its key, add a `log` line with its new witness.vkey"
    )]
    UnlistedLog(String),
    /// The log is listed, but the policy does not associate it with the witness's key.
    #[error("the tree head is of {0}, and no `log` line gives that origin to the witness's key")]
    LogMismatch(String),
    /// A listed key's signature is invalid.
    #[error("the tree head is rejected: {0}")]
    Note(#[from] NoteError),
    /// The quorum is `none`, or cannot be met by ML-DSA-44 keys alone.
    #[error(
        "the trust policy has no quorum of ML-DSA-44 keys alone; a cosigner's is in its cosigner-ml-dsa.vkey"
    )]
    NotMlDsaPolicy,
    /// There are too few ML-DSA-44 cosignatures.
    #[error("the tree head lacks a quorum: no ML-DSA-44 cosignature with a time from {}", missing.join(", "))]
    NoMlDsaQuorum {
        /// The ML-DSA-44 cosigners without a timestamped cosignature.
        missing: Vec<String>,
    },
    /// There are too few cosignatures.
    #[error("the tree head lacks a quorum: no cosignature, or too old a one, from {}", missing.join(", "))]
    NotMet {
        /// The cosigners whose cosignature is missing or too old.
        missing: Vec<String>,
    },
}

#[derive(Debug, Clone)]
enum Rule {
    Cosigner(usize),
    Group {
        threshold: usize,
        members: Vec<usize>,
    },
}

/// The evaluation of a rule, as two bit masks of cosigners.
#[derive(Clone, Copy)]
struct RuleEvaluation {
    /// The cosigners that the rule lists.
    listed: u64,
    /// The cosigners that satisfy the rule, or 0 if it is not satisfied.
    met_by: u64,
}

impl TrustPolicy {
    /// Returns the keys of the listed logs.
    pub fn logs(&self) -> &[NoteKey] {
        &self.logs
    }

    /// Returns the listed cosigners.
    pub fn cosigners(&self) -> &[ListedCosigner] {
        &self.cosigners
    }

    /// Returns the result of [`Self::check`], and also requires the log to be `witness`'s: the log
    /// listed with that key or, as after a rotation, the only listed log.
    ///
    /// # Errors
    ///
    /// Fails as [`Self::check`] does, or with [`QuorumError::LogMismatch`] for another log's head.
    pub fn check_for_witness(
        &self,
        witness: &PublicKey,
        head: &SignedHead,
        since_ms: u64,
    ) -> Result<Vec<VerifiedCosignature>, QuorumError> {
        let cosigned = self.check(head, since_ms)?;
        let has_origin = |log: &NoteKey| log.name() == head.origin();
        let witness_log = self.logs.iter().find(|log| log.key() == Some(witness));
        match witness_log.map_or_else(|| self.logs.iter().all(has_origin), has_origin) {
            true => Ok(cosigned),
            false => Err(QuorumError::LogMismatch(head.origin().into())),
        }
    }

    /// Checks that a listed log signed `head`, and returns the cosignatures made at or after
    /// `since_ms`.
    ///
    /// # Errors
    ///
    /// Fails if no listed log signed, a listed key's signature is invalid, or the quorum is not
    /// met.
    pub fn check(
        &self,
        head: &SignedHead,
        since_ms: u64,
    ) -> Result<Vec<VerifiedCosignature>, QuorumError> {
        let mut is_listed = false;
        for log in self.logs.iter().filter(|log| log.name() == head.origin()) {
            is_listed |= head.verify_signature_time(log)?.is_some();
        }
        match is_listed {
            true => self.check_quorum(head, since_ms),
            false => Err(QuorumError::UnlistedLog(head.origin().into())),
        }
    }

    /// Returns the cosignatures of `head`, made at or after `since_ms`, that count towards the
    /// quorum.
    ///
    /// # Errors
    ///
    /// Returns a [`QuorumError`] if a cosignature is invalid or the quorum is not met.
    pub fn check_quorum(
        &self,
        head: &SignedHead,
        since_ms: u64,
    ) -> Result<Vec<VerifiedCosignature>, QuorumError> {
        let (mut counted, mut cosigned, mut missing) = (Vec::new(), Vec::new(), Vec::new());
        for ListedCosigner { name, key, .. } in &self.cosigners {
            let time_ms = head
                .verify_signature_time(key)?
                .map(|time| time.saturating_mul(1000));
            let (time_ms, name) = (time_ms.filter(|ms| *ms >= since_ms), name.clone());
            counted.push(time_ms.is_some());
            match time_ms {
                Some(time_ms) => cosigned.push(VerifiedCosignature { name, time_ms }),
                None => missing.push(name),
            }
        }
        match self.quorum.is_none() || self.is_met_by(&counted) {
            true => Ok(cosigned),
            false => Err(QuorumError::NotMet { missing }),
        }
    }

    /// Returns the earliest ML-DSA-44 cosignatures of `head` that form a quorum, oldest first. All
    /// other signatures are ignored, including the log's.
    ///
    /// # Errors
    ///
    /// Fails if such a cosignature is invalid, or they do not meet the quorum. `quorum none` is
    /// never met.
    pub fn check_ml_dsa(&self, head: &SignedHead) -> Result<Vec<VerifiedCosignature>, QuorumError> {
        let is_ml_dsa = Vec::from_iter(
            self.cosigners
                .iter()
                .map(|cosigner| cosigner.key.is_ml_dsa()),
        );
        if !self.is_met_by(&is_ml_dsa) {
            return Err(QuorumError::NotMlDsaPolicy);
        }
        let (mut signed, mut missing) = (Vec::new(), Vec::new());
        for (index, listed) in
            (self.cosigners.iter().enumerate()).filter(|(index, _)| is_ml_dsa[*index])
        {
            match head.verify_signature_time(&listed.key)? {
                // A timestamp of 0 means that the cosigner attests to no time.
                None | Some(0) => missing.push(listed.name.clone()),
                Some(time) => signed.push((time.saturating_mul(1000), index)),
            }
        }
        signed.sort_unstable();
        let (mut counted, mut cosigned) = (vec![false; self.cosigners.len()], Vec::new());
        for (time_ms, index) in signed {
            let name = self.cosigners[index].name.clone();
            cosigned.push(VerifiedCosignature { name, time_ms });
            counted[index] = true;
            if self.is_met_by(&counted) {
                return Ok(cosigned);
            }
        }
        Err(QuorumError::NoMlDsaQuorum { missing })
    }

    /// Returns whether the policy has a quorum rule, and the `witness` lines marked in `counted`
    /// satisfy it.
    fn is_met_by(&self, counted: &[bool]) -> bool {
        let mut evaluations: Vec<RuleEvaluation> = Vec::new();
        for rule in &self.rules {
            evaluations.push(match rule {
                Rule::Cosigner(index) => RuleEvaluation {
                    listed: self.identity_masks[*index],
                    met_by: if counted[*index] {
                        self.identity_masks[*index]
                    } else {
                        0
                    },
                },
                Rule::Group { threshold, members } => RuleEvaluation::from_group(
                    *threshold,
                    members.iter().map(|member| evaluations[*member]),
                ),
            });
        }
        self.quorum
            .is_some_and(|rule| evaluations[rule].met_by != 0)
    }
}

impl RuleEvaluation {
    fn from_group(threshold: usize, members: impl Iterator<Item = Self>) -> Self {
        let (mut listed, mut met_by, mut members_met) = (0u64, 0u64, 0);
        for member in members {
            (listed, met_by) = (listed | member.listed, met_by | member.met_by);
            members_met += usize::from(member.met_by != 0);
        }
        // A cosigner with two keys counts once. A group may still require both keys of each.
        let cosigner_threshold = threshold.min(listed.count_ones() as usize);
        let is_met = members_met >= threshold && met_by.count_ones() as usize >= cosigner_threshold;
        Self {
            listed,
            met_by: if is_met { met_by } else { 0 },
        }
    }
}

/// Returns a one-bit mask for each of at most 64 `witness` lines. An Ed25519 key and an ML-DSA-44
/// key belong to the same cosigner if they have the same key name or URL.
fn compute_identity_masks(cosigners: &[ListedCosigner]) -> Vec<u64> {
    let mut bits = Vec::from_iter((0..cosigners.len()).map(|index| 1u64 << index));
    for (first_index, first) in cosigners.iter().enumerate() {
        for (second_index, second) in cosigners.iter().enumerate().take(first_index) {
            let is_same = first.key.name() == second.key.name()
                || first.url.is_some() && first.url == second.url;
            if is_same && first.key.is_ml_dsa() != second.key.is_ml_dsa() {
                let (old_mask, new_mask) = (bits[first_index], bits[second_index]);
                bits.iter_mut()
                    .filter(|bit| **bit == old_mask)
                    .for_each(|bit| *bit = new_mask);
            }
        }
    }
    bits
}

#[cfg(test)]
mod tests;
