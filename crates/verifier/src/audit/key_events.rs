//! Checks a key's books against its succession and revocation.

use cedulon_core::{
    clock::display_ms,
    format::PublicKey,
    objects::{Checkpoint, Signed},
    scitt::History,
};

use super::{
    checkpoints::Chain,
    code::Code,
    findings::{Collector, format_epoch_id},
    histories::{Histories, find_witnessed_epoch},
    period::Period,
    records::Records,
    terms::Terms,
};

pub(super) fn check_key_events(
    chain: &Chain<'_>,
    history: &History,
    terms: &Terms,
    records: &Records,
    out: &mut Collector,
) {
    if let Some(predecessor) = find_unpinned_predecessor(history, terms) {
        let detail = format!("{} took over from it, and both keys signed so", chain.key);
        (out.warnings).add(Code::PredecessorNotPinned, predecessor, detail);
    }
    if let Some(revocation) = history.revoked_index.zip(history.revoked_ms) {
        check_revoked(chain, history, revocation, records, out);
    }
}

/// Returns `false`, with a warning, if `chain` continues a previous key's receipts and the witness
/// does not show that the previous key was succeeded at exactly that receipt and then revoked.
pub(super) fn check_succession(
    chain: &Chain<'_>,
    chains: &[Chain<'_>],
    histories: &Histories<'_>,
    out: &mut Collector,
) -> bool {
    let Some((previous_key, link)) = chain.continues else {
        return true;
    };
    let last = chains.iter().find(|chain| chain.key == previous_key);
    let last = last.and_then(Chain::last_checkpoint);
    let ends_witnessed_books = |history: &History| {
        let last = last.and_then(|last| find_witnessed_epoch(history, last));
        (last.zip(history.stream)).is_some_and(|(last, stream)| last.claim.epoch == stream.last)
    };
    let missing = match histories.newest(previous_key) {
        Some(history) if history.successor == Some(chain.key) => match history.revoked_ms {
            None => "the witness holds no revocation of that key",
            Some(_) if link.is_some() && ends_witnessed_books(history) => return true,
            Some(_) => "the books do not show that they start at that key's last witnessed receipt",
        },
        _ => "the witness holds no succession from that key to this one",
    };
    let detail = format!("its receipts continue those of {previous_key}, and {missing}");
    (out.warnings).add(Code::SuccessionUnproven, chain.key, detail);
    false
}

/// Whether `period` starts before this key's books, and the key's predecessor is not pinned.
pub(super) fn starts_under_unpinned_predecessor(
    history: &History,
    terms: &Terms,
    period: Period,
) -> bool {
    find_unpinned_predecessor(history, terms).is_some()
        && (history.epochs.first()).is_none_or(|genesis| genesis.claim.start_ms > period.start_ms)
}

fn find_unpinned_predecessor(history: &History, terms: &Terms) -> Option<PublicKey> {
    history.predecessor.filter(|key| !terms.pins_issuer(*key))
}

/// Returns a message about the key's successor, if the successor is not pinned.
pub fn describe_unpinned_successor(history: &History, terms: &Terms) -> Option<String> {
    let successor = history.successor.filter(|key| !terms.pins_issuer(*key))?;
    Some(format!(
        "it handed over to {successor}; if the issuer confirms that key, pin it too"
    ))
}

/// Whether the key is revoked and its successor is pinned.
pub fn is_retired(history: &History, terms: &Terms) -> bool {
    history.revoked_ms.is_some() && history.successor.is_some_and(|key| terms.pins_issuer(key))
}

/// Reports what was not witnessed before the revocation. An attacker with the key can sign any
/// timestamp, so only the witness's record dates a signature. Entries are ordered by index, since
/// the witness's clock can step back.
fn check_revoked(
    chain: &Chain<'_>,
    history: &History,
    (revoked_index, revoked_ms): (u64, u64),
    records: &Records,
    out: &mut Collector,
) {
    let precedes_revocation = |signed: &Signed<Checkpoint>| {
        find_witnessed_epoch(history, signed)
            .is_some_and(|witnessed| witnessed.index < revoked_index)
    };
    let signed = chain.after.iter().chain(&chain.checkpoints);
    for signed in signed.filter(|signed| !precedes_revocation(signed)) {
        let (key, time, hash) = (chain.key, display_ms(revoked_ms), signed.hash());
        let detail = format!("{key} was revoked at {time}, and {hash} was not registered by then");
        (out.failures).add(
            Code::KeyRevoked,
            format_epoch_id(signed.claims().epoch),
            detail,
        );
    }
    // A receipt that is inserted into one of these windows invalidates that checkpoint's count or
    // head.
    let valid_checkpoints = chain
        .checkpoints
        .iter()
        .filter(|signed| precedes_revocation(signed));
    for index in
        chain.find_uncovered_receipts(valid_checkpoints.map(|signed| signed.claims()), records)
    {
        (out.failures).add_lazy(Code::KeyRevoked, index, 0, |records, index, _| {
            let problem = "is under no checkpoint that was registered before its key was revoked";
            records.describe_receipt(index, problem)
        });
    }
}
