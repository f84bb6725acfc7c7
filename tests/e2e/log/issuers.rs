//! Issuers that are not a `did:key`, and RFC 9943's rules for the headers that identify a key.

use std::{fs, path::Path};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use cedulon_core::{
    format::{
        Hash, Signer,
        cbor::{DecodeMode, Value},
        cose,
        cose::{Sign1, label},
    },
    scitt::{Statement, wire::Problem},
};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose, date_time_ymd,
};

use crate::support::{ProcessOutput, derive_test_key, run_witness, witness::Witness};

type Authority = CertifiedIssuer<'static, KeyPair>;

fn create_certificate_params(name: &str, is_authority: bool) -> CertificateParams {
    let mut params = CertificateParams::new([format!("{name}.example")]).unwrap();
    params
        .distinguished_name
        .push(DnType::CommonName, format!("{name} ltd"));
    match is_authority {
        true => params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained),
        false => params.extended_key_usages = vec![ExtendedKeyUsagePurpose::CodeSigning],
    }
    params
}

fn create_root_authority(name: &str) -> Authority {
    CertifiedIssuer::self_signed(
        create_certificate_params(name, true),
        KeyPair::generate().unwrap(),
    )
    .unwrap()
}

/// Returns a DER certificate for key 1 from `authority`, with `edit` applied to its parameters.
fn issue_leaf_certificate(
    authority: &Authority,
    edit: impl FnOnce(&mut CertificateParams),
) -> Vec<u8> {
    let mut params = create_certificate_params("bakery", false);
    edit(&mut params);
    let pair = KeyPair::from_pem(&derive_test_key(1).to_pem()).unwrap();
    params.signed_by(&pair, authority).unwrap().der().to_vec()
}

fn format_did_x509(authority: &Authority, policies: &str) -> String {
    let fingerprint = URL_SAFE_NO_PAD.encode(Hash::of(authority.der()).0);
    format!("did:x509:0:sha256:{fingerprint}::{policies}")
}

fn sign_statement(
    iss: &str,
    signer: u8,
    headers: Vec<(i64, Value<'_>)>,
    payload: &[u8],
) -> Vec<u8> {
    let subject = Hash::of(payload).to_string();
    let claims = Value::from_labelled([
        (label::ISS, iss.into()),
        (label::SUB, subject.as_str().into()),
    ]);
    let common = [
        (label::ALG, Value::from(-8i64)),
        (label::CONTENT_TYPE, "text/plain".into()),
        (label::CWT_CLAIMS, claims),
    ];
    let protected = Value::from_labelled(common.into_iter().chain(headers));
    cose::sign_tagged(&protected, payload.into(), &derive_test_key(signer)).unwrap()
}

fn build_x5chain_header<'a>(certificates: &[&'a [u8]]) -> Vec<(i64, Value<'a>)> {
    vec![(label::X5CHAIN, Value::array(certificates.iter().copied()))]
}

fn build_kid_header() -> Vec<(i64, Value<'static>)> {
    vec![(label::KID, b"1"[..].into())]
}

fn start_with_policy(dir: &Path, policy: &str) -> Witness {
    fs::write(dir.join("policy.toml"), policy).unwrap();
    Witness::start(dir, &["--policy", "policy.toml"])
}

#[track_caller]
fn assert_rejected(log: &Witness, statement: &[u8], cause: &str) {
    let response = log.post(statement);
    let problem = Problem::from_concise(response.status().as_u16(), response.body());
    assert!(
        problem
            .as_ref()
            .is_some_and(|details| details.status == 400 && details.detail.contains(cause)),
        "{} {problem:?}",
        response.status()
    );
}

/// Registers `statement`, and runs `verify` on what the witness then serves for it.
fn register_and_verify(
    dir: &Path,
    log: &Witness,
    statement: &[u8],
    flags: &[&str],
) -> ProcessOutput {
    let response = log.post(statement);
    assert_eq!(
        response.status(),
        201,
        "{}",
        String::from_utf8_lossy(response.body())
    );
    let location = response.headers()["location"].to_str().unwrap();
    fs::write(
        dir.join("proof"),
        log.get(&format!("{location}/statement")).body(),
    )
    .unwrap();
    let key = log.key.to_string();
    run_witness(
        dir,
        [&["verify", "proof", "--witness-key", &key], flags].concat(),
    )
}

