//! Audits a gate's books against the rail's ledger and the witness.

use cedulon_books::{Extract, ExtractScope, Reader, Settlement, SignedExtract};
use cedulon_core::format::Signer;
use cedulon_issuer::{ExportFormat, ExportPeriod, Gate};
use cedulon_verifier::{
    audit,
    audit::{Evidence, PolicyDocument, Report, Terms},
};

use super::{
    deployment::PAYER,
    rail::{RAIL_ID, Transfer},
    witness::SimulatedWitness,
};
use crate::support::derive_test_key;

/// Audits all closed epochs of `gate`, with `transfers` as the rail's extract.
pub(super) fn audit_books(
    gate: &Gate,
    witness: &SimulatedWitness,
    transfers: &[Transfer],
) -> Report {
    let export = gate.export(ExportPeriod::default()).wait().unwrap();
    let chunks: Result<Vec<_>, _> = export.encode(ExportFormat::Cose).collect();
    let (books, summary) = (chunks.unwrap().concat(), &export.summary);
    let issuers = [&summary.retired_issuers[..], &[summary.issuer]].concat();
    let (client, rail_key) = (witness.create_client(), derive_test_key(9));
    let terms = Terms {
        issuer_keys: issuers.iter().map(|issuer| (*issuer).into()).collect(),
        rail_key: Some(rail_key.public_key().into()),
        witness_key: Some(*client.key()),
        account: Some(PAYER.into()),
        rail: Some(RAIL_ID.into()),
        from_ms: Some(summary.start_ms),
        to_ms: Some(summary.end_ms),
        // Simulated outages and downtime can exceed the default.
        max_delay_ms: Some(u64::MAX),
        ..Terms::default()
    };
    let settlements = transfers.iter().map(|transfer| Settlement {
        reference: transfer.nonce.clone(),
        amount: transfer.amount.to_string(),
        currency: "USD".into(),
        timestamp_ms: transfer.time_ms,
        beneficiary: Some(transfer.payee.clone()),
    });
    let extract = Extract {
        scope: ExtractScope {
            account_id: PAYER.into(),
            rail_id: RAIL_ID.into(),
            window_start_ms: summary.start_ms,
            window_end_ms: summary.end_ms,
            clock_skew_ms: None,
        },
        settlements: settlements.collect(),
    };
    let evidence = Evidence {
        extracts: vec![(
            "extract".into(),
            SignedExtract::sign(&extract, &rail_key).unwrap(),
        )],
        histories: (issuers.iter())
            .map(|issuer| Ok(client.fetch_history(issuer, 0).unwrap()))
            .collect(),
        policies: PolicyDocument::read_all(str::from_utf8(gate.policy().canonical()).unwrap())
            .unwrap(),
        ..Evidence::default()
    };
    audit::audit(&terms, Reader::new("books", &books[..]).unwrap(), evidence).unwrap()
}
