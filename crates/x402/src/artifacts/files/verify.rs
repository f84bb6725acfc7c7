use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use cedulon_storage::disk;
use serde::Serialize;

use super::{
    FileError, FilePosition, TrustFiles, claim_chains::ClaimChains, scan::scan_messages,
    trust::read_json,
};
use crate::{
    artifacts::{ArtifactKind, ArtifactReport, ArtifactVerifier, Message, delivery::BodyDigest},
    evm::Word,
};

/// Options for [`verify_files`], including data that was saved separately from the artifacts.
#[derive(Debug, Clone, Default)]
pub struct VerifyOptions {
    /// Check only artifacts of this kind, and fail a message that has none.
    pub kind: Option<ArtifactKind>,
    /// Pass a delivery receipt whose settlement or content was not given.
    pub third_party: bool,
    /// The `authorizationSalt` of a version 2 receipt.
    pub salt: Option<Word>,
    /// The content that a delivery receipt should bind, of any size.
    pub body: Option<PathBuf>,
    /// The settlement record of a binding.
    pub record: Option<PathBuf>,
}

/// The verdict of [`verify_files`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct VerifySummary {
    /// Whether every artifact passed. With settlements given, offers alone do not pass.
    pub ok: bool,
    /// The number of artifacts that passed.
    pub passed: usize,
    /// The number of artifacts that failed.
    pub failed: usize,
    /// Notes that apply to the entire set of artifacts.
    pub notes: Vec<String>,
}

/// Verifies every artifact in `paths`, which are files or directories, and returns the summary.
/// Calls `on_report` with each report in input order, and `progress` with the processed and total
/// byte counts.
///
/// # Errors
///
/// Returns [`FileError`] if a file is unreadable or invalid, a limit is exceeded, or `on_report`
/// fails. An artifact that fails verification is not an error.
pub fn verify_files(
    paths: &[PathBuf],
    trust: &TrustFiles,
    options: &VerifyOptions,
    progress: impl FnMut(u64, u64),
    mut on_report: impl FnMut(&FilePosition, ArtifactReport) -> io::Result<()>,
) -> Result<VerifySummary, FileError> {
    let (files, mut summary) = (
        cedulon_books::list_input_files(paths)?,
        VerifySummary::default(),
    );
    let body = options
        .body
        .as_deref()
        .map(compute_body_digest)
        .transpose()?;
    let record = options.record.as_deref().map(read_json).transpose()?;
    let mut config = trust.load(&files, &mut summary.notes)?;
    config.any_buyer =
        options.kind == Some(ArtifactKind::DeliveryClaim) || !trust.has_seller_authority();
    config.third_party = options.third_party;
    let mut needs_payment = config.settlements.is_some() && options.kind.is_none();
    let verifier = ArtifactVerifier::new(config);

    let verify = |mut message: Message| {
        if let Some(kind) = options.kind {
            message.require_kind(kind);
        }
        let reports = message.artifacts.into_iter().map(|mut artifact| {
            artifact.salt = options
                .salt
                .map(|salt| salt.to_string().into())
                .or(artifact.salt);
            artifact.body = body.clone().or(artifact.body);
            artifact.record = record.clone().or(artifact.record);
            verifier.verify(&artifact)
        });
        reports.collect()
    };
    let mut chains = ClaimChains::default();
    scan_messages(&files, progress, verify, |position, report| {
        chains.add(&report);
        needs_payment &= report.kind == Some(ArtifactKind::Offer);
        summary.passed += usize::from(report.ok);
        summary.failed += usize::from(!report.ok);
        on_report(position, report).map_err(FileError::Output)
    })?;
    summary.notes.extend(chains.collect_notes());
    if needs_payment {
        let note =
            "settlements were given, but the files contain only offers, which prove no payment";
        summary.notes.push(note.into());
    }
    summary.ok = summary.failed == 0 && !needs_payment;
    Ok(summary)
}

fn compute_body_digest(path: &Path) -> Result<Arc<BodyDigest>, FileError> {
    let mut digest = BodyDigest::default();
    let file = File::open(path).map_err(disk::with_path_context(path))?;
    io::copy(
        &mut io::BufReader::with_capacity(1 << 18, file),
        &mut digest,
    )
    .map_err(disk::with_path_context(path))?;
    Ok(digest.into())
}