fn assert_log_replays(dir: &Path, log: Witness) {
    run_witness(
        dir,
        ["monitor", &log.url, "--witness-key", &log.key.to_string()],
    )
    .assert_exit_status(0);
    let database = crate::support::postgres::create_test_database_url(&log.data_directory);
    log.stop();
    let mut fsck = crate::support::build_witness_command(dir);
    ProcessOutput::capture(
        fsck.arg("fsck")
            .envs(database.map(|url| ("WITNESS_DATABASE", url))),
    )
    .assert_exit_status(0);
}

#[test]
fn an_enrolled_did_x509_requires_a_matching_valid_chain() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, ca, other) = (
        dir.path(),
        create_root_authority("root"),
        create_root_authority("other"),
    );
    let name = format_did_x509(
        &ca,
        "subject:CN:bakery%20ltd::san:dns:bakery.example::eku:1.3.6.1.5.5.7.3.3",
    );
    let log = start_with_policy(dir, &format!("[enrolled.\"{name}\"]"));
    let intermediate = CertifiedIssuer::signed_by(
        create_certificate_params("middle", true),
        KeyPair::generate().unwrap(),
        &ca,
    )
    .unwrap();
    let no_authority = CertifiedIssuer::signed_by(
        create_certificate_params("shop", false),
        KeyPair::generate().unwrap(),
        &ca,
    )
    .unwrap();
    let sign_with_chain =
        |chain: &[&[u8]]| sign_statement(&name, 1, build_x5chain_header(chain), b"rye");
    let edited = |edit: fn(&mut CertificateParams)| {
        sign_with_chain(&[&issue_leaf_certificate(&ca, edit), ca.der()])
    };
    let (valid_leaf, untrusted_leaf) = (
        issue_leaf_certificate(&ca, |_| {}),
        issue_leaf_certificate(&other, |_| {}),
    );

    for (statement, cause) in [
        (
            sign_statement(
                &format_did_x509(&ca, "eku:1.3.6.1.5.5.7.3.3"),
                1,
                build_x5chain_header(&[&valid_leaf, ca.der()]),
                b"",
            ),
            "must be enrolled",
        ),
        (
            sign_statement(
                &name,
                2,
                build_x5chain_header(&[&valid_leaf, ca.der()]),
                b"",
            ),
            "does not verify",
        ),
        (
            sign_statement(&name, 1, build_kid_header(), b""),
            "needs its certificates",
        ),
        (
            sign_with_chain(&[&untrusted_leaf, other.der()]),
            "no authority in the chain",
        ),
        (
            sign_with_chain(&[&untrusted_leaf, ca.der()]),
            "not a valid path",
        ),
        (
            sign_with_chain(&[&untrusted_leaf, ca.der(), other.der()]),
            "not a valid path",
        ),
        (
            sign_with_chain(&[
                &issue_leaf_certificate(&no_authority, |_| {}),
                no_authority.der(),
                ca.der(),
            ]),
            "may not sign",
        ),
        (
            edited(|certificate| certificate.not_after = date_time_ymd(2020, 1, 1)),
            "CN=bakery ltd expired at 2020-01-01",
        ),
        (
            edited(|certificate| certificate.not_before = date_time_ymd(2999, 1, 1)),
            "not valid before 2999",
        ),
        (
            edited(|certificate| certificate.extended_key_usages.clear()),
            "eku:",
        ),
        (
            edited(|params| {
                let address = rcgen::SanType::IpAddress([127, 0, 0, 1].into());
                params.subject_alt_names.push(address);
            }),
            "did:x509 does not allow",
        ),
        (
            edited(|certificate| certificate.subject_alt_names.clear()),
            "san:dns",
        ),
        (
            edited(|certificate| {
                certificate
                    .distinguished_name
                    .push(DnType::CommonName, "bakery")
            }),
            "subject:CN",
        ),
        (
            edited(|certificate| certificate.key_usages = vec![KeyUsagePurpose::KeyAgreement]),
            "may not sign statements",
        ),
    ] {
        assert_rejected(&log, &statement, cause);
    }
    let chained = sign_with_chain(&[
        &issue_leaf_certificate(&intermediate, |_| {}),
        intermediate.der(),
        ca.der(),
    ]);
    register_and_verify(dir, &log, &chained, &["--issuer-key", &name]).assert_exit_status(0);

    // With an x5t, the chain is in the unprotected header, and the log stores it as a separate
    // entry.
    let x5t = Value::Array(vec![
        (-16i64).into(),
        Hash::of(&valid_leaf).0.to_vec().into(),
    ]);
    let thumbprinted = sign_statement(&name, 1, vec![(label::X5T, x5t)], b"spelt");
    let with_chain = |first: &[u8]| {
        let message = Sign1::parse(&thumbprinted, DecodeMode::Lenient).unwrap();
        message.encode_tagged(&Value::from_labelled(build_x5chain_header(&[
            first,
            ca.der(),
        ])))
    };
    assert_rejected(&log, &thumbprinted, "needs its certificates");
    assert_rejected(
        &log,
        &with_chain(&issue_leaf_certificate(&ca, |certificate| {
            certificate.serial_number = Some(7.into())
        })),
        "x5t must be",
    );
    for _ in 0..2 {
        register_and_verify(dir, &log, &with_chain(&valid_leaf), &[])
            .assert_exit_status(0)
            .assert_output_contains(&name);
    }

    let search_results = log.get_text(&format!("/entries?issuer={}", name.replace('%', "%25")));
    let search_results: serde_json::Value = serde_json::from_str(&search_results).unwrap();
    assert_eq!(search_results["entries"].as_array().unwrap().len(), 2);
    assert_eq!(search_results["entries"][1]["issuer"], name);
    let id = Hash::of(&thumbprinted).to_string();
    assert!(
        log.get_text(&format!("/view/entries/{id}"))
            .contains("did:x509:0:sha256")
    );
    assert_log_replays(dir, log);
}

