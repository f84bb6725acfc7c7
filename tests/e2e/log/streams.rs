//! Each epoch has at most one registered checkpoint, and each fork report is a verifiable proof.

use std::{sync::Barrier, thread};

use cedulon_client::ClientError;
use cedulon_core::{
    format::Signer,
    scitt::{Fork, ForkKind, Statement, wire::Problem},
};

use super::{open_test_log, register_batch};
use crate::support::{
    derive_test_key,
    witness::{Witness, sign_anchor_chain, sign_checkpoint_chain},
};

fn expect_rejection(witness: &Witness, statement: &Statement) -> Problem {
    match witness.client().register(statement) {
        Err(ClientError::Rejected(problem)) => problem,
        other => panic!("{other:?}"),
    }
}

#[test]
fn exactly_one_of_32_concurrent_checkpoints_gets_a_receipt() {
    let dir = tempfile::tempdir().unwrap();
    let (witness, issuer, start) = (
        Witness::start(dir.path(), &[]),
        derive_test_key(1),
        Barrier::new(32),
    );
    witness
        .client()
        .register(&sign_anchor_chain(&issuer, 1, &[0])[0])
        .unwrap();
    let candidates: Vec<_> = (0..32)
        .map(|total| sign_anchor_chain(&issuer, 1, &[0, total]).remove(1))
        .collect();
    let responses: Vec<_> = thread::scope(|scope| {
        let race = |candidate: &Statement| {
            start.wait();
            witness.post(candidate.bytes())
        };
        let handles: Vec<_> = candidates
            .iter()
            .map(|candidate| scope.spawn(move || race(candidate)))
            .collect();
        handles
            .into_iter()
            .map(|handle| handle.join().unwrap())
            .collect()
    });
    assert_eq!(
        responses
            .iter()
            .filter(|response| response.status() == 201)
            .count(),
        1
    );

    let history = witness
        .client()
        .fetch_history(&issuer.public_key(), 0)
        .unwrap();
    assert_eq!(
        (
            history.epochs.len(),
            history.evidence.len(),
            history.tree_size
        ),
        (2, 1, 4)
    );
    for (candidate, response) in candidates
        .iter()
        .zip(&responses)
        .filter(|(_, response)| response.status() != 201)
    {
        assert_eq!(response.status(), 409);
        assert_eq!(
            response.headers()["location"],
            format!("/entries/{}", history.evidence[0].id)
        );
        assert_eq!(
            witness
                .get(&format!("/entries/{}", candidate.id()))
                .status(),
            404
        );
    }
}

#[test]
fn the_first_chain_continues_after_conflicts_are_logged_as_evidence() {
    let dir = tempfile::tempdir().unwrap();
    let (witness, issuer) = (Witness::start(dir.path(), &[]), derive_test_key(1));
    let (client, honest) = (
        witness.client(),
        sign_anchor_chain(&issuer, 1, &[1, 2, 3, 4]),
    );
    assert!(
        expect_rejection(&witness, &honest[1])
            .detail
            .contains("genesis")
    );
    assert!(
        client
            .register_all(&honest[..2])
            .unwrap()
            .iter()
            .all(Result::is_ok)
    );
    let gap = expect_rejection(&witness, &honest[3]);
    assert_eq!(
        (gap.status, gap.title.as_str(), gap.evidence),
        (409, "Epoch gap", None)
    );
    assert!(gap.detail.contains("epoch 3"));

    for (offered, kind, registered_epoch) in [
        (
            sign_anchor_chain(&issuer, 1, &[1, 9, 3]).remove(2),
            ForkKind::Equivocation,
            2,
        ),
        (
            sign_anchor_chain(&issuer, 1, &[9]).remove(0),
            ForkKind::Equivocation,
            1,
        ),
        (
            sign_anchor_chain(&issuer, 7, &[1]).remove(0),
            ForkKind::PrefixDeletion,
            1,
        ),
    ] {
        let problem = expect_rejection(&witness, &offered);
        assert_eq!(
            (problem.status, problem.title.as_str()),
            (409, kind.title())
        );
        let (_, proven) = client.fetch_statement(&problem.evidence.unwrap()).unwrap();
        let fork = Fork::from_evidence(&proven.statement.unwrap()).unwrap();
        assert_eq!(
            (*fork.accused(), fork.kind(), fork.held().epoch),
            (issuer.public_key(), kind, registered_epoch)
        );
    }
    assert!(
        client
            .register_all(&honest)
            .unwrap()
            .iter()
            .all(Result::is_ok)
    );
    let history = client.fetch_history(&issuer.public_key(), 0).unwrap();
    assert_eq!(
        (
            history.epochs.len(),
            history.evidence.len(),
            history.tree_size
        ),
        (4, 3, 8)
    );
}

#[test]
fn a_fork_requires_two_contradictory_statements_by_the_accused_key() {
    let (accused, other) = (derive_test_key(1), derive_test_key(2));
    let honest = sign_anchor_chain(&accused, 1, &[1, 2, 3]);
    for (registered, offered) in honest
        .iter()
        .flat_map(|registered| honest.iter().map(move |offered| (registered, offered)))
    {
        assert!(Fork::prove(accused.public_key(), registered.bytes(), offered.bytes()).is_err());
    }
    let prove = |offered: &[u8]| Fork::prove(accused.public_key(), honest[0].bytes(), offered);
    assert!(prove(sign_anchor_chain(&other, 1, &[9])[0].bytes()).is_err());
    assert!(prove(sign_checkpoint_chain(&other, 1, &[9])[0].bytes()).is_err());
    assert!(prove(sign_checkpoint_chain(&accused, 1, &[1])[0].bytes()).is_err());

    let fork = prove(sign_checkpoint_chain(&accused, 1, &[9])[0].bytes()).unwrap();
    for offset in (0..fork.bytes().len()).step_by(3) {
        let mut corrupted = fork.bytes().to_vec();
        corrupted[offset] ^= 1;
        assert!(Fork::verify(&corrupted).is_err(), "byte {offset}");
    }
}

#[test]
fn a_long_history_is_paginated_with_its_evidence() {
    let dir = tempfile::tempdir().unwrap();
    let (log, issuer) = (
        open_test_log(&dir.path().join("witness-data")),
        derive_test_key(1),
    );
    register_batch(&log, &sign_anchor_chain(&issuer, 10, &[0; 520]));
    let fork = sign_anchor_chain(&issuer, 10, &[&[0; 515][..], &[1]].concat())
        .pop()
        .unwrap();
    log.register(fork.bytes()).unwrap_err();
    drop(log);

    let witness = Witness::start(dir.path(), &[]);
    let history = witness
        .client()
        .fetch_history(&issuer.public_key(), 0)
        .unwrap();
    assert_eq!((history.pages.len(), history.epochs.len()), (2, 520));
    assert_eq!(history.evidence[0].fork.held().epoch, 525);
    assert_eq!(
        witness
            .client()
            .fetch_history(&issuer.public_key(), 528)
            .unwrap()
            .epochs
            .len(),
        2
    );
    assert!(
        witness
            .client()
            .fetch_history(&issuer.public_key(), 530)
            .unwrap()
            .epochs
            .is_empty()
    );
    assert!(
        witness
            .client()
            .fetch_history(&derive_test_key(2).public_key(), 0)
            .unwrap()
            .stream
            .is_none()
    );
}
