//! The entry page: what the entry proves, and how to verify it offline.

use actix_web::{HttpRequest, HttpResponse, web};
use cedulon_core::{
    format::PublicKey,
    html::{escape_invisible, format_count, group_digits},
    scitt::{Fork, KeyEvent, Kind, ReceiptAnchor, Statement},
};
use cedulon_log::{
    LogError,
    overview::{EntryView, Lineage},
};
use maud::{Html, html};

use super::{
    fork,
    frame::{Page, respond_with_page, with_view},
    key_notices, merkle_path, parts,
};
use crate::witness::{context::State, read};

pub(super) async fn get_entry_page(
    witness: State,
    request: HttpRequest,
    id: web::Path<String>,
) -> HttpResponse {
    respond_with_page(&request, async {
        let id = read::parse_entry_id(&id)?;
        let page = with_view(&witness, move |log, view| {
            let Some(entry_view) = view.find_entry(&id)? else {
                return Ok(None);
            };
            let signer = view.read_lineage(*entry_view.entry.statement.issuer())?;
            render_page(&entry_view, &signer, &log.key()).map(Some)
        });
        page.await?.ok_or_else(read::entry_not_found)
    })
    .await
}

fn render_page(view: &EntryView, signer: &Lineage, witness: &PublicKey) -> Result<Page, LogError> {
    let (entry, statement) = (&view.entry, &view.entry.statement);
    let fork = (statement.kind() == &Kind::Evidence).then(|| Fork::from_evidence(statement));
    let fork = fork
        .transpose()
        .map_err(|_| LogError::CorruptEntry(entry.index))?;
    let (title, id) = (
        format!("Entry {}", group_digits(entry.index)),
        statement.id(),
    );
    let file = format!("entry-{}.scitt", entry.index);
    let body = html! {
        header.bad[fork.is_some()].plain[fork.is_none()] {
            p { (title) }
            @if let Some(fork) = &fork {
                h1 { (fork.kind().title()) }
                p { (parts::render_key_link(fork.accused())) " " (fork::describe_fork(fork)) }
            } @else { h1.sentence { (statement.kind().name()) } }
            p { (describe_statement(statement)) }
        }
        (key_notices::render_signer_notices(signer, entry))
        @if let Some(fork) = &fork { (fork::render_comparison(fork)) }
        h2 { "The statement" }
        dl {
            dt { "Entry id" } dd { code { (id) } }
            dt { "Signed by" } dd { (parts::render_issuer_link(statement.iss())) }
            dt { "About" } dd { a href=(parts::list_url(&[("subject", statement.subject())])) { code { (escape_invisible(statement.subject())) } } }
            dt { "Registered" } dd { (parts::render_time(entry.registered_ms)) }
            (render_contents(statement))
        }
        h2 { "Check it offline" }
        p { a.button href={ "entries/" (id) "/statement" } download=(file) { "Download " (file) } }
        pre { code #command { "witness verify " (file) " --witness-key " (witness) } }
        p.small {
            "Compare that key with one that the operator gave you by another way."
            @if statement.iss().key().is_none() && !statement.iss().is_x509() { " Add the issuer's own as " code { "--issuer-key" } "." }
            @if matches!(statement.kind(), Kind::CheckpointAnchor(_) | Kind::ReceiptAnchor(_) | Kind::HashEnvelope(_)) {
                " If you hold what it is about, add " code { "--object FILE" } "."
            }
        }
        h2 { "Merkle path" }
        (merkle_path::render_merkle_path(view))
    };
    Ok(Page { title, body })
}

/// Describes what inclusion in the log does and does not prove about `statement`.
fn describe_statement(statement: &Statement) -> String {
    match statement.kind() {
        Kind::CheckpointAnchor(claim) => format!(
            "The key below closed epoch {} of its books with a checkpoint of this hash. The witness accepts no other checkpoint \
             for that key and epoch, and this one extends the key's chain from its start. Whether the books are complete is for an audit to say.",
            claim.epoch
        ),
        Kind::WholeCheckpoint(claim) => format!(
            "The key below signed this checkpoint for epoch {} of its books, and published all of it. Whether the books are complete is for an audit to say.",
            claim.epoch
        ),
        Kind::ReceiptAnchor(_) => "The key below knew this hash of a payment receipt by the time of registration. Anyone may anchor any hash, so only the receipt itself can show who issued it and what was paid.".into(),
        Kind::HashEnvelope(_) => "The key below knew this digest by the time of registration. The witness never saw what was hashed, and does not say that it is true or the only version.".into(),
        Kind::KeyEvent(KeyEvent::Succession { .. }) => "The key below handed over to another, and both signed. It can have no other successor in this log.".into(),
        Kind::KeyEvent(KeyEvent::Revocation) => "The key below revoked itself. The witness registers nothing new from it after this entry.".into(),
        Kind::Policy => "The witness put this registration policy in force, from this entry until the next policy.".into(),
        Kind::Evidence => "This entry holds both of that key's signed statements, so the proof needs no trust in the witness.".into(),
        Kind::Other(content_type) if content_type == cedulon_core::scitt::content_type::CERTIFICATES => "If the key below is the witness's, these are the certificates that came with the next entry.".into(),
        Kind::Other(_) if statement.iss().key().is_none() => "A key of the enrolled issuer below signed this statement by the time of registration. The witness does not judge what it says.".into(),
        Kind::History | Kind::Other(_) => "The key below signed this statement by the time of registration. The witness does not judge what it says.".into(),
    }
}

fn render_contents(statement: &Statement) -> Html {
    html! { @match statement.kind() {
        Kind::CheckpointAnchor(claim) | Kind::WholeCheckpoint(claim) => {
            (parts::render_claim(claim, statement.receipts_root(), &[]))
            dt { "Receipt proofs" } dd { @match statement.receipts_root() {
                Some(_) => "The issuer can prove any one receipt of this epoch against that root, and reveal no other.",
                None => "None can be made from this entry, since it holds no root of the epoch's receipts.",
            } }
            dt { "Other epochs" } dd { a href=(parts::timeline_url(statement.issuer(), claim.epoch)) { "Show on the timeline" } }
        },
        Kind::ReceiptAnchor(anchor) => (render_receipt_fields(anchor)),
        Kind::HashEnvelope(envelope) => {
            dt { "SHA-" (8 * envelope.digest.len()) } dd { code { (const_hex::encode(&envelope.digest)) } }
            @if let Some(media_type) = &envelope.media_type { dt { "Media type" } dd { code { (escape_invisible(media_type)) } } }
        },
        Kind::KeyEvent(KeyEvent::Succession { successor }) => { dt { "Successor" } dd { (parts::render_key_link(successor)) } },
        Kind::Policy => { dt { "Policy" } dd { code { (escape_invisible(&String::from_utf8_lossy(statement.payload()))) } } },
        Kind::Other(content_type) => {
            dt { "Content" } dd { (format_count(statement.payload().len(), "byte")) " of " code { (escape_invisible(content_type)) } }
        },
        Kind::KeyEvent(KeyEvent::Revocation) | Kind::Evidence | Kind::History => {},
    } }
}

fn render_receipt_fields(anchor: &ReceiptAnchor) -> Html {
    let commitments = &anchor.commitments;
    html! {
        @if let Some(ms) = anchor.timestamp_ms { dt { "Stated time" } dd { (parts::render_time(ms)) } }
        @if let Some(hash) = &anchor.policy_hash { dt { "Policy hash" } dd { code { (hash) } } }
        @if let Some(Some(hash)) = &anchor.manifest_hash { dt { "Manifest hash" } dd { code { (hash) } } }
        @for (name, commitment) in [("Payer", commitments.payer), ("Payee", commitments.payee), ("Amount", commitments.amount)] {
            @if let Some(commitment) = commitment { dt { (name) } dd { "Sealed in the commitment " code { (commitment) } } }
        }
        @if let Some(digits) = anchor.amount_digits { dt { "Amount's digits" } dd { (digits) } }
    }
}
