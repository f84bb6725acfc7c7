//! Valid and falsified issuer histories.

use cedulon_core::{
    format::Signer,
    scitt::{HistoryPage, Stream},
};
use serde_json::json;

use super::{
    Case, ISSUER, OTHER, WITNESS, build_invalid_case, build_valid_case, encode_hex,
    log::{SampleLog, TIME_MS},
};
use crate::support::{derive_test_key, witness::sign_anchor_chain};

const NONCE: &[u8] = b"sixteen byte one";

pub(super) fn build_history_cases() -> Vec<Case> {
    let log = SampleLog::with_size(7);
    let page = |change: &dyn Fn(&mut HistoryPage)| {
        let mut page = HistoryPage {
            issuer: derive_test_key(ISSUER).public_key(),
            nonce: NONCE.to_vec(),
            from: 0,
            tree_size: 7,
            root: log.root(),
            time_ms: TIME_MS,
            stream: Some(Stream { first: 1, last: 3 }),
            epochs: vec![
                log.build_logged_entry(1, false),
                log.build_logged_entry(2, false),
                log.build_logged_entry(3, true),
            ],
            evidence: vec![log.build_logged_entry(5, true)],
            key_events: vec![log.build_logged_entry(6, true)],
            next: None,
            next_evidence: None,
        };
        change(&mut page);
        page
    };
    let input = |pages: &[HistoryPage], issuer, signer| {
        let pages = Vec::from_iter(
            pages
                .iter()
                .map(|page| encode_hex(page.sign(&derive_test_key(signer)).unwrap().bytes())),
        );
        json!({"pages": pages, "nonce": encode_hex(NONCE), "issuer": derive_test_key(issuer).public_key(), "witness": derive_test_key(WITNESS).public_key()})
    };
    let reject_case = |name, change: &dyn Fn(&mut HistoryPage), cause| {
        build_invalid_case(name, input(&[page(change)], ISSUER, WITNESS), cause)
    };
    let single_page = [page(&|_| {})];
    let two_pages = [
        page(&|page| {
            (page.epochs, page.evidence, page.next) =
                (vec![log.build_logged_entry(1, true)], Vec::new(), Some(2))
        }),
        page(&|page| (page.from, _) = (2, page.epochs.remove(0))),
    ];
    let empty = page(&|page| {
        (page.issuer, page.stream) = (derive_test_key(3).public_key(), None);
        (page.epochs, page.evidence, page.key_events) = Default::default();
    });
    let result = json!({"epochs": [1, 2, 3], "forks": ["equivocation"], "successor": derive_test_key(OTHER).public_key()});
    let second = |signer| {
        sign_anchor_chain(&derive_test_key(signer), 1, &[1, 9])[1]
            .bytes()
            .to_vec()
    };
    vec![
        build_valid_case(
            "One page",
            input(&single_page, ISSUER, WITNESS),
            result.clone(),
        ),
        build_valid_case("Two pages", input(&two_pages, ISSUER, WITNESS), result),
        build_valid_case(
            "An unknown issuer",
            input(&[empty], 3, WITNESS),
            json!({"epochs": [], "forks": [], "successor": null}),
        ),
        build_invalid_case(
            "Signed by another key",
            input(&single_page, ISSUER, OTHER),
            "another key",
        ),
        build_invalid_case(
            "About another issuer",
            input(&single_page, OTHER, WITNESS),
            "another issuer",
        ),
        build_invalid_case(
            "The last page is missing",
            input(&two_pages[..1], ISSUER, WITNESS),
            "missing",
        ),
        build_invalid_case(
            "The first page is missing",
            input(&two_pages[1..], ISSUER, WITNESS),
            "does not start",
        ),
        reject_case("Another nonce", &|page| page.nonce[0] ^= 1, "another nonce"),
        reject_case(
            "An epoch is left out",
            &|page| _ = page.epochs.remove(1),
            "left out",
        ),
        reject_case(
            "The last epoch is left out",
            &|page| {
                page.epochs = vec![
                    log.build_logged_entry(1, false),
                    log.build_logged_entry(2, true),
                ]
            },
            "ends before",
        ),
        reject_case(
            "The genesis is hidden",
            &|page| (page.stream, _) = (Some(Stream { first: 2, last: 3 }), page.epochs.remove(0)),
            "not the genesis",
        ),
        reject_case(
            "An epoch from another chain",
            &|page| page.epochs[1].statement = second(ISSUER),
            "one chain",
        ),
        reject_case(
            "An epoch by another key",
            &|page| page.epochs[1].statement = second(OTHER),
            "signed by the issuer",
        ),
        reject_case(
            "The last epoch has no path",
            &|page| page.epochs[2].path = None,
            "last statement is not proven",
        ),
        reject_case(
            "Evidence with a wrong index",
            &|page| page.evidence[0].index = 4,
            "evidence is not proven",
        ),
        reject_case(
            "A key event with a wrong index",
            &|page| page.key_events[0].index = 4,
            "key event is not proven",
        ),
    ]
}
