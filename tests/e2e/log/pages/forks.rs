//! How the web pages display forks and revocations.

use cedulon_core::{
    format::Hash,
    scitt::{EpochClaim, Statement},
};

use super::{
    extract_between, extract_numbers, fetch_page, follow_link, format_issuer_path,
    sign_hourly_anchors, submit_search,
};
use crate::support::{
    derive_test_key,
    witness::{Witness, sign_anchor_chain},
};

/// Posts the `conflicting` checkpoint anchor, and returns the path of its evidence page.
fn post_fork(witness: &Witness, conflicting: &Statement) -> String {
    let response = witness.post(conflicting.bytes());
    assert_eq!(response.status(), 409);
    format!("/view{}", response.headers()["location"].to_str().unwrap())
}

#[test]
fn each_fork_is_displayed_with_its_conflicting_fields() {
    let dir = tempfile::tempdir().unwrap();
    let witness = Witness::start(dir.path(), &[]);
    let chain = sign_anchor_chain(&derive_test_key(1), 3, &[1; 12]);
    witness.register(&chain);
    for path in ["/", "/view/evidence", &format_issuer_path(1)] {
        let html = fetch_page(&witness, path, 200);
        assert!(html.contains("knows only what was sent") && !html.contains("good\""));
    }

    let claim = |epoch: usize| *chain[epoch - 3].epoch_claim().unwrap();
    let hash = |seed: u8| Hash::of(&[seed]);
    let conflicts = [
        (
            EpochClaim {
                hash: hash(0),
                ..claim(5)
            },
            "Checkpoint | Checkpoint",
        ),
        (
            EpochClaim {
                hash: hash(1),
                start_ms: 1,
                ..claim(6)
            },
            "Window Checkpoint | Window Checkpoint",
        ),
        (
            EpochClaim {
                hash: hash(2),
                prev: Some(hash(9)),
                ..claim(7)
            },
            "Checkpoint Follows | Checkpoint Follows",
        ),
        (
            EpochClaim {
                hash: hash(3),
                epoch: 15,
                ..claim(14)
            },
            "Checkpoint | Follows",
        ),
        (
            EpochClaim {
                hash: hash(4),
                prev: None,
                ..claim(8)
            },
            "Epoch | Epoch Follows",
        ),
        (
            EpochClaim {
                hash: hash(5),
                epoch: 1,
                ..claim(3)
            },
            "Epoch Follows | Epoch",
        ),
        (
            EpochClaim {
                hash: hash(6),
                ..claim(9)
            },
            "Checkpoint | Checkpoint",
        ),
    ];
    for (count, (conflicting, marked)) in (1..).zip(conflicts) {
        let path = post_fork(&witness, &conflicting.sign(&derive_test_key(1)).unwrap());
        let html = fetch_page(&witness, &path, 200);
        let cards = extract_between(&html, "<section class=\"card ", "</section>");
        let cards = cards
            .iter()
            .map(|card| extract_between(card, "class=\"conflict\">", " ≠").join(" "));
        assert_eq!(Vec::from_iter(cards).join(" | "), marked);
        assert!(html.contains(&format!(
            "<dfn>{}</dfn> is",
            extract_between(&html, "<h1>", "<")[0]
        )));
        assert!(
            submit_search(&witness, &conflicting.hash.to_string())
                .0
                .contains(&path[1..])
        );
        assert_eq!(
            extract_numbers(&fetch_page(&witness, "/", 200), "class=\"word\">", "<")[1],
            count
        );
    }
    witness.stop();
    let witness = Witness::start(dir.path(), &[]);
    assert!(
        submit_search(&witness, &hash(0).to_string())
            .0
            .contains("Equivocation at epoch 5")
    );
    assert!(fetch_page(&witness, &format_issuer_path(1), 200).contains("<h2>7 forks"));
    let oldest = follow_link(
        &witness,
        &fetch_page(&witness, "/view/evidence", 200),
        "last",
    )
    .unwrap();
    assert_eq!(
        extract_numbers(&oldest, " at epoch ", "<"),
        [3, 14, 7, 6, 5]
    );
    assert!(oldest.contains("proves 7 forks"));
    let newest = follow_link(&witness, &oldest, "prev").unwrap();
    assert_eq!(extract_numbers(&newest, " at epoch ", "<")[0], 9);
}

#[test]
fn a_receipts_root_fork_marks_only_the_roots() {
    let dir = tempfile::tempdir().unwrap();
    let witness = Witness::start(dir.path(), &[]);
    let chain = sign_hourly_anchors(1, 2, |_| 0);
    let roots = [b"held", b"sent"].map(|receipts| Hash::of(receipts));
    let claim = chain[0].epoch_claim().unwrap();
    let [registered, conflicting] = roots.map(|root| {
        claim
            .sign_with_root(Some(root), &derive_test_key(1))
            .unwrap()
    });
    witness.register(&[registered.clone(), chain[1].clone()]);
    let html = fetch_page(&witness, &post_fork(&witness, &conflicting), 200);
    assert!(html.contains("two different sets of receipts for epoch 1"));
    let marked = extract_between(&html, "<mark class=\"bad\"><code>", "<");
    assert_eq!(marked, roots.map(|root| root.to_string()));

    for (anchor, time, has_proofs) in [(&registered, "00:30", true), (&chain[1], "01:30", false)] {
        let entry = fetch_page(&witness, &format!("/view/entries/{}", anchor.id()), 200);
        assert_eq!(entry.contains("can prove any one receipt"), has_proofs);
        let timeline = fetch_page(
            &witness,
            &format!("{}?at=2024-01-01T{time}Z", format_issuer_path(1)),
            200,
        );
        assert_eq!(timeline.contains("without a root"), !has_proofs);
    }
}

#[test]
fn a_change_of_key_hides_neither_a_fork_nor_a_revocation() {
    let dir = tempfile::tempdir().unwrap();
    let witness = Witness::start(dir.path(), &[]);
    let register_genesis = |number| {
        let anchor = sign_anchor_chain(&derive_test_key(number), 1, &[1]);
        witness.register(&anchor);
        format!("/view/entries/{}", anchor[0].id())
    };
    let entries = [1, 2, 3, 30].map(register_genesis);
    post_fork(
        &witness,
        &sign_anchor_chain(&derive_test_key(1), 1, &[2])[0],
    );
    let successions = (1..20).chain([30]).map(|predecessor| {
        Statement::sign_succession(
            &derive_test_key(predecessor),
            &derive_test_key(predecessor + 1),
        )
    });
    let revocations =
        [1, 30].map(|predecessor| Statement::sign_revocation(&derive_test_key(predecessor)));
    witness.register(&Vec::from_iter(
        successions.chain(revocations).map(Result::unwrap),
    ));

    let page_contains = |path: &str, text| fetch_page(&witness, path, 200).contains(text);
    for successor in [2, 3, 17] {
        assert!(page_contains(
            &format_issuer_path(successor),
            "<h1>An earlier key forked"
        ));
    }
    for path in [&format_issuer_path(2), &entries[1], &entries[2]] {
        assert!(page_contains(path, "forked its books</b> and was revoked"));
    }
    assert!(page_contains(
        &format_issuer_path(18),
        "changed its key too often"
    ));
    assert!(
        page_contains(&format_issuer_path(31), "was revoked")
            && !page_contains(&format_issuer_path(31), "forked its books")
    );
    let is_revoked = entries.map(|entry| page_contains(&entry, "signed this was revoked"));
    assert_eq!(is_revoked, [true, false, false, true]);
}
