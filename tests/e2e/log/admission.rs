//! Admission: which statements the policy, the rate limits and the queue accept.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
    mpsc,
};

use cedulon_core::{
    format::{Hash, PublicKey, SecretKey, Signer, cbor::Value, cose, cose::Sign1},
    scitt::{Policy, Statement, content_type},
};
use cedulon_log::{Log, Options, RegistrationError};
use p256::ecdsa::{Signature, SigningKey, signature::Signer as _};

use super::{create_options, open_test_log, register_batch, sign_envelopes};
use crate::support::{
    derive_test_key, repository_path,
    witness::{sign_anchor_chain, sign_checkpoint_chain, sign_test_envelope},
};

type Members = Vec<(i64, Value<'static>)>;

const DIGEST: Hash = Hash([7; 32]);

/// Builds a hash envelope's header for `issuer`, after `change` has edited its members and claims.
fn build_header(
    issuer: PublicKey,
    change: impl FnOnce(&mut Members, &mut Members),
) -> Value<'static> {
    let mut claims = vec![
        (1, issuer.to_string().into()),
        (2, DIGEST.to_string().into()),
    ];
    let mut header = vec![(1, (-8i64).into()), (258, (-16i64).into())];
    change(&mut header, &mut claims);
    if header.iter().all(|(label, _)| *label != 4) {
        header.push((4, vec![0].into()));
    }
    Value::from_labelled(
        header
            .into_iter()
            .chain([(15, Value::from_labelled(claims))]),
    )
}

fn sign_edited_envelope(change: impl FnOnce(&mut Members, &mut Members)) -> Vec<u8> {
    cose::sign_tagged(
        &build_header(derive_test_key(1).public_key(), change),
        DIGEST.0.to_vec(),
        &derive_test_key(1),
    )
    .unwrap()
}

/// Registers `statement`, and returns the problem title, or "Created" on success.
fn register_for_title(log: &Log, statement: &[u8]) -> String {
    log.register(statement).map_or_else(
        |rejection| rejection.to_problem().title,
        |_| "Created".into(),
    )
}

fn create_options_with_policy(dir: &std::path::Path, text: &str) -> Options {
    Options {
        policy: Some(Policy::from_toml(text).unwrap()),
        ..create_options(dir)
    }
}

#[test]
fn the_default_policy_rejects_free_text_in_every_field() {
    let dir = tempfile::tempdir().unwrap();
    let (log, signer, subject) = (
        open_test_log(dir.path()),
        derive_test_key(1),
        DIGEST.to_string(),
    );
    let signed = |kind, payload: Value<'_>| {
        Statement::sign(kind, &subject, payload.encode(), &signer)
            .map(|statement| statement.bytes().to_vec())
    };
    let checkpoint = sign_checkpoint_chain(&signer, 1, &[5]).remove(0);
    let full_checkpoint = Statement::sign(
        content_type::WHOLE_CHECKPOINT,
        &checkpoint.hash().to_string(),
        checkpoint.bytes().to_vec(),
        &signer,
    );
    let mut forged = sign_edited_envelope(|_, _| {});
    *forged.last_mut().unwrap() ^= 1;
    for (statement, expected) in [
        (sign_edited_envelope(|_, _| {}), "Created"),
        (
            sign_edited_envelope(|header, claims| {
                header.extend([(4, vec![0; 64].into()), (259, "text/csv".into())]);
                claims.push((6, 1u64.into()));
            }),
            "Created",
        ),
        (
            sign_edited_envelope(|header, _| header.push((4, vec![0; 65].into()))),
            "Rejected",
        ),
        (
            sign_edited_envelope(|header, _| header.push((259, "text/plain; payee=bob".into()))),
            "Rejected",
        ),
        (
            sign_edited_envelope(|header, _| header.push((260, "https://example.com/bob".into()))),
            "Rejected",
        ),
        (
            sign_edited_envelope(|header, _| header.push((99, "bob".into()))),
            "Rejected",
        ),
        (
            sign_edited_envelope(|_, claims| claims[1].1 = "bob".into()),
            "Rejected",
        ),
        (
            sign_edited_envelope(|_, claims| claims.push((3, "bob".into()))),
            "Rejected",
        ),
        (
            sign_edited_envelope(|_, claims| claims.push((6, "bob".into()))),
            "Rejected",
        ),
        (signed("text/plain", "bob".into()).unwrap(), "Rejected"),
        (
            signed(content_type::POLICY, Value::Null).unwrap(),
            "Rejected",
        ),
        (
            signed(content_type::EVIDENCE, Value::Null).unwrap(),
            "Rejected",
        ),
        (full_checkpoint.unwrap().bytes().to_vec(), "Rejected"),
        (checkpoint.bytes().to_vec(), "Malformed request"),
        (
            sign_edited_envelope(|header, _| header.push((3, "text/plain".into()))),
            "Malformed request",
        ),
        (
            sign_edited_envelope(|header, _| header[1].1 = (-43i64).into()),
            "Malformed request",
        ),
        (
            sign_edited_envelope(|header, _| header.push((2, Value::array(["other"])))),
            "Malformed request",
        ),
        (
            sign_edited_envelope(|_, claims| claims[0].1 = "https://example.com".into()),
            "Rejected",
        ),
        (
            sign_edited_envelope(|header, _| header[0].1 = (-7i64).into()),
            "Bad Signature Algorithm",
        ),
        (forged, "Bad Signature"),
        (vec![0; 65_537], "Payload Too Large"),
    ] {
        assert_eq!(
            register_for_title(&log, &statement),
            expected,
            "{}",
            const_hex::encode(&statement)
        );
    }
    assert_eq!(log.size(), 3);
    for claim in [
        (-70001, "bob".into()),
        (-70005, "bob".into()),
        (-71001, vec![0; 33].into()),
    ] {
        assert!(signed(content_type::RECEIPT_ANCHOR, Value::from_labelled([claim])).is_err());
    }
}

