use std::path::PathBuf;

use cedulon_client::{ClientError, webhook::WebhookError};
use cedulon_core::{
    clock::display_ms,
    format::{KeyError, SignError, TomlError},
    tlog::TrustPolicyError,
};
use cedulon_issuer::{ExportFilesError, GateClientError};
use cedulon_storage::{disk::DiskError, stored::StoredError};
use cedulon_verifier::audit::{error::AuditError, job::JobError, period::Period};
use cedulon_x402::{
    chain::{ChainExtractError, RpcError},
    evm::EvmError,
};

/// An error in auditing or following a plan, or one of its accounts.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message documents it")]
pub enum PlanError {
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error("{}: {}", .0.display(), .1)]
    Toml(PathBuf, #[source] TomlError),
    #[error("{}: its format is version {}, which needs a newer release", .0.display(), .1)]
    UnsupportedVersion(PathBuf, u32),
    #[error(transparent)]
    Stored(#[from] StoredError),
    #[error(transparent)]
    Webhook(#[from] WebhookError),
    #[error("the plan lists no [accounts.NAME]")]
    NoAccounts,
    #[error("[accounts.{account}] {rule}")]
    Account { account: String, rule: &'static str },
    #[error("the key {}: {}", .0.display(), .1)]
    Key(PathBuf, #[source] KeyError),
    #[error("{}: {}", .0.display(), .1)]
    Quorum(PathBuf, #[source] TrustPolicyError),
    #[error("give the period, with --month or with --from and --to")]
    NoPeriod,
    #[error("this plan repeats the audit of another period")]
    PeriodMismatch,
    #[error("the period is not over yet")]
    PeriodNotOver,
    #[error(
        "the period starts inside the audited period {audited_period}, whose undecided payments would be lost; use --from {} to continue, or --from {} to audit that period again",
        display_ms(audited_period.end_ms),
        display_ms(audited_period.start_ms)
    )]
    OverlappingPeriod { audited_period: Period },
    #[error("no account has both a gate and a node, so there is nothing to follow")]
    NothingToFollow,
    #[error(
        "{}: cannot determine the account of this follower state; rename it to {account}.json if it is that of [accounts.{account}], or else delete it",
        path.display()
    )]
    UnattributedFollowerState { path: PathBuf, account: String },
    #[error("the environment variable {0} does not contain the node's URL")]
    MissingNodeUrl(String),
    /// The run that this plan repeats could not collect the account's evidence, for this reason.
    #[error("{0}")]
    NotCollected(String),
    #[error("the account is not a valid address: {0}")]
    Address(#[from] EvmError),
    #[error(transparent)]
    Terms(#[from] AuditError),
    #[error(transparent)]
    Gate(#[from] GateClientError),
    #[error(transparent)]
    GateExport(#[from] ExportFilesError),
    #[error(transparent)]
    Node(#[from] RpcError),
    #[error(transparent)]
    Chain(#[from] ChainExtractError),
    #[error(transparent)]
    Witness(#[from] ClientError),
    #[error(transparent)]
    Job(#[from] JobError),
    #[error(transparent)]
    Sign(#[from] SignError),
    #[error("failed to serialize the run's copy of the plan: {0}")]
    Copy(#[from] toml::ser::Error),
}
