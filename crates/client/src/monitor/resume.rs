use cedulon_core::{
    format::{
        Hash,
        json::{VersionedError, parse_versioned},
        merkle::Frontier,
    },
    scitt::replay::{POLICY_VERSION, ReplayState},
    tlog::SignedHead,
};
use serde::{Deserialize, Serialize, de::Error};

/// The state that a monitor persists between checks: the last tree head that passed, and the replay
/// state at that head.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct ResumePoint {
    version: u32,
    pub head: SignedHead,
    peaks: Vec<Hash>,
    pub rules: ReplayState,
}

impl ResumePoint {
    /// Parses the output of [`Self::to_json`].
    pub(super) fn from_json(text: &str) -> Result<Self, VersionedError> {
        let resume: Self = parse_versioned(text, POLICY_VERSION)?;
        let key = resume.rules.keys.last();
        let is_consistent = resume.frontier().to_tree().root() == resume.head.root()
            && key.is_some_and(|key| resume.head.is_signed_by(key));
        let corruption_error = || {
            serde_json::Error::custom("the tree head does not match the stored replay state").into()
        };
        is_consistent.then_some(resume).ok_or_else(corruption_error)
    }

    /// Returns the contents of the resume file.
    pub(super) fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    pub(super) fn new(head: SignedHead, frontier: &Frontier, rules: ReplayState) -> Self {
        Self {
            // An older monitor must not resume past a policy that it does not support.
            version: rules.policy_version,
            head,
            peaks: frontier.peaks().map(|(_, hash)| hash).collect(),
            rules,
        }
    }

    pub(super) fn frontier(&self) -> Frontier {
        Frontier::new(self.head.size(), self.peaks.clone()).unwrap_or_default()
    }
}
