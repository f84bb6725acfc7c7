//! The web pages, fetched without a browser.

mod forks;
mod paging;
mod search;

use std::{fs, net::TcpListener};

use cedulon_core::{
    format::{Hash, Signer},
    scitt::{EpochClaim, ReceiptAnchor, Statement},
    tlog::{KeyRole, NoteKey},
};

use crate::support::{
    self, derive_test_key,
    tlog::poll_until_some,
    witness::{Witness, sign_anchor_chain, sign_test_envelope},
};

#[track_caller]
fn fetch_page(witness: &Witness, path: &str, status: u16) -> String {
    let response = witness.get(path);
    assert_eq!(response.status(), status, "{path}");
    let policy = response.headers()["content-security-policy"]
        .to_str()
        .unwrap();
    assert!(policy.starts_with("default-src 'none';") && !policy.contains("unsafe"));
    let page = String::from_utf8(response.into_body()).unwrap();
    assert!(!page.contains("=\"/"), "{path} has a root-relative link");
    let (before, script) = page.split_once("<script type=\"module\">").unwrap();
    format!("{before}{}", script.split_once("</script>").unwrap().1)
}

fn format_issuer_path(number: u8) -> String {
    format!("/view/issuers/{}", derive_test_key(number).public_key())
}

/// Searches for `input`, and returns the page that the search redirects to, and its path.
fn submit_search(witness: &Witness, input: &str) -> (String, String) {
    let query = String::from_iter(input.bytes().map(|byte| format!("%{byte:02x}")));
    let response = witness.get(&format!("/view/search?q={query}"));
    let location = response.headers()["location"].to_str().unwrap();
    let path = location.strip_prefix("..").unwrap();
    (fetch_page(witness, path, 200), path.into())
}

/// Fetches the target of the last link with `rel` in `html`, or returns `None` if there is no such
/// link.
fn follow_link(witness: &Witness, html: &str, rel: &str) -> Option<String> {
    let link = extract_between(html, &format!("rel=\"{rel}\" href=\""), "\"").pop()?;
    let link = link.split('#').next().unwrap().replace("&amp;", "&");
    Some(fetch_page(witness, &format!("/{link}"), 200))
}

fn extract_numbers(page: &str, start: &str, end: &str) -> Vec<u64> {
    let matches = extract_between(page, start, end).into_iter();
    matches.map(|number| number.parse().unwrap()).collect()
}

/// Signs `count` hourly epochs from 1 January 2024, each preceded by a gap of `gap_ms(epoch)`.
fn sign_hourly_anchors(number: u8, count: u64, gap_ms: impl Fn(u64) -> u64) -> Vec<Statement> {
    let (signer, mut end_ms) = (derive_test_key(number), 1_704_067_200_000);
    let hash = |epoch: u64| Hash::of(&epoch.to_le_bytes());
    let anchors = (1..=count).map(|epoch| {
        let start_ms = end_ms + gap_ms(epoch);
        end_ms = start_ms + 3_600_000;
        let prev = (epoch > 1).then(|| hash(epoch - 1));
        let claim = EpochClaim {
            hash: hash(epoch),
            epoch,
            start_ms,
            end_ms,
            prev,
        };
        claim.sign(&signer).unwrap()
    });
    anchors.collect()
}

/// Returns each substring of `page` between `start` and the next `end`.
fn extract_between<'a>(page: &'a str, start: &str, end: &str) -> Vec<&'a str> {
    page.split(start)
        .skip(1)
        .map(|rest| rest.split(end).next().unwrap())
        .collect()
}

