//! Admission rules, which decide whether a statement may be appended to a log.
//!
//! The witness calls [`admit`] at registration. The monitor and `fsck` call it again when they
//! replay a log.

use super::{EpochClaim, ForkKind, Issuer, KeyFact, Policy, Statement};
use crate::format::{Hash, PublicKey};

/// The maximum time by which a checkpoint's end may be ahead of the witness's clock.
pub const MAX_CLOCK_LEAD_MS: u64 = 5 * 60 * 1000;

/// The range of logged epochs of one key. Each key has one chain with one genesis.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stream {
    /// The genesis epoch.
    pub first: u64,
    /// The latest epoch. Every epoch from `first` to `last` is logged.
    pub last: u64,
}

/// The result of applying the admission rules to a statement.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AdmissionDecision {
    /// The statement may be logged and changes no stream: it is not a checkpoint, or it repeats a
    /// logged one.
    Admitted,
    /// The statement may be logged, and starts or extends its issuer's stream.
    Extends,
    /// The statement contradicts a logged epoch. The witness logs evidence instead.
    Forks {
        /// The kind of contradiction.
        kind: ForkKind,
        /// The contradicted epoch.
        logged_epoch: u64,
    },
    /// The statement violates another rule, and nothing is logged.
    Rejected(Violation),
}