#[test]
fn a_named_issuer_is_admitted_by_its_enrolled_keys_up_to_the_size_limit() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, name) = (dir.path(), "https://bakery.example");
    let [one, two] = [1, 2].map(|number| derive_test_key(number).public_key().to_string());
    let log = Witness::start(dir, &[]);
    assert_rejected(
        &log,
        &sign_statement(name, 1, build_kid_header(), b""),
        "must be enrolled",
    );
    assert_eq!(
        log.post(&sign_statement(name, 1, build_kid_header(), &[0; 70_000]))
            .status(),
        413
    );
    log.stop();

    let enrolled = format!("[enrolled.\"{name}\"]\nkeys = [\"{one}\", \"{two}\"]");
    let log = start_with_policy(dir, &format!("max_statement_bytes = 1048576\n{enrolled}"));
    let large = sign_statement(name, 2, build_kid_header(), &vec![7; (1 << 20) - 200]);
    register_and_verify(dir, &log, &large, &["--issuer-key", &two]).assert_exit_status(0);
    register_and_verify(dir, &log, &large, &[])
        .assert_exit_status(2)
        .assert_output_contains("--issuer-key");
    assert_eq!(
        log.post(&sign_statement(
            name,
            1,
            build_kid_header(),
            &vec![7; 1 << 20]
        ))
        .status(),
        413
    );
    assert_rejected(
        &log,
        &sign_statement(name, 3, build_kid_header(), b""),
        "does not verify",
    );
    assert_rejected(
        &log,
        &sign_statement(name, 1, Vec::new(), b""),
        "needs a kid",
    );
    let small = sign_statement(name, 1, build_kid_header(), b"");
    let detached = Sign1 {
        payload: None,
        ..Sign1::parse(&small, DecodeMode::Lenient).unwrap()
    };
    assert_rejected(
        &log,
        &detached.encode_tagged(&Value::Map(Vec::new())),
        "hash envelope",
    );
    assert!(Statement::verify(&small).is_err());
    assert_log_replays(dir, log);
}