#[test]
fn every_entry_kind_has_a_verifiable_page() {
    let dir = tempfile::tempdir().unwrap();
    let witness = Witness::start(dir.path(), &[]);
    assert!(fetch_page(&witness, "/", 200).contains("only its policy"));
    witness.register(&sign_anchor_chain(&derive_test_key(1), 1, &[1, 2]));
    witness.register(&[
        ReceiptAnchor::from_hash(Hash::of(b"receipt"))
            .sign(&derive_test_key(2))
            .unwrap(),
        sign_test_envelope(&derive_test_key(2), 0),
        Statement::sign_succession(&derive_test_key(2), &derive_test_key(3)).unwrap(),
        Statement::sign_revocation(&derive_test_key(2)).unwrap(),
    ]);
    for fork in [
        &sign_anchor_chain(&derive_test_key(1), 1, &[1, 9])[1],
        &sign_anchor_chain(&derive_test_key(1), 5, &[1])[0],
    ] {
        assert_eq!(witness.post(fork.bytes()).status(), 409);
    }
    let health: serde_json::Value = serde_json::from_slice(witness.get("/healthz").body()).unwrap();
    let (home_page, root) = (
        fetch_page(&witness, "/", 200),
        health["root"].as_str().unwrap(),
    );
    assert!(home_page.contains(root) && home_page.contains(&witness.key.to_string()));

    let descriptions = [
        "registration policy in force",
        "closed epoch 1",
        "closed epoch 2",
        "Anyone may anchor",
        "never saw what was hashed",
        "handed over",
        "revoked itself",
        "two different checkpoints for epoch 2",
        "epoch 5 as the start",
    ];
    for (index, description) in descriptions.into_iter().enumerate() {
        let redirect = witness.get(&format!("/view/search?q={index}"));
        let location = redirect.headers()["location"].to_str().unwrap();
        let entry = fetch_page(&witness, location.strip_prefix("..").unwrap(), 200);
        assert!(entry.contains(description), "{index}: {entry}");
        assert_eq!(
            entry.contains("has forked its books"),
            [1, 2].contains(&index)
        );
        assert_eq!(extract_between(&entry, "id=\"root\">", "<"), [root]);
        let download = witness.get(&format!(
            "/{}",
            extract_between(&entry, "class=\"button\" href=\"", "\"")[0]
        ));
        fs::write(
            dir.path()
                .join(extract_between(&entry, "download=\"", "\"")[0]),
            download.body(),
        )
        .unwrap();
        support::run_witness(
            dir.path(),
            extract_between(&entry, "id=\"command\">witness ", "<")[0].split(' '),
        )
        .assert_exit_status(0);
    }

    let issuer = |number| fetch_page(&witness, &format_issuer_path(number), 200);
    assert_eq!(
        extract_between(&issuer(1), "\"Fork at epoch ", "\""),
        ["1", "2"]
    );
    assert!(issuer(2).contains("<h1>Revoked") && issuer(2).contains("handed over to"));
    assert!(issuer(3).contains("took over from") && issuer(3).contains("No checkpoints"));
}

#[test]
fn a_head_without_cosignatures_is_not_displayed_as_cosigned() {
    let dir = tempfile::tempdir().unwrap();
    let vkey = Witness::start(dir.path(), &[]).read_vkey("witness");
    let failing_listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = failing_listener.local_addr().unwrap();
    std::thread::spawn(move || failing_listener.incoming().for_each(drop));
    let cosigner = NoteKey::new(
        "down.example",
        KeyRole::Cosigner,
        derive_test_key(9).public_key(),
    );
    let trust = format!("log {vkey}\nwitness down {cosigner} http://{address}\nquorum none\n");
    fs::write(dir.path().join("trust"), trust).unwrap();
    let witness = Witness::start(dir.path(), &["--cosigners", "trust"]);
    poll_until_some(|| witness.get("/").status().is_success().then_some(()));
    assert_eq!(
        extract_between(&fetch_page(&witness, "/", 200), "id=\"cosigned\">", "<"),
        ["Nobody has cosigned the latest tree head that was sent out, of size 1."]
    );
}

#[test]
fn the_command_on_an_issuers_page_runs_as_copied() {
    let dir = tempfile::tempdir().unwrap();
    let witness = Witness::start(dir.path(), &[]);
    witness.register(&sign_anchor_chain(&derive_test_key(1), 1, &[1]));
    let html = fetch_page(&witness, &format_issuer_path(1), 200);
    let command = extract_between(&html, "id=\"command\">witness ", "</code>")[0];
    let command = command
        .replace("<span id=\"site\">", "")
        .replace("</span>", "");
    support::run_witness(dir.path(), shlex::split(&command).unwrap()).assert_exit_status(0);

    let forwarded = [
        ("x-forwarded-proto", "https"),
        ("x-forwarded-host", "a.example'$(b)"),
    ];
    let response = witness.request("GET", &format_issuer_path(1), &forwarded, b"");
    let html = String::from_utf8_lossy(response.body());
    assert_eq!(
        extract_between(&html, "id=\"site\">", "<"),
        ["https://a.exampleb"]
    );
}

#[test]
fn a_noncanonical_path_redirects() {
    let dir = tempfile::tempdir().unwrap();
    let witness = Witness::start(dir.path(), &[]);
    for (path, location) in [
        ("/index.html", "./"),
        ("/view/", "../"),
        ("/view/entries/?from=1", "../../view/entries?from=1"),
        ("/view/evidence//", "../../../view/evidence"),
        ("/checkpoint/", "../checkpoint"),
        ("//other.example/", "../../other.example"),
    ] {
        let response = witness.get(path);
        assert_eq!(response.status(), 308, "{path}");
        assert_eq!(response.headers()["location"], location);
    }
}

#[test]
fn an_error_response_follows_the_accept_header() {
    let dir = tempfile::tempdir().unwrap();
    let witness = Witness::start(dir.path(), &[]);
    fetch_page(&witness, "/view/issuers", 404);
    for path in ["/nowhere", "/entries/1", "/consistency"] {
        let [page, details] = ["text/html,*/*;q=0.8", "*/*"]
            .map(|accept| witness.request("GET", path, &[("accept", accept)], b""));
        assert!(page.status().is_client_error() && page.status() == details.status());
        assert_eq!(page.headers()["content-type"], "text/html; charset=utf-8");
        assert!(
            details.headers()["content-type"]
                .to_str()
                .unwrap()
                .ends_with("cbor")
        );
    }
}