#[test]
fn the_unprotected_header_is_never_logged() {
    let dir = tempfile::tempdir().unwrap();
    let (log, statement) = (open_test_log(dir.path()), sign_envelopes(0..1).remove(0));
    let message = Sign1::parse(
        statement.bytes(),
        cedulon_core::format::cbor::DecodeMode::Lenient,
    )
    .unwrap();
    let with_unprotected_header =
        message.encode_tagged(&Value::from_labelled([(99, "bob".into())]));
    assert_eq!(
        log.register(&with_unprotected_header).unwrap().id,
        statement.id()
    );
    assert_eq!(
        log.read_entry(1).unwrap().unwrap().statement,
        statement.bytes()
    );
}

#[test]
fn a_policy_change_applies_from_its_log_entry_onward() {
    let dir = tempfile::tempdir().unwrap();
    let (unenrolled_statements, enrolled_key) = (sign_envelopes(0..2), derive_test_key(2));
    register_batch(&open_test_log(dir.path()), &unenrolled_statements[..1]);
    let text = format!(
        "[open]\nadmit = false\n[enrolled.\"{}\"]\ncontent_types = [\"{}\"]",
        enrolled_key.public_key(),
        content_type::WHOLE_CHECKPOINT
    );
    for open_options in [
        create_options_with_policy(dir.path(), &text),
        create_options_with_policy(dir.path(), &text),
        create_options(dir.path()),
    ] {
        let log = Log::open(dir.path(), open_options).unwrap();
        assert_eq!(
            log.size(),
            3,
            "a policy change logs one entry, and omitting the policy does not revert it"
        );
        assert_eq!(
            [
                register_for_title(&log, unenrolled_statements[0].bytes()),
                register_for_title(&log, unenrolled_statements[1].bytes())
            ],
            ["Created", "Rejected"]
        );
    }

    let log = open_test_log(dir.path());
    let sign_full_checkpoint = |total| {
        let checkpoint = sign_checkpoint_chain(&enrolled_key, 1, &[total]).remove(0);
        Statement::sign(
            content_type::WHOLE_CHECKPOINT,
            &checkpoint.hash().to_string(),
            checkpoint.bytes().to_vec(),
            &enrolled_key,
        )
        .unwrap()
    };
    register_batch(
        &log,
        &[
            sign_anchor_chain(&enrolled_key, 1, &[5]).remove(0),
            sign_full_checkpoint(5),
        ],
    );
    assert_eq!(
        register_for_title(&log, sign_full_checkpoint(6).bytes()),
        "Equivocation"
    );
    assert_eq!(
        register_for_title(
            &log,
            Statement::sign("text/plain", "x", vec![], &enrolled_key)
                .unwrap()
                .bytes()
        ),
        "Rejected"
    );
    drop(log);
    let reverting = Options {
        revert_policy: true,
        ..create_options_with_policy(dir.path(), "[open]")
    };
    assert_eq!(
        register_for_title(
            &Log::open(dir.path(), reverting).unwrap(),
            unenrolled_statements[1].bytes()
        ),
        "Created"
    );
}

