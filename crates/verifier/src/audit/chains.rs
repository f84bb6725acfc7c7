//! Sorts the books into one chain for each issuer key, and links chains across a change of key.

use std::io;

use cedulon_core::{
    format::Verifier,
    objects::{Checkpoint, Signed},
};
use foldhash::HashMap;
use itertools::Itertools;

use super::{
    carried::CarriedCheckpoint,
    checkpoints::{Chain, find_link_errors},
    code::Code,
    findings::{Collector, format_epoch_id},
    load::Books,
    pins::{Pins, SignatureBatch},
    records::{Attribution, Link, Records},
};

/// Sorts the checkpoints into one chain for each key, and reports those that belong to none.
pub(super) fn build_chains<'a>(
    pins: &Pins,
    books: &'a Books,
    after: &'a [Signed<Checkpoint>],
    carried: &'a [CarriedCheckpoint],
    records: &Records,
    out: &mut Collector,
) -> io::Result<Vec<Chain<'a>>> {
    let chain = |(key, number)| Chain {
        key,
        checkpoints: Vec::new(),
        after: None,
        carried_link: None,
        carried: Vec::new(),
        continues: None,
        continues_checkpoints: false,
        receipts: records
            .receipts
            .range_with_attribution(Attribution::Verified(number)),
    };
    let mut chains: Vec<_> = pins.issuers.keys().zip(0..=u16::MAX).map(chain).collect();
    for presented in &books.checkpoints {
        let (code, problem) = match presented.attribution {
            Attribution::Verified(number) => {
                let checkpoints = &mut chains[usize::from(number)].checkpoints;
                if checkpoints.last() != Some(&&presented.signed) {
                    checkpoints.push(&presented.signed);
                    continue;
                }
                (Code::WindowCoverage, "is presented twice")
            }
            Attribution::BadSignature => (
                Code::CheckpointTotalMismatch,
                "has a signature that does not verify",
            ),
            Attribution::OtherKey => (
                Code::IssuerKeyMismatch,
                "has the kid of no pinned issuer key",
            ),
            _ => continue,
        };
        let detail = format!("the checkpoint at {} {problem}", presented.location);
        (out.failures).add(
            code,
            format_epoch_id(presented.signed.claims().epoch),
            detail,
        );
    }

    let mut after: Vec<_> = after.iter().collect();
    after.sort_by_key(|signed| signed.hash());
    let mut signatures = SignatureBatch::default();
    for signed in &after {
        signatures.add(signed, &pins.issuers);
    }
    for (signed, attribution) in after
        .into_iter()
        .zip(signatures.verify_all(&Verifier::default()))
    {
        let (code, problem) = match attribution {
            Attribution::Verified(number) => {
                match chains[usize::from(number)].after.replace(signed) {
                    Some(_) => (Code::WindowCoverage, "is the second given for its key"),
                    None => continue,
                }
            }
            Attribution::UnreadableKey => continue,
            _ => (
                Code::IssuerKeyMismatch,
                "verifies under no pinned issuer key",
            ),
        };
        let detail = format!("the checkpoint to start after {problem}");
        out.failures.add(code, "anchor", detail);
    }
    apply_carried_checkpoints(&mut chains, pins, carried);
    link_to_previous_keys(&mut chains, records)?;
    Ok(chains)
}

