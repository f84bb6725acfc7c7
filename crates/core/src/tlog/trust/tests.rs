use super::*;
use crate::{
    format::{Hash, SecretKey, Signer},
    tlog::{KeyRole, MlDsaCosigner},
};

fn create_secret_key(number: u8) -> SecretKey {
    SecretKey::from_seed([number; 32])
}

fn create_cosigner_key(number: u8) -> NoteKey {
    let name = format!("c{number}.example");
    NoteKey::new(
        &name,
        KeyRole::Cosigner,
        create_secret_key(number).public_key(),
    )
}

/// Returns five policy lines: the log, and the cosigners w1 to w4.
fn format_key_lines() -> String {
    let log = NoteKey::new(
        "log.example",
        KeyRole::Log,
        create_secret_key(0).public_key(),
    );
    let lines =
        (1..=4).map(|number| format!("witness w{number} {}\n", create_cosigner_key(number)));
    format!("log {log}\n{}", lines.collect::<String>())
}

fn create_signed_head(log: u8, cosigners: &[u8]) -> SignedHead {
    let head =
        SignedHead::sign("log.example", 3, Hash::default(), &create_secret_key(log)).unwrap();
    let line =
        |n: &u8| (head.cosign(create_cosigner_key(*n).name(), 50, &create_secret_key(*n))).unwrap();
    let lines: String = cosigners.iter().map(line).collect();
    format!("{head}{lines}").parse().unwrap()
}

#[test]
fn nested_groups_count_each_cosigner_once() {
    let rules = "  # two of three\r\ngroup x 2\tw1 w2 w3\r\n\ngroup both all x w4\nquorum both";
    let policy = TrustPolicy::parse(&(format_key_lines() + rules)).unwrap();
    for (cosigners, is_met) in [
        (&[1, 3, 4][..], true),
        (&[1, 2, 3], false),
        (&[1, 1, 4], false),
        (&[1, 4, 9], false),
    ] {
        assert_eq!(
            policy.check(&create_signed_head(0, cosigners), 0).is_ok(),
            is_met
        );
    }
    assert!(
        policy
            .check(&create_signed_head(0, &[1, 2, 4]), 50_000)
            .is_ok()
    );
    assert!(
        policy
            .check(&create_signed_head(0, &[1, 2, 4]), 50_001)
            .is_err()
    );
    let unlisted = QuorumError::UnlistedLog("log.example".into());
    assert_eq!(
        policy.check(&create_signed_head(9, &[1, 2, 4]), 0),
        Err(unlisted)
    );
}

#[test]
fn invalid_signature_of_a_listed_key_rejects_the_head() {
    let policy = TrustPolicy::parse(&(format_key_lines() + "quorum w1")).unwrap();
    let other_head =
        SignedHead::sign("log.example", 4, Hash::default(), &create_secret_key(0)).unwrap();
    let invalid_line = other_head
        .cosign("c2.example", 50, &create_secret_key(2))
        .unwrap();
    let head = format!("{}{invalid_line}", create_signed_head(0, &[1]))
        .parse()
        .unwrap();
    assert!(matches!(policy.check(&head, 0), Err(QuorumError::Note(_))));
}

fn create_ml_dsa_cosigner(number: u8) -> MlDsaCosigner {
    MlDsaCosigner::from_seed(create_cosigner_key(number).name(), [number; 32])
}

/// Parses [`format_key_lines`], the same cosigners' ML-DSA-44 keys as q1 to q3, and `rules`.
fn create_hybrid_policy(rules: &str) -> TrustPolicy {
    let lines = (1..=3).map(|number| {
        format!(
            "witness q{number} {}\n",
            create_ml_dsa_cosigner(number).key()
        )
    });
    TrustPolicy::parse(&format!(
        "{}{}{rules}",
        format_key_lines(),
        lines.collect::<String>()
    ))
    .unwrap()
}

fn add_ml_dsa_cosignatures(head: SignedHead, signed: &[(u8, u64)]) -> SignedHead {
    let line =
        |&(number, time): &(u8, u64)| create_ml_dsa_cosigner(number).cosign(&head, time).unwrap();
    let lines: String = signed.iter().map(line).collect();
    format!("{head}{lines}").parse().unwrap()
}