#[test]
fn rate_limits_count_only_new_statements_of_the_same_class() {
    let (dir, now) = (
        tempfile::tempdir().unwrap(),
        Arc::new(AtomicU64::new(1_000_000)),
    );
    let clock = Arc::clone(&now);
    let text = format!(
        "[open]\nrate = 2\n[enrolled.\"{}\"]\nrate = 1",
        derive_test_key(9).public_key()
    );
    let log = Log::open(
        dir.path(),
        Options {
            clock: Arc::new(move || clock.load(Relaxed)),
            ..create_options_with_policy(dir.path(), &text)
        },
    )
    .unwrap();

    let ecdsa = SigningKey::from_slice(&[3; 32]).unwrap();
    let issuer = PublicKey::P256(
        ecdsa
            .verifying_key()
            .to_sec1_point(true)
            .as_bytes()
            .try_into()
            .unwrap(),
    );
    let protected = build_header(issuer, |header, _| header[0].1 = (-7i64).into()).encode();
    let signature: Signature = ecdsa.sign(&cose::encode_sig_structure(&protected, &DIGEST.0));
    let [original, malleated] = [
        signature,
        Signature::from_scalars(signature.r(), -signature.s()).unwrap(),
    ]
    .map(|signature| {
        let (unprotected, signature) = (Value::Map(vec![]), &signature.to_bytes());
        Sign1 {
            tagged: true,
            protected: &protected,
            unprotected: Value::Null,
            payload: Some(&DIGEST.0),
            signature,
        }
        .encode_tagged(&unprotected)
    });
    let is_admitted = |statement: &[u8]| match log.register(statement) {
        Err(RegistrationError::RateLimited) => false,
        outcome => outcome.map(|_| true).unwrap(),
    };
    assert!(
        is_admitted(&original)
            && is_admitted(&original)
            && is_admitted(&malleated)
            && is_admitted(sign_test_envelope(&derive_test_key(1), 0).bytes())
    );
    assert!(!is_admitted(
        sign_test_envelope(&derive_test_key(1), 1).bytes()
    ));
    // A key with no previous registration may exceed the shared rate by 0.5 s of quota.
    assert!(
        is_admitted(sign_test_envelope(&derive_test_key(2), 0).bytes())
            && !is_admitted(sign_test_envelope(&derive_test_key(3), 0).bytes())
    );
    assert!(
        is_admitted(sign_test_envelope(&derive_test_key(9), 0).bytes())
            && !is_admitted(sign_test_envelope(&derive_test_key(9), 1).bytes())
    );
    now.fetch_add(500, Relaxed);
    assert!(
        is_admitted(sign_test_envelope(&derive_test_key(3), 0).bytes())
            && !is_admitted(sign_test_envelope(&derive_test_key(4), 0).bytes())
    );
}

#[test]
fn a_sustained_flood_does_not_block_another_key_or_a_next_checkpoint() {
    let (dir, now) = (
        tempfile::tempdir().unwrap(),
        Arc::new(AtomicU64::new(1_800_000_000_000)),
    );
    let clock = Arc::clone(&now);
    let policy = std::fs::read_to_string(repository_path("deploy/policy.toml")).unwrap();
    let options = Options {
        clock: Arc::new(move || clock.load(Relaxed)),
        ..create_options_with_policy(dir.path(), &policy)
    };
    let log = Log::open(dir.path(), options).unwrap();
    let chain = sign_anchor_chain(&derive_test_key(3), 1, &[0; 31]);
    register_batch(&log, &chain[..1]);
    let mut rejected_count = 0;
    for step in 0..30u64 {
        // The flood comes from one key at first, and then from a new key each time.
        let is_one_key = step < 15;
        let flood = Vec::from_iter((40 * step..40 * step + 40).map(|number| match is_one_key {
            true => sign_test_envelope(&derive_test_key(1), number),
            false => {
                sign_test_envelope(&SecretKey::from_seed(Hash::of(&number.to_le_bytes()).0), 0)
            }
        }));
        let results = log.register_all(&Vec::from_iter(flood.iter().map(Statement::bytes)));
        rejected_count += results.iter().filter(|result| result.is_err()).count();
        if is_one_key {
            register_batch(&log, &[sign_test_envelope(&derive_test_key(2), step)]);
        }
        register_batch(&log, &chain[step as usize + 1..][..1]);
        now.fetch_add(100, Relaxed);
    }
    assert!(
        rejected_count > 700,
        "only {rejected_count} flood statements were rejected"
    );
}

