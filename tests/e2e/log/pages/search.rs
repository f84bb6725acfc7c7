//! The search box.

use std::fs;

use cedulon_core::{
    format::{Hash, Signer},
    scitt::Statement,
};

use super::{extract_between, fetch_page, format_issuer_path, submit_search};
use crate::support::{
    derive_test_key,
    witness::{Witness, sign_test_envelope},
};

#[test]
fn search_handles_untrusted_input() {
    let dir = tempfile::tempdir().unwrap();
    let did = derive_test_key(1).public_key();
    fs::write(
        dir.path().join("policy.toml"),
        format!("[enrolled.\"{did}\"]\ncontent_types = [\"<b>\"]"),
    )
    .unwrap();
    let witness = Witness::start(dir.path(), &["--policy", "policy.toml"]);
    let plain = sign_test_envelope(&derive_test_key(1), 0);
    let marked_up = Statement::sign(
        "<b>",
        "<script>\"&\u{202e}",
        Vec::new(),
        &derive_test_key(1),
    )
    .unwrap();
    let (id, subject) = (plain.id(), plain.subject().to_owned());
    witness.register(&[
        plain,
        Statement::sign_hash_envelope(id, None, &derive_test_key(2)).unwrap(),
        marked_up.clone(),
    ]);

    for (input, location) in [
        (format!("+{id}%0A"), format!("/view/entries/{id}")),
        (
            format!("0x{}", subject.to_uppercase()),
            format!("/view/entries?subject={subject}"),
        ),
        (did.to_string(), format!("/view/issuers/{did}")),
        ("999".into(), "/view/entries?subject=999".into()),
        (
            "a%0D%0Ab%26".into(),
            "/view/entries?subject=a%0D%0Ab%26".into(),
        ),
    ] {
        assert_eq!(
            witness.get(&format!("/view/search?q={input}")).headers()["location"],
            format!("..{location}")
        );
    }
    assert!(
        fetch_page(&witness, &format!("/view/entries?subject={subject}"), 200)
            .contains(&id.to_string())
    );
    assert!(fetch_page(&witness, "/view/entries?subject=999", 200).contains("Nothing found"));
    fetch_page(&witness, "/view/search?q=did:key:z6Mk", 400);
    fetch_page(&witness, &format!("/view/issuers/{did}?until=x"), 400);
    assert!(
        !fetch_page(&witness, "/view/search?q=BEGIN+PRIVATE+KEY+s3cret", 400).contains("s3cret")
    );

    for path in [
        "/",
        "/view/entries?subject=%3Cscript%3E",
        &format!("/view/entries/{}", marked_up.id()),
    ] {
        let html = fetch_page(&witness, path, 200);
        assert!(html.contains("&lt;script&gt;"), "{path}");
        assert!(
            !html.contains("<script") && !html.contains("<code><b>") && !html.contains('\u{202e}')
        );
    }
}

#[test]
fn search_accepts_the_output_formats_of_other_tools() {
    let dir = tempfile::tempdir().unwrap();
    let witness = Witness::start(dir.path(), &[]);
    let statement = sign_test_envelope(&derive_test_key(1), 0);
    let (id, hash) = (statement.id(), statement.subject().to_owned());
    witness.register(&[statement]);
    let (other, did) = (
        Hash::of(b"other"),
        derive_test_key(1).public_key().to_string(),
    );
    let assert_redirects_to = |path: &str, inputs: &[&str]| {
        for input in inputs {
            assert_eq!(submit_search(&witness, input).1, path, "{input}");
        }
    };
    assert_redirects_to(
        &format!("/view/entries/{id}"),
        &[
            "entry 1",
            "Entry #1",
            "entry-1.scitt",
            "0,001",
            &format!("{id}.scitt"),
            &format!("https://witness.example/entries/{id}/statement"),
        ],
    );
    assert_redirects_to(
        &format!("/view/entries?subject={hash}"),
        &[
            &format!("{hash}  my invoice.pdf"),
            &format!("\\{hash} *a\\\\b"),
            &format!("SHA256 ({other}.pdf) = {hash}"),
            &format!("SHA256   {}   C:\\invoice.pdf", hash.to_uppercase()),
            &format!("proofs/{hash}.scitt"),
            &format!("sha256:{hash}"),
            &format!("\u{feff}\"0X{hash}\","),
        ],
    );
    let bare = did.strip_prefix("did:key:").unwrap();
    assert_redirects_to(
        &format_issuer_path(1),
        &[bare, &format!("{did}#{bare}"), &format!("“{did}”")],
    );

    for input in ["49,999", "no such <thing>", &format!("sha256:{other}")] {
        let (html, _) = submit_search(&witness, input);
        assert!(html.contains("Nothing found") && html.contains("witness gate prove"));
        let echoed = extract_between(&html, "name=\"q\" value=\"", "\"");
        assert_eq!(echoed, [input.replace('<', "&lt;").replace('>', "&gt;")]);
    }
}
