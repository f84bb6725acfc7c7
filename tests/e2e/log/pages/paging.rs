//! Pagination of long lists.

use cedulon_core::format::Signer;

use super::{
    extract_between, extract_numbers, fetch_page, follow_link, format_issuer_path,
    sign_hourly_anchors,
};
use crate::support::{
    derive_test_key,
    witness::{Witness, sign_anchor_chain, sign_test_envelope},
};

/// Fetches `path`, and every page reached from it by following links with `rel`.
fn fetch_all_pages(witness: &Witness, path: &str, rel: &str) -> Vec<String> {
    let mut pages = vec![fetch_page(witness, path, 200)];
    while let Some(next) = follow_link(witness, pages.last().unwrap(), rel) {
        pages.push(next);
    }
    pages
}

#[test]
fn pagination_omits_no_item() {
    let dir = tempfile::tempdir().unwrap();
    let (witness, issuer) = (Witness::start(dir.path(), &[]), derive_test_key(1));
    witness.register(&sign_anchor_chain(&issuer, 3, &[1; 100]));
    let forked = [90_u64, 4, 50, 51, 102, 7, 30];
    for epoch in forked {
        let conflicting = sign_anchor_chain(&issuer, 3, &[2; 100][..epoch as usize - 2])
            .pop()
            .unwrap();
        assert_eq!(witness.post(conflicting.bytes()).status(), 409);
    }
    let numbers = |pages: &[String], start, end| extract_numbers(&pages.concat(), start, end);

    let path = format!("/view/issuers/{}", issuer.public_key());
    let mut backwards = fetch_all_pages(&witness, &path, "prev");
    backwards.reverse();
    assert_eq!(backwards.len(), 3);
    assert_eq!(
        numbers(&backwards, "aria-label=\"Epoch ", "\""),
        Vec::from_iter(3..=102)
    );
    assert_eq!(
        numbers(&backwards, "\"Fork at epoch ", "\""),
        [4, 7, 30, 50, 51, 90, 102]
    );
    let mut forwards = numbers(
        &fetch_all_pages(&witness, &format!("{path}?until=0"), "next"),
        "aria-label=\"Epoch ",
        "\"",
    );
    forwards.sort();
    forwards.dedup();
    assert_eq!(forwards, Vec::from_iter(3..=102));

    let evidence = fetch_all_pages(&witness, "/", "next");
    assert_eq!(evidence.len(), 2);
    assert_eq!(
        numbers(&evidence, "Equivocation at epoch ", "<"),
        Vec::from_iter(forked.into_iter().rev())
    );
    let entries = fetch_all_pages(
        &witness,
        &format!("/view/entries?issuer={}", issuer.public_key()),
        "next",
    );
    assert_eq!(
        (entries.len(), numbers(&entries, "\">#", "<")),
        (4, Vec::from_iter(1..=100))
    );
}

#[test]
fn a_gap_is_displayed_with_its_length_at_a_page_boundary() {
    let dir = tempfile::tempdir().unwrap();
    let witness = Witness::start(dir.path(), &[]);
    witness.register(&sign_hourly_anchors(1, 230, |epoch| match epoch {
        183 => 30 * 86_400_000,
        100 => 1,
        110 => 7 * 86_400_000,
        _ => 0,
    }));
    let pages = fetch_all_pages(&witness, &format_issuer_path(1), "prev");
    let gaps = Vec::from_iter(
        pages
            .iter()
            .map(|page| extract_between(page, "Gap of ", "<").join(", ")),
    );
    assert_eq!(gaps, ["30d", "30d", "1ms, 7d", "", ""]);
    assert_eq!(
        extract_between(&pages[2], "class=\"gap ", "\""),
        ["plain", "warn"]
    );
}

#[test]
fn one_request_reaches_either_end_of_a_list_or_any_date() {
    let dir = tempfile::tempdir().unwrap();
    let witness = Witness::start(dir.path(), &[]);
    witness.register(&sign_hourly_anchors(1, 200, |epoch| {
        u64::from(epoch == 145) * 86_400_000
    }));
    witness.register(&[sign_test_envelope(&derive_test_key(2), 0)]);
    let epochs = |page: &str| extract_numbers(page, "aria-label=\"Epoch ", "\"");
    let first = follow_link(
        &witness,
        &fetch_page(&witness, &format_issuer_path(1), 200),
        "first",
    )
    .unwrap();
    assert_eq!(epochs(&first), Vec::from_iter(1..=48));
    let last = follow_link(&witness, &first, "last").unwrap();
    assert_eq!(epochs(&last), Vec::from_iter(153..=200));
    for (date, first_epoch, expected_text) in [
        ("2024-01-03", 49, "Epoch 49 is anchored, and covers 3 Jan"),
        (
            "2024-01-03T00:59:59.999%2B01:00",
            48,
            "Epoch 48 is anchored",
        ),
        ("2024-01-07T12:00Z", 145, "No anchored epoch covers"),
        ("1960-01-01", 1, "No anchored epoch covers"),
        ("2030-01-01", 153, "No epoch that is anchored so far"),
    ] {
        let html = fetch_page(
            &witness,
            &format!("{}?at={date}", format_issuer_path(1)),
            200,
        );
        assert!(
            epochs(&html)[0] == first_epoch && html.contains(expected_text),
            "{date}"
        );
    }
    assert!(
        fetch_page(
            &witness,
            &format!("{}?at=03/04/2024", format_issuer_path(1)),
            400
        )
        .contains("2027-01-31")
    );

    let entries = |page: &str| extract_numbers(page, "\">#", "<");
    let signed = format!("/view/entries?issuer={}", derive_test_key(1).public_key());
    for (path, indexes) in [("/view/entries?", 0..=201), (&signed, 1..=200)] {
        let mut pages = Vec::from_iter(follow_link(
            &witness,
            &fetch_page(&witness, path, 200),
            "last",
        ));
        assert_eq!(
            entries(&pages[0]),
            Vec::from_iter(indexes.end() - 24..=*indexes.end())
        );
        while let Some(previous) = follow_link(&witness, &pages[0], "prev") {
            pages.insert(0, previous);
        }
        assert_eq!(entries(&pages.concat()), Vec::from_iter(indexes.clone()));
        let list_entries_at =
            |date| entries(&fetch_page(&witness, &format!("{path}&at={date}"), 200));
        assert_eq!(list_entries_at("2000-01-01").first(), Some(indexes.start()));
        assert_eq!(list_entries_at("2999-01-01").last(), Some(indexes.end()));
    }
    for number in [0, u64::MAX] {
        for path in ["/view/entries", "/view/evidence", &format_issuer_path(1)] {
            fetch_page(&witness, &format!("{path}?from={number}"), 200);
            fetch_page(&witness, &format!("{path}?until={number}"), 200);
        }
    }
}