#[test]
fn an_invalid_enrolment_or_size_limit_prevents_startup() {
    let dir = tempfile::tempdir().unwrap();
    let dir = dir.path();
    for (policy, cause) in [
        (
            "[open]\n[enrolled.\"did:web:bakery.example\"]",
            "line 2: this issuer is not a did:key",
        ),
        (
            "[enrolled.\"did:x509:0:sha256:AAAA::eku:1.2\"]",
            "not a did:x509",
        ),
        ("max_statement_bytes = 2000000", "from 1024 to 1048576"),
    ] {
        fs::write(dir.join("policy.toml"), policy).unwrap();
        let serve = [
            "serve",
            "--listen",
            "127.0.0.1:0",
            "--policy",
            "policy.toml",
        ];
        run_witness(dir, serve)
            .assert_exit_status(2)
            .assert_output_contains(cause);
    }
}

#[test]
fn fetch_and_monitor_accept_an_enrolled_name() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, ca) = (dir.path(), create_root_authority("root"));
    let (certified, url) = (
        format_did_x509(&ca, "subject:CN:bakery%20ltd"),
        "https://mill.example/?a&b",
    );
    let two = derive_test_key(2).public_key().to_string();
    let log = start_with_policy(
        dir,
        &format!("[enrolled.\"{certified}\"]\n[enrolled.\"{url}\"]\nkeys = [\"{two}\"]"),
    );
    let statements = [
        sign_statement(
            &certified,
            1,
            build_x5chain_header(&[&issue_leaf_certificate(&ca, |_| {}), ca.der()]),
            b"rye",
        ),
        sign_statement(url, 2, build_kid_header(), b"rye"),
    ];
    for statement in &statements {
        assert_eq!(log.post(statement).status(), 201);
    }
    fs::write(dir.join("rye"), "rye").unwrap();
    let fetch = |arguments: &[&str]| {
        run_witness(
            dir,
            log.append_witness_flags(&[&["fetch", "--json"], arguments].concat()),
        )
    };
    let log_key = log.key.to_string();
    for (statement, (name, pin)) in statements
        .iter()
        .zip([(&*certified, &certified), (url, &two)])
    {
        let id = Hash::of(statement).to_string();
        for arguments in [&[id.as_str()][..], &["rye", "--issuer-key", name]] {
            let proof = fetch(arguments).assert_exit_status(0).parse_json()["fetched"][0].take();
            assert_eq!(
                (&proof["id"], &proof["issuer"]),
                (&id.as_str().into(), &name.into())
            );
            let file = proof["file"].as_str().unwrap();
            let flags = [
                "--witness-key",
                &log_key,
                "--issuer-key",
                pin,
                "--object",
                "rye",
            ];
            run_witness(dir, ["verify", file].into_iter().chain(flags)).assert_exit_status(0);
        }
        fetch(&[&id, "--issuer-key", "did:web:other.example"]).assert_exit_status(1);
        let monitor = [
            "monitor",
            &log.url,
            "--witness-key",
            &log_key,
            "--issuer",
            name,
            "--json",
        ];
        let alerts = run_witness(dir, monitor).assert_exit_status(0).parse_json()["alerts"].take();
        assert_eq!(
            (alerts.as_array().unwrap().len(), &alerts[0]["id"]),
            (1, &id.into())
        );
    }
    fetch(&["rye", "--issuer-key", "mistyped.pub"])
        .assert_exit_status(2)
        .assert_output_contains("no such file");
}

#[test]
fn a_did_key_needs_a_kid_or_a_certificate_of_its_own_key() {
    let dir = tempfile::tempdir().unwrap();
    let (ca, [one, two]) = (
        create_root_authority("root"),
        [1, 2].map(|number| derive_test_key(number).public_key().to_string()),
    );
    let enrolled = |key| format!("[enrolled.\"{key}\"]\ncontent_types = [\"text/plain\"]\n");
    let log = start_with_policy(dir.path(), &(enrolled(&one) + &enrolled(&two)));
    let of_key_one = issue_leaf_certificate(&ca, |_| {});
    assert_rejected(
        &log,
        &sign_statement(&one, 1, Vec::new(), b""),
        "needs a kid",
    );
    assert_rejected(
        &log,
        &sign_statement(&two, 2, build_x5chain_header(&[&of_key_one]), b""),
        "of the signing key",
    );
    assert_eq!(
        log.post(&sign_statement(
            &one,
            1,
            build_x5chain_header(&[&of_key_one]),
            b""
        ))
        .status(),
        201
    );
}
