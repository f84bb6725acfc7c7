//! A fixture that runs a real witness and audits cases against it.

use cedulon_core::{
    objects::{Checkpoint, Signed},
    scitt::{History, Statement},
};
use cedulon_verifier::audit::{Evidence, Report, Suppression};
use tempfile::TempDir;

use crate::support::{books::*, witness::Witness};

pub(super) struct WitnessFixture {
    pub witness: Witness,
    pub dir: TempDir,
}

impl WitnessFixture {
    pub(super) fn with_checkpoints(checkpoints: &[Signed<Checkpoint>]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let witness = Witness::start(dir.path(), &[]);
        let log = Self { witness, dir };
        checkpoints
            .iter()
            .for_each(|checkpoint| assert_eq!(log.post_checkpoint(checkpoint), 201));
        log
    }

    pub(super) fn post_checkpoint(&self, checkpoint: &Signed<Checkpoint>) -> u16 {
        let anchor = Statement::sign_checkpoint_anchor(checkpoint, &issuer_secret_key()).unwrap();
        self.witness.post(anchor.bytes()).status().as_u16()
    }

    /// Audits `case` with the witness's histories, after applying `edit` to them.
    pub(super) fn audit_with_edited_histories(
        &self,
        case: &mut AuditCase,
        edit: impl FnOnce(&mut Vec<History>),
    ) -> Report {
        case.terms.witness_key = Some(self.witness.key);
        let keys = case.terms.issuer_keys.iter().filter_map(|pin| pin.key());
        let history = |key| self.witness.client().fetch_history(&key, 0).unwrap();
        let mut histories = keys.map(history).collect();
        edit(&mut histories);
        case.audit_with(Evidence {
            histories: histories.into_iter().map(Ok).collect(),
            ..case.build_evidence()
        })
    }

    #[track_caller]
    pub(super) fn audit(&self, case: &mut AuditCase, suppression: Suppression) -> Report {
        case.terms.max_delay_ms.get_or_insert(ANY_DELAY_MS);
        let report = self.audit_with_edited_histories(case, |_| {});
        assert_eq!(report.suppression, suppression, "{report:#?}");
        super::reports::assert_matches_schema(&report);
        report
    }
}

/// Returns internally consistent books that diverge from the honest books in the last epoch.
pub(super) fn create_forked_case() -> AuditCase {
    AuditCase::with_receipts(|spends| spends[5].amount = "1".into())
}
