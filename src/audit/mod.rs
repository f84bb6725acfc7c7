//! Audits an issuer's books against a rail's extract and a witness's history.
//!
//! [`audit`] is a function of its arguments alone. `Job` also reads the files and queries the
//! witness, `Plan` audits many accounts period by period, and `Follower` audits them continuously.

#[cfg(all(feature = "issuer", feature = "x402"))]
mod follow;
#[cfg(all(feature = "issuer", feature = "x402"))]
mod plan;
pub use cedulon_verifier::audit::{
    AuditError, Code, Evidence, Finding, Guarantee, Period, Pin, Report, Suppression, Terms,
    Verdict, audit,
};
#[cfg(feature = "client")]
pub use cedulon_verifier::audit::{Job, JobError, SavedFolder, WitnessSource};
#[cfg(all(feature = "issuer", feature = "x402"))]
pub use follow::{AccountProblem, Alert, AlertEvent, Follower, FollowerStatus};
#[cfg(all(feature = "issuer", feature = "x402"))]
pub use plan::{AccountResult, Plan, PlanError, PlanReport, RemovedAccount};
