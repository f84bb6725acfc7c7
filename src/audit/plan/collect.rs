//! Collects one account's evidence into a run's directory.

use std::{
    io,
    path::{Path, PathBuf},
};

use cedulon_books::{MAX_CLOCK_SKEW_MS, bounded};
use cedulon_core::format::{SecretKey, Signer};
use cedulon_issuer::{ExportFiles, ExportFormat, GateClient};
use cedulon_storage::{
    disk,
    disk::{Access, DiskError},
};
use cedulon_verifier::audit::period::Period;
use cedulon_x402::chain::ChainExtract;

use super::{account::Account, error::PlanError, file::AccountEntry};

/// Fills the account's subdirectory of `run_directory`, and returns a plan entry that audits those
/// copies.
pub(super) fn collect_evidence(
    account: &Account,
    period: Period,
    run_directory: &Path,
) -> Result<AccountEntry, PlanError> {
    let (name, mut entry) = (Path::new(&account.name), account.entry.clone());
    let copy_files = |paths: &[PathBuf], kind: &str| -> Result<Vec<PathBuf>, DiskError> {
        let mut copies = Vec::new();
        for path in paths {
            let path = account
                .base_directory
                .join(path.to_string_lossy().replace("{period}", &period.label()));
            for file in cedulon_books::list_files(&path)? {
                let file_name = file.file_name().unwrap_or_default().to_string_lossy();
                let copy_name = name
                    .join(kind)
                    .join(format!("{}-{file_name}", copies.len() + 1));
                copy_file(&file, &run_directory.join(&copy_name))?;
                copies.push(copy_name);
            }
        }
        Ok(copies)
    };
    // Git and object stores drop empty directories, so the plan's copy refers to none.
    let has_files = !copy_files(&entry.books, "books")?.is_empty() || entry.gate.is_none();
    entry.books = Vec::from_iter(has_files.then(|| name.join("books")));
    entry.after = copy_files(&entry.after, "after")?;
    entry.policies = copy_files(&entry.policies, "policies")?;
    entry.extracts = copy_files(&entry.extracts, "extracts")?;
    if let Some(export) = &mut entry.export {
        let [file] = &copy_files(std::slice::from_ref(&export.file), "export")?[..] else {
            let rule = "must name one file as its export";
            return Err(PlanError::Account {
                account: account.name.clone(),
                rule,
            });
        };
        export.file.clone_from(file);
    }
    (entry.books.iter())
        .try_for_each(|directory| disk::create_dir(&run_directory.join(directory)))?;

    if let Some(gate) = account.create_gate_client()? {
        let files = ExportFiles {
            books: run_directory.join(name).join("gate.cbor"),
            format: ExportFormat::Cose,
            extract: None,
        };
        let margin_ms = account.terms.booking_lag_ms.unwrap_or(MAX_CLOCK_SKEW_MS);
        let summary =
            files.save_from_gate(&gate, compute_export_period(&gate, period, margin_ms)?)?;
        entry.books.push(name.join("gate.cbor"));
        entry
            .after
            .extend(summary.after.map(|_| name.join("gate.cbor.after")));
        // The auditor's documents are the agreed policy. The gate's are only its assertion, so they
        // are the fallback.
        if entry.policies.is_empty() {
            let (file, documents) = (
                name.join("policies.json"),
                serde_json::json!(gate.list_policies()?),
            );
            disk::create(
                &run_directory.join(&file),
                documents.to_string().as_bytes(),
                Access::Private,
            )?;
            entry.policies.push(file);
        }
    }
    if let Some((node, request)) = account.create_node_request(period)? {
        let check_balances = entry
            .node
            .as_ref()
            .and_then(|node| node.balance_check)
            .unwrap_or(true);
        // This path is outside `run_directory`, so that the next run resumes the download.
        let partial_path =
            run_directory.with_file_name(format!(".{}-{}.partial", period.label(), account.name));
        let extract =
            ChainExtract::download(&request, &node, check_balances, &partial_path, |_, _| {})?;
        // The signature attests only that this run read the chain, so the key is ephemeral.
        let (key, file) = (SecretKey::generate()?, name.join("chain.json"));
        extract.save(&key, &run_directory.join(&file))?;
        (entry.extracts, entry.rail_keys) = (vec![file], vec![key.public_key().to_string()]);
    }
    (entry.gate, entry.node) = (None, None);
    Ok(entry)
}

/// Returns `period`, extended by `margin_ms` on each side as far as the gate has closed its epochs.
fn compute_export_period(
    gate: &GateClient,
    period: Period,
    margin_ms: u64,
) -> Result<cedulon_issuer::ExportPeriod, PlanError> {
    let extended = period.widened(margin_ms);
    let from_ms = Some(extended.start_ms);
    let closed_ms = gate
        .export_summary(
            cedulon_issuer::ExportPeriod {
                from_ms,
                to_ms: None,
            },
            false,
        )?
        .end_ms;
    // If `period` itself is not closed, the gate rejects the export with that reason.
    let to_ms = Some(closed_ms.clamp(period.end_ms, extended.end_ms));
    Ok(cedulon_issuer::ExportPeriod { from_ms, to_ms })
}

pub(super) fn copy_file(from: &Path, to: &Path) -> Result<(), DiskError> {
    to.parent().map(disk::create_dir).transpose()?;
    let mut file = disk::create_temp_file(to, Access::Private)?;
    let source = bounded::open(from, cedulon_books::MAX_FILE_BYTES)
        .map_err(disk::with_path_context(from))?;
    io::copy(
        &mut bounded::BoundedReader::new(source, cedulon_books::MAX_FILE_BYTES),
        &mut file,
    )
    .map_err(disk::with_path_context(from))?;
    disk::persist_temp_file(file, to)
}