/// A violation of an admission rule.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    /// The registration policy rejects the statement.
    #[error("{0}")]
    Policy(&'static str),
    /// The headers do not identify the key as RFC 9943 requires.
    #[error("{0}")]
    KeyHeaders(&'static str),
    /// The statement is a key event for the witness's key.
    #[error("the witness's own key changes only by rotation")]
    WitnessKeyEvent,
    /// A previous revocation or succession forbids the statement.
    #[error("{1}")]
    KeyEvent(KeyFact, &'static str),
    /// The checkpoint's time window is empty or reversed.
    #[error("endMs must be after startMs")]
    EmptyWindow,
    /// The checkpoint ends too far in the future.
    #[error("endMs is over 5 minutes ahead of the clock; the same bytes will pass later")]
    TooEarly,
    /// The checkpoint's window starts before the previous window ends.
    #[error("startMs is before the end of the previous epoch")]
    Overlap,
    /// The anchor adds a receipts root to an epoch that was anchored without one.
    #[error("this epoch is already anchored without a receipts root, and cannot get one")]
    LateReceiptsRoot,
    /// The given epoch, or the genesis if `None`, must be registered first.
    #[error("the log lacks an earlier epoch; register {} first", .0.map_or("this key's genesis checkpoint".into(), |epoch| format!("epoch {epoch}")))]
    Gap(Option<u64>),
}

impl From<Violation> for AdmissionDecision {
    fn from(violation: Violation) -> Self {
        Self::Rejected(violation)
    }
}

/// The log state that the admission rules query.
pub trait LogState {
    /// The error of a failed state query.
    type Error;

    /// Returns the registration policy in force.
    fn policy(&self) -> &Policy;

    /// Returns the name under which the policy enrols `issuer`: its own, or a predecessor's.
    fn find_enrolled_name(&self, issuer: &Issuer) -> Option<&Issuer>;

    /// Returns whether RFC 9943's rules for `kid` and certificates apply. Version 0.1.0 did not
    /// check them.
    fn checks_key_headers(&self) -> bool {
        true
    }

    /// Returns the witness's current key.
    fn witness_key(&self) -> PublicKey;

    /// Returns whether a logged key event has established `fact`.
    fn has_key_fact(&mut self, fact: KeyFact) -> Result<bool, Self::Error>;

    /// Returns the checkpoint stream of `issuer`, or `None` if it has none.
    ///
    /// # Errors
    ///
    /// Returns `Self::Error` if the state cannot be read.
    fn get_stream(&mut self, issuer: &PublicKey) -> Result<Option<Stream>, Self::Error>;

    /// Returns the claim of `epoch`, which must be in `issuer`'s stream.
    fn get_epoch_claim(
        &mut self,
        issuer: &PublicKey,
        epoch: u64,
    ) -> Result<EpochClaim, Self::Error>;

    /// Returns the receipts root in the first logged statement of `epoch`.
    fn get_receipts_root(
        &mut self,
        issuer: &PublicKey,
        epoch: u64,
    ) -> Result<Option<Hash>, Self::Error>;
}

/// Decides whether an issuer's `statement`, whose signature is valid, may be appended to `log`.
pub fn admit<L: LogState>(
    statement: &Statement,
    now_ms: u64,
    log: &mut L,
) -> Result<AdmissionDecision, L::Error> {
    let enrolled_name = log.find_enrolled_name(statement.iss());
    let enrolled_name = enrolled_name.unwrap_or(statement.iss());
    if let Err(reason) = log.policy().check_statement_as(statement, enrolled_name) {
        return Ok(Violation::Policy(reason).into());
    }
    if log.checks_key_headers()
        && let Err(rule) = statement.check_key_headers()
    {
        return Ok(Violation::KeyHeaders(rule).into());
    }
    if statement.is_key_event_of(&log.witness_key()) {
        return Ok(Violation::WitnessKeyEvent.into());
    }
    for (fact, reason) in statement.conflicting_facts() {
        if log.has_key_fact(fact)? {
            return Ok(Violation::KeyEvent(fact, reason).into());
        }
    }
    let Some(offered) = statement.epoch_claim() else {
        return Ok(AdmissionDecision::Admitted);
    };
    let issuer = statement.issuer();
    let stream = log.get_stream(issuer)?;
    let decision = evaluate_checkpoint(offered, now_ms, stream, |epoch| {
        log.get_epoch_claim(issuer, epoch)
    })?;
    if decision == AdmissionDecision::Admitted
        && let Some(root) = statement.receipts_root()
    {
        let logged_root = log.get_receipts_root(issuer, offered.epoch)?;
        return Ok(evaluate_receipts_root(root, offered.epoch, logged_root));
    }
    Ok(decision)
}

/// Evaluates an anchor that repeats the logged `epoch` with the receipts root `offered`.
/// `logged_root` is the root in the epoch's first statement. An audit checks only that root, so no
/// other may be logged.
pub fn evaluate_receipts_root(
    offered: Hash,
    epoch: u64,
    logged_root: Option<Hash>,
) -> AdmissionDecision {
    match logged_root {
        Some(logged_root) if logged_root == offered => AdmissionDecision::Admitted,
        Some(_) => AdmissionDecision::Forks {
            kind: ForkKind::Equivocation,
            logged_epoch: epoch,
        },
        None => Violation::LateReceiptsRoot.into(),
    }
}

/// Evaluates the checkpoint `offered` against `stream`. Calls `get_logged_claim` at most once, for
/// an epoch of `stream`.
///
/// # Errors
///
/// Propagates the error of `get_logged_claim`.
pub fn evaluate_checkpoint<E>(
    offered: &EpochClaim,
    now_ms: u64,
    stream: Option<Stream>,
    mut get_logged_claim: impl FnMut(u64) -> Result<EpochClaim, E>,
) -> Result<AdmissionDecision, E> {
    if offered.end_ms <= offered.start_ms {
        return Ok(Violation::EmptyWindow.into());
    }
    if offered.end_ms > now_ms.saturating_add(MAX_CLOCK_LEAD_MS) {
        return Ok(Violation::TooEarly.into());
    }
    let Some(Stream { first, last }) = stream else {
        return Ok(match offered.prev {
            None => AdmissionDecision::Extends,
            Some(_) => Violation::Gap(None).into(),
        });
    };
    // A checkpoint without a previous hash claims to be the genesis, so it is compared with the
    // logged genesis. Any other is compared with the nearest logged epoch.
    let nearest = get_logged_claim(match offered.prev {
        None => first,
        Some(_) => offered.epoch.clamp(first, last),
    })?;
    Ok(match ForkKind::detect(&nearest, offered) {
        Some(kind) => AdmissionDecision::Forks {
            kind,
            logged_epoch: nearest.epoch,
        },
        None if nearest == *offered => AdmissionDecision::Admitted,
        None if offered.epoch.saturating_sub(last) > 1 => Violation::Gap(Some(last + 1)).into(),
        None if offered.start_ms < nearest.end_ms => Violation::Overlap.into(),
        None => AdmissionDecision::Extends,
    })
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use super::*;

    const NOW: u64 = 10_000;

    fn valid_claim(epoch: u64) -> EpochClaim {
        let hash = |epoch: u64| Hash::of(&epoch.to_le_bytes());
        EpochClaim {
            hash: hash(epoch),
            epoch,
            start_ms: epoch * 10,
            end_ms: epoch * 10 + 10,
            prev: (epoch != 3).then(|| hash(epoch - 1)),
        }
    }

    #[test]
    fn each_checkpoint_case_gets_the_expected_decision() {
        let other_hash = Hash::default();
        let equivocation = |held_epoch| AdmissionDecision::Forks {
            kind: ForkKind::Equivocation,
            logged_epoch: held_epoch,
        };
        let prefix_deletion = AdmissionDecision::Forks {
            kind: ForkKind::PrefixDeletion,
            logged_epoch: 3,
        };
        let logged = Some(Stream { first: 3, last: 5 });
        for (stream, offered, expected) in [
            (
                None,
                EpochClaim {
                    end_ms: 30,
                    ..valid_claim(3)
                },
                Violation::EmptyWindow.into(),
            ),
            (
                logged,
                EpochClaim {
                    end_ms: NOW + MAX_CLOCK_LEAD_MS + 1,
                    ..valid_claim(4)
                },
                Violation::TooEarly.into(),
            ),
            (
                logged,
                EpochClaim {
                    end_ms: NOW + MAX_CLOCK_LEAD_MS,
                    ..valid_claim(6)
                },
                AdmissionDecision::Extends,
            ),
            (None, valid_claim(3), AdmissionDecision::Extends),
            (None, valid_claim(4), Violation::Gap(None).into()),
            (logged, valid_claim(3), AdmissionDecision::Admitted),
            (logged, valid_claim(5), AdmissionDecision::Admitted),
            (
                logged,
                EpochClaim {
                    prev: None,
                    ..valid_claim(4)
                },
                prefix_deletion,
            ),
            (
                logged,
                EpochClaim {
                    prev: None,
                    ..valid_claim(6)
                },
                prefix_deletion,
            ),
            (
                logged,
                EpochClaim {
                    prev: None,
                    ..valid_claim(9)
                },
                prefix_deletion,
            ),
            (
                logged,
                EpochClaim {
                    hash: other_hash,
                    ..valid_claim(3)
                },
                equivocation(3),
            ),
            (
                logged,
                EpochClaim {
                    prev: Some(other_hash),
                    ..valid_claim(3)
                },
                equivocation(3),
            ),
            (
                logged,
                EpochClaim {
                    hash: other_hash,
                    ..valid_claim(4)
                },
                equivocation(4),
            ),
            (
                logged,
                EpochClaim {
                    start_ms: 41,
                    ..valid_claim(4)
                },
                equivocation(4),
            ),
            (logged, valid_claim(2), equivocation(3)),
            (
                logged,
                EpochClaim {
                    prev: None,
                    ..valid_claim(1)
                },
                equivocation(3),
            ),
            (
                logged,
                EpochClaim {
                    prev: Some(other_hash),
                    ..valid_claim(6)
                },
                equivocation(5),
            ),
            (logged, valid_claim(7), Violation::Gap(Some(6)).into()),
            (
                logged,
                EpochClaim {
                    epoch: u64::MAX,
                    ..valid_claim(7)
                },
                Violation::Gap(Some(6)).into(),
            ),
            (
                logged,
                EpochClaim {
                    start_ms: 59,
                    ..valid_claim(6)
                },
                Violation::Overlap.into(),
            ),
            (
                logged,
                EpochClaim {
                    start_ms: 61,
                    ..valid_claim(6)
                },
                AdmissionDecision::Extends,
            ),
            (logged, valid_claim(6), AdmissionDecision::Extends),
        ] {
            assert_eq!(
                evaluate_checkpoint(&offered, NOW, stream, |epoch| Ok::<_, Infallible>(
                    valid_claim(epoch)
                )),
                Ok(expected),
                "{offered:?}"
            );
        }
    }
}
