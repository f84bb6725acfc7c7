//! A preview shows no secret, and differs for different purchases.

use serde_json::{Value, json};

use super::preview::{format_body, format_url};

fn preview_json(body: &Value) -> String {
    format_body(body.to_string().as_bytes(), "application/json").unwrap()
}

/// Returns the previews of one field in a query, in JSON and in XML.
fn preview_field(name: &str, value: &str) -> [String; 3] {
    let url = url::Url::parse_with_params("https://s.example/", [(name, value)]).unwrap();
    let xml = format!("<{name}>{value}<end/>");
    [
        format_url(&url),
        preview_json(&json!({name: value})),
        format_body(xml.as_bytes(), "text/xml").unwrap(),
    ]
}

#[track_caller]
fn assert_redacted(name: &str, value: &str) {
    for preview in preview_field(name, value) {
        assert!(
            preview.contains("REDACTED") && !preview.contains(&value[..7]),
            "{preview}"
        );
    }
}

#[test]
fn access_codes_and_card_fields_are_redacted_by_name() {
    let names = "access_code accessCode accesscode invite_code card_number cardNo pan ssn \
        recipient_password recipient_api_key to_private_key email_token product_key";
    for name in names.split(' ') {
        assert_redacted(name, "S3cretPw");
    }
}

#[test]
fn card_numbers_and_mixed_case_tokens_are_redacted_by_format() {
    for value in [
        "AbCdEfGhIjKlMnOpQrSt",
        "4242424242424242",
        "4242 4242 4242 4242 123",
        "3782-822463-10005",
    ] {
        assert_redacted("k", value);
    }
    let body = json!({"n": 4_242_424_242_424_242_u64, "to": "4242424242424242"});
    assert!(!preview_json(&body).contains("42424242"));
}

#[test]
fn identifiers_with_a_credential_suffix_are_shown() {
    for (name, value) in [
        ("recipient_pubkey", "alice"),
        ("recipientKey", "alice"),
        ("public_key", "alice"),
        ("to_token", "WETH"),
        ("country_code", "PT"),
        ("zipcode", "94110"),
        ("order", "4242424242424243"),
        ("ratio", "0.4242424242424242"),
        ("method", "getUserProfileById"),
    ] {
        for preview in preview_field(name, value) {
            assert!(preview.contains(value), "{preview}");
        }
    }
}

#[test]
fn an_object_with_a_credential_name_shows_only_its_identifiers() {
    let members = json!({"to": "alice", "value": ["hunter2"], "hunter2hunter2": true});
    let preview = preview_json(&json!({"day_pass": members}));
    assert!(
        preview.contains("alice") && !preview.contains("hunter2"),
        "{preview}"
    );
}

#[test]
fn different_redacted_or_truncated_values_have_different_previews() {
    let paddings = [2000, 100_000].map(|count| "x ".repeat(count));
    for (name, prefix) in [
        ("password", ""),
        ("note", &paddings[0]),
        ("note", &paddings[1]),
    ] {
        let [first, repeat, second] =
            ["alice", "alice", "carol"].map(|end| preview_field(name, &format!("{prefix}{end}")));
        assert_eq!(first, repeat);
        for (first, second) in first.iter().zip(&second) {
            assert_ne!(first, second);
        }
    }
}