/// Makes each chain continue from its key's checkpoints at the end of the previous period.
fn apply_carried_checkpoints<'a>(
    chains: &mut [Chain<'a>],
    pins: &Pins,
    carried: &'a [CarriedCheckpoint],
) {
    let (mut by_chain, mut has_unpinned_key) = (vec![Vec::new(); chains.len()], false);
    for checkpoint in carried {
        let mut keys = pins.issuers.find_by_kid(checkpoint.signed.kid());
        match keys.find(|(_, key)| checkpoint.signed.verify(key).is_ok()) {
            Some((number, _)) => by_chain[usize::from(number)].push(checkpoint),
            None => has_unpinned_key = true,
        }
    }
    for (chain, carried) in chains.iter_mut().zip(by_chain) {
        chain.carried = carried
            .iter()
            .map(|checkpoint| &checkpoint.signed)
            .collect();
        let first_epoch = chain.checkpoints.first().map(|first| first.claims().epoch);
        // A plan's `after` is for its first period, so a later carried checkpoint replaces it.
        let precedes_books = |signed: &&Signed<Checkpoint>| {
            let epoch = signed.claims().epoch;
            first_epoch.is_none_or(|first| epoch.checked_add(1) == Some(first))
                && chain.after.is_none_or(|after| after.claims().epoch < epoch)
        };
        chain.after = chain
            .carried
            .iter()
            .copied()
            .rfind(precedes_books)
            .or(chain.after);

        // The last receipt is the same for `after` and for each empty epoch that follows it.
        let empty_epochs = (chain.after.iter().chain(&chain.checkpoints))
            .take_while(|signed| signed.claims().chain_head_hash.is_none());
        let link = empty_epochs
            .filter_map(|signed| {
                carried
                    .iter()
                    .find(|checkpoint| checkpoint.signed == **signed)
            })
            .find_map(|checkpoint| checkpoint.last_receipt);
        // A key's first receipt may link to the last one of a key that is no longer pinned.
        chain.carried_link = link.filter(|link| *link != Link::Null || !has_unpinned_key);
    }
}

/// Finds the chains that continue another pinned key's chain after a key rotation.
fn link_to_previous_keys(chains: &mut [Chain<'_>], records: &Records) -> io::Result<()> {
    let ends: Vec<_> = (chains.iter())
        .map(|chain| (chain.key, chain.last_receipt(), chain.last_checkpoint()))
        .collect();
    let mut indexes_by_kid = Vec::from_iter(0..ends.len());
    indexes_by_kid.sort_by_cached_key(|index| ends[*index].0.kid());
    // Each list has indexes into `ends`, in the order of their kids.
    let mut by_last_receipt = HashMap::<_, Vec<_>>::default();
    let mut with_unknown_last_receipt = Vec::new();
    let mut by_last_checkpoint = HashMap::default();
    for index in indexes_by_kid {
        let (_, last_receipt, last_checkpoint) = ends[index];
        match last_receipt {
            Some(Link::To(hash)) => by_last_receipt.entry(hash).or_default().push(index),
            Some(_) => {}
            None => with_unknown_last_receipt.push(index),
        }
        by_last_checkpoint.extend(last_checkpoint.map(|last| (last.hash(), (index, last))));
    }

    let mut successor_counts = HashMap::<_, usize>::default();
    for (own_index, chain) in chains.iter_mut().enumerate() {
        if let (None, Some(first)) = (chain.after, chain.checkpoints.first()) {
            let link = Link::from_claim(first.claims().prev_checkpoint_hash.as_deref());
            let previous = link.hash().and_then(|hash| by_last_checkpoint.get(&hash));
            chain.continues_checkpoints = previous.is_some_and(|(index, last)| {
                *index != own_index && find_link_errors(&[last], first.claims()).is_empty()
            });
        }
        let iter_links = || chain.receipts(records).map_ok(|(_, receipt)| receipt.prev);
        if ends.len() == 1
            || chain.receipts.is_empty()
            || chain.find_link_before_books() != Some(Link::Null)
            || iter_links().process_results(|mut links| links.any(|link| link == Link::Null))?
        {
            continue;
        }
        let find_other =
            |indexes: &[usize]| indexes.iter().copied().find(|index| *index != own_index);
        let exact = iter_links().process_results(|links| {
            links
                .filter_map(|link| find_other(by_last_receipt.get(&link.hash()?)?))
                .min_by_key(|index| ends[*index].0.kid())
        })?;
        if let Some(index) = exact.or_else(|| find_other(&with_unknown_last_receipt)) {
            let (key, last_receipt, _) = ends[index];
            chain.continues = Some((key, last_receipt));
            *successor_counts.entry(key).or_default() += 1;
        }
    }
    // If two keys continue from one receipt, the chain branches, and neither link is valid.
    for chain in chains {
        (chain.continues).take_if(|(key, _)| successor_counts.get(key) > Some(&1));
    }
    Ok(())
}
