//! Reads the trust policies that several commands take.

use std::path::Path;

use anyhow::{Context, ensure};
use cedulon_core::tlog::TrustPolicy;

use crate::args;

const MAX_POLICY_BYTES: u64 = 1 << 20;

/// Reads the trust policy of `--quorum`. The policy must name the log, because one key could have
/// two logs cosigned under two origins.
pub(crate) fn read_quorum(path: &Path) -> anyhow::Result<TrustPolicy> {
    let policy = read_trust_policy(path)?;
    ensure!(
        !policy.logs().is_empty(),
        "{}: add the line `log VKEY`, with the witness's verifier key from its witness.vkey",
        path.display()
    );
    Ok(policy)
}

pub(crate) fn read_trust_policy(path: &Path) -> anyhow::Result<TrustPolicy> {
    TrustPolicy::parse(&args::read_text(path, MAX_POLICY_BYTES)?)
        .with_context(|| path.display().to_string())
}