#[test]
fn a_full_queue_rejects_immediately() {
    let dir = tempfile::tempdir().unwrap();
    let log = Log::open(
        dir.path(),
        Options {
            queue_capacity: 2,
            ..create_options(dir.path())
        },
    )
    .unwrap();
    let statements = sign_envelopes(0..4);
    let ((stalled, is_stalled), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    log.submit(&[statements[0].bytes()], move |_| {
        stalled.send(()).unwrap();
        let _ = released.recv();
    });
    is_stalled.recv().unwrap();
    log.submit(&[statements[1].bytes(), statements[2].bytes()], drop);
    let problem = log
        .register(statements[3].bytes())
        .unwrap_err()
        .to_problem();
    assert_eq!((problem.status, problem.retry_after), (429, Some(1)));
    drop((release, log));
    assert_eq!(
        open_test_log(dir.path()).size(),
        4,
        "closing the log commits the queued statements"
    );
}

#[test]
fn no_mutated_statement_verifies_or_panics() {
    let mut rng = fastrand::Rng::with_seed(5);
    for original in [
        sign_anchor_chain(&derive_test_key(1), 1, &[1]).remove(0),
        sign_test_envelope(&derive_test_key(1), 0),
    ] {
        for _ in 0..1500 {
            let mut bytes = original.bytes().to_vec();
            let offset = rng.usize(..bytes.len());
            match rng.u8(..3) {
                0 => bytes[offset] = rng.u8(..),
                1 => bytes.insert(offset, rng.u8(..)),
                _ => bytes.truncate(offset),
            }
            assert!(
                Statement::verify(&bytes)
                    .ok()
                    .is_none_or(|statement| statement == original)
            );
        }
    }
}

#[test]
fn unenrolled_keys_cannot_fill_the_reserved_half_of_the_queue() {
    let dir = tempfile::tempdir().unwrap();
    let policy = create_options_with_policy(
        dir.path(),
        &format!("[enrolled.\"{}\"]", derive_test_key(9).public_key()),
    );
    let log = Log::open(
        dir.path(),
        Options {
            queue_capacity: 4,
            ..policy
        },
    )
    .unwrap();
    let statements = [
        sign_envelopes(0..5),
        vec![sign_test_envelope(&derive_test_key(9), 0)],
    ]
    .concat();
    let outcomes = log.register_all(&statements.iter().map(Statement::bytes).collect::<Vec<_>>());
    assert_eq!(
        outcomes.iter().map(Result::is_ok).collect::<Vec<_>>(),
        [true, true, false, false, false, true]
    );
}

#[test]
fn evidence_and_enrolled_revocations_are_exempt_from_rate_limits() {
    let dir = tempfile::tempdir().unwrap();
    let policy = create_options_with_policy(
        dir.path(),
        &format!(
            "[enrolled.\"{}\"]\nrate = 1",
            derive_test_key(9).public_key()
        ),
    );
    let log = Log::open(
        dir.path(),
        Options {
            clock: Arc::new(|| 1_800_000_000_000),
            ..policy
        },
    )
    .unwrap();
    assert_eq!(
        register_for_title(
            &log,
            sign_anchor_chain(&derive_test_key(9), 1, &[1])[0].bytes()
        ),
        "Created"
    );
    assert_eq!(
        register_for_title(&log, sign_test_envelope(&derive_test_key(9), 0).bytes()),
        "Too Many Requests"
    );
    assert_eq!(
        register_for_title(
            &log,
            sign_anchor_chain(&derive_test_key(9), 1, &[2])[0].bytes()
        ),
        "Equivocation"
    );
    assert_eq!(
        register_for_title(
            &log,
            Statement::sign_revocation(&derive_test_key(9))
                .unwrap()
                .bytes()
        ),
        "Created"
    );
}