#[test]
fn a_cosigner_with_two_keys_counts_once() {
    let one_cosigner = add_ml_dsa_cosignatures(create_signed_head(0, &[1]), &[(1, 50)]);
    let two_cosigners = add_ml_dsa_cosignatures(create_signed_head(0, &[1]), &[(2, 50)]);
    for rules in [
        "group g 2 w1 q1 w2 q2\nquorum g",
        "group x any w1 w2\ngroup y any q1 q2\ngroup g all x y\nquorum g",
    ] {
        let policy = create_hybrid_policy(rules);
        assert!(policy.check(&one_cosigner, 0).is_err() && policy.check(&two_cosigners, 0).is_ok());
    }
    let hybrid = create_hybrid_policy("group g all w1 q1\nquorum g");
    assert!(
        hybrid.check(&one_cosigner, 0).is_ok()
            && hybrid.check(&create_signed_head(0, &[1]), 0).is_err()
    );
}

#[test]
fn only_timed_ml_dsa_cosignatures_make_an_ml_dsa_quorum() {
    let policy = create_hybrid_policy("group g 2 w1 q1 w2 q2 w3 q3\nquorum g");
    let quorum_times = |signed: &[(u8, u64)]| {
        let cosigned = policy.check_ml_dsa(&add_ml_dsa_cosignatures(
            create_signed_head(9, &[1, 2, 3]),
            signed,
        ));
        cosigned.map(|cosignatures| {
            Vec::from_iter(cosignatures.iter().map(|cosignature| cosignature.time_ms))
        })
    };
    assert_eq!(
        quorum_times(&[(1, 9), (2, 7), (3, 8)]),
        Ok(vec![7000, 8000])
    );
    assert!(matches!(
        quorum_times(&[(1, 9), (2, 0)]),
        Err(QuorumError::NoMlDsaQuorum { .. })
    ));
    let signed = add_ml_dsa_cosignatures(create_signed_head(0, &[]), &[(1, 9)]);
    assert!(
        create_hybrid_policy("quorum none")
            .check_ml_dsa(&signed)
            .is_err()
    );
    let other_size = signed
        .to_string()
        .replace("\n3\n", "\n4\n")
        .parse()
        .unwrap();
    assert!(matches!(
        policy.check_ml_dsa(&other_size),
        Err(QuorumError::Note(_))
    ));
}

#[test]
fn sigsum_cosigner_is_identified_only_by_its_key() {
    let hex = |number| const_hex::encode(create_secret_key(number).public_key().as_bytes());
    let text = format!(
        "log {} https://log.example\nwitness w {}\nquorum w",
        hex(0),
        hex(1)
    );
    let policy = TrustPolicy::parse(&text).unwrap();
    assert!(policy.logs()[0].name().starts_with("sigsum.org/v1/tree/"));
    assert!(
        policy
            .check_quorum(&create_signed_head(0, &[2, 1]), 0)
            .is_ok()
    );
    assert!(
        policy
            .check_quorum(&create_signed_head(0, &[2]), 0)
            .is_err()
    );
}

#[test]
fn parse_errors_report_the_cause_with_its_line() {
    let alias = NoteKey::new(
        "alias.example",
        KeyRole::Cosigner,
        create_secret_key(1).public_key(),
    );
    for (last_lines, line, cause) in [
        ("", 5, "ends without"),
        ("quorum w1\nquorum w2", 7, "one quorum line"),
        ("quorum w5", 6, "no previous line defines w5"),
        ("group g 0 w1", 6, "from 1"),
        ("group g 2 w1", 6, "from 1"),
        ("group g all", 6, "needs members"),
        ("group g 2 w1 w1", 6, "already a member"),
        ("group g any none", 6, "defines none"),
        ("group g any g", 6, "defines g"),
        ("group none any w1", 6, "is reserved or already defined"),
        ("group w2 any w1", 6, "is reserved or already defined"),
        (&format!("witness w5 {alias}"), 6, "listed twice"),
        (&format!("log {}", create_cosigner_key(5)), 6, "not a log's"),
        (
            &format!("witness w5 x{}", create_cosigner_key(5)),
            6,
            "does not match",
        ),
        ("witness w5 a+00000000+BgAA", 6, "invalid for its type"),
        ("witness w5 a+00000000+BQAA", 6, "type is none of"),
        ("# old Mac\rquorum w1", 6, "CR alone"),
        ("Quorum w1", 6, "a line is"),
    ] {
        let error = TrustPolicy::parse(&(format_key_lines() + last_lines)).unwrap_err();
        assert!(
            error.line == line && error.to_string().contains(cause),
            "{error}"
        );
    }
}
