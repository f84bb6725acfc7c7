//! Combines the results of several witnesses. Misbehaviour that the issuer's own signatures prove
//! counts from any one witness. Any other defect in a response only loses that witness's vote.

use cedulon_core::format::PublicKey;

use super::{
    code::Code,
    findings::Collector,
    report::{AuditedIssuer, Suppression},
};

/// One witness's result for one issuer key.
pub(super) struct Vote {
    pub(super) witness: PublicKey,
    pub(super) issuer: AuditedIssuer,
    pub(super) findings: Collector,
}

/// Returns the combined result for one issuer key. `votes` has one element for each pinned witness.
pub(super) fn combine_votes(mut votes: Vec<Vote>, out: &mut Collector) -> Option<AuditedIssuer> {
    votes.sort_by_key(|vote| vote.witness.to_string());
    let has_status = |vote: &Vote, status| vote.issuer.suppression == status;
    let supporting_count = votes
        .iter()
        .filter(|vote| has_status(vote, Suppression::RuledOut))
        .count();
    let (witness_count, has_majority) = (
        votes.len(),
        supporting_count >= cedulon_core::majority::compute_majority(votes.len()),
    );
    let detected = votes
        .iter()
        .position(|vote| has_status(vote, Suppression::Detected));
    let agreeing = votes.iter().position(|vote| {
        has_status(vote, Suppression::RuledOut) == has_majority && vote.issuer.witness.is_some()
    });
    let mut result = votes
        .get(detected.or(agreeing).unwrap_or(0))?
        .issuer
        .clone();
    if detected.is_none() && !has_majority {
        result.suppression = Suppression::Unchecked;
    }

    for Vote {
        witness,
        issuer,
        mut findings,
    } in votes
    {
        if witness_count > 1 {
            findings
                .failures
                .move_to(&mut findings.warnings, |code| code == Code::WitnessInvalid);
        }
        if has_majority && issuer.suppression == Suppression::Unchecked {
            // The issuer signed the revocation, but only this witness asserts its time.
            findings
                .failures
                .move_to(&mut findings.warnings, |code| code == Code::KeyRevoked);
            findings.warnings.move_to(&mut findings.notes, |code| {
                matches!(
                    code,
                    Code::WitnessInvalid
                        | Code::CheckpointNotAnchored
                        | Code::AnchoredLate
                        | Code::PeriodNotCovered
                        | Code::SuccessionUnproven
                )
            });
            let detail = format!(
                "it does not vouch for {}, and {supporting_count} of the {witness_count} witnesses do",
                issuer.key
            );
            findings.notes.add(Code::WitnessOutvoted, witness, detail);
        }
        out.merge(findings);
    }
    Some(result)
}
