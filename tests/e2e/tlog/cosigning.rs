//! Witnesses that cosign each other's tree heads.

use std::{
    fs,
    net::TcpListener,
    path::{Path, PathBuf},
};

use cedulon_core::{
    format::{Hash, Signer},
    tlog::{KeyRole, NoteKey, SignedHead, TrustPolicy},
};

use super::dishonest::{self, MockLogServer};
use crate::support::{
    derive_test_key,
    http::{self, MockResponse},
    run_witness,
    tlog::{copy_witness_data, poll_until_some},
    witness::{Service, Witness, sign_test_envelope},
};

/// A stopped log with 4 entries in `dir`, and a running cosigner for that log.
pub(super) struct CosignerFixture {
    pub cosigner: Witness,
    pub trust: String,
    dir: PathBuf,
}

impl CosignerFixture {
    pub(super) fn new(dir: &Path) -> Self {
        let log = Witness::start(dir, &[]);
        log.register_envelopes(0..3);
        let (other, log_line) = (
            dir.join("other"),
            format!("log {}\n", log.read_vkey("witness")),
        );
        log.stop();
        fs::create_dir(&other).unwrap();
        fs::write(other.join("logs"), format!("{log_line}quorum none\n")).unwrap();
        let cosigner = Witness::start(&other, &["--cosign-logs", "logs"]);
        let trust = format!(
            "{log_line}witness other {} {}\nquorum other\n",
            cosigner.read_vkey("cosigner"),
            cosigner.url
        );
        fs::write(dir.join("trust"), &trust).unwrap();
        let dir = dir.into();
        Self {
            cosigner,
            trust,
            dir,
        }
    }

    /// Starts the log whose data directory is in `dir`, configured with the cosigner.
    pub(super) fn start_log(&self, dir: &Path) -> Witness {
        Witness::start(
            dir,
            &["--cosigners", self.dir.join("trust").to_str().unwrap()],
        )
    }
}

#[track_caller]
fn assert_signs_nothing(witness: &Witness, cause: &str) {
    poll_until_some(|| witness.get_text("/healthz").contains(cause).then_some(()));
    assert_eq!(
        witness
            .post(sign_test_envelope(&derive_test_key(1), 999).bytes())
            .status(),
        503
    );
    let history = format!(
        "/issuers/{}/history?nonce=00",
        derive_test_key(1).public_key()
    );
    for path in [
        "/checkpoint",
        "/policy",
        "/consistency?from=1&to=2",
        &history,
    ] {
        assert_eq!(witness.get(path).status(), 503, "{path}");
    }
    for path in ["/", "/view/entries"] {
        let page = witness.get(path);
        assert_eq!(page.status(), 503);
        assert!(String::from_utf8_lossy(page.body()).contains(cause));
    }
}

#[test]
fn a_restored_log_that_is_stale_or_forked_signs_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, backup) = (dir.path(), dir.path().join("backup"));
    let fixture = CosignerFixture::new(dir);
    copy_witness_data(dir, &backup);
    let copies = [3, 10].map(|entries| (dir.join(format!("copy-{entries}")), entries));
    copies
        .iter()
        .for_each(|(copy, _)| copy_witness_data(dir, copy));
    let (log, duplicate) = (fixture.start_log(dir), fixture.start_log(&backup));
    log.wait_for_tree_head(4);
    duplicate.wait_for_tree_head(4);
    log.register_envelopes(3..6);
    let head = log.wait_for_tree_head(7);
    assert_eq!(
        TrustPolicy::parse(&fixture.trust)
            .unwrap()
            .check(&head, 0)
            .unwrap()[0]
            .name,
        "other"
    );
    assert!(log.get_text("/metrics").contains("witness_cosigned_size 7"));
    assert!(log.get_text("/").contains("other</dt><dd>Cosigned size 7"));

    // The duplicate was current at startup, so it halts only when it receives a later head signed
    // by its own key.
    duplicate.register_envelopes(100..101);
    assert_signs_nothing(
        &duplicate,
        "has cosigned 7 entries, and this log has only 5",
    );
    assert!(duplicate.get_text("/metrics").contains("witness_halted 1"));
    poll_until_some(|| {
        duplicate
            .data_directory
            .join("standing")
            .exists()
            .then_some(())
    });
    duplicate.stop();
    // The duplicate has persisted that head, so it fails to start even without the cosigner.
    run_witness(&backup, ["serve", "--listen", "127.0.0.1:0"])
        .assert_exit_status(2)
        .assert_output_contains("it shows 7 entries");
    for (copy, entries) in copies {
        Witness::start(&copy, &[]).register_envelopes(100..100 + entries);
        assert_signs_nothing(&fixture.start_log(&copy), "root at 7 entries differs");
    }
    let path = format!("/{}/checkpoint", Hash::of(head.origin().as_bytes()));
    assert_eq!(
        fixture
            .cosigner
            .get_text(&path)
            .parse::<SignedHead>()
            .unwrap()
            .root(),
        head.root()
    );
}

#[test]
fn a_changed_policy_is_logged_only_once_the_cosigners_have_confirmed_the_log() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, backup) = (dir.path(), dir.path().join("backup"));
    let _fixture = CosignerFixture::new(dir);
    copy_witness_data(dir, &backup);
    let (trust, policy) = (dir.join("trust"), dir.join("policy.toml"));
    fs::write(&policy, "[open]\nadmit = false\n").unwrap();
    let flags = [
        "--cosigners",
        trust.to_str().unwrap(),
        "--policy",
        policy.to_str().unwrap(),
    ];

    let log = Witness::start(dir, &flags);
    log.wait_for_tree_head(5);
    assert_eq!(
        log.post(sign_test_envelope(&derive_test_key(1), 50).bytes())
            .status(),
        400
    );
    log.stop();

    // With the policy, the copy would have signed a second tree of 5 entries.
    let restored = Witness::start(&backup, &flags);
    assert_signs_nothing(&restored, "has cosigned 5 entries, and this log has only 4");
}

#[test]
fn a_start_waits_for_the_quorum_but_registration_never_does() {
    let dir = tempfile::tempdir().unwrap();
    let fixture = CosignerFixture::new(dir.path());
    fixture.cosigner.service.send_signal("STOP");
    let log = fixture.start_log(dir.path());
    assert_signs_nothing(&log, "until a quorum");
    fixture.cosigner.service.send_signal("CONT");
    log.wait_for_tree_head(4);
    drop(fixture.cosigner);
    log.register_envelopes(3..5);
    let unsigned = log.wait_for_tree_head(6);
    assert!(
        TrustPolicy::parse(&fixture.trust)
            .unwrap()
            .check(&unsigned, 0)
            .is_err()
    );
    assert!(log.get_text("/metrics").contains("witness_cosigned_size 4"));
}

#[test]
fn a_cosigner_cannot_halt_the_log_without_a_proof() {
    let (dir, dishonest_cosigner) = (tempfile::tempdir().unwrap(), MockLogServer::start());
    let note_key = NoteKey::new(
        "liar.example",
        KeyRole::Cosigner,
        derive_test_key(8).public_key(),
    );
    let trust = format!(
        "witness liar {note_key} {}\nquorum liar",
        dishonest_cosigner.url
    );
    fs::write(dir.path().join("trust"), trust).unwrap();
    let head = Witness::start(dir.path(), &[]).wait_for_tree_head(1);
    let line = head
        .cosign(note_key.name(), 1, &derive_test_key(8))
        .unwrap();
    dishonest_cosigner.set_response("add-checkpoint", 200, line.as_bytes());
    let log = Witness::start(dir.path(), &["--cosigners", "trust"]);
    log.wait_for_tree_head(1);
    dishonest_cosigner.set_response("add-checkpoint", 409, b"1000\n");
    log.register_envelopes(0..1);
    poll_until_some(|| {
        log.service
            .log()
            .contains("provides no proof")
            .then_some(())
    });
    log.register_envelopes(1..2);
}

#[test]
fn an_empty_409_for_a_head_of_the_same_size_is_a_fork() {
    let dir = tempfile::tempdir().unwrap();
    Witness::start(dir.path(), &[]).register_envelopes(0..2);
    // Responds as the transparency-dev witness does when it has another tree of 3 entries.
    let host = http::serve(|request| {
        let includes_size = request.method == "POST" && !request.body.starts_with(b"old 3\n");
        Some(MockResponse::new(
            409,
            if includes_size { "3\n" } else { "" },
        ))
    });
    let note_key = NoteKey::new(
        "other.example",
        KeyRole::Cosigner,
        derive_test_key(8).public_key(),
    );
    let trust = format!("witness other {note_key} http://{host}\nquorum none");
    fs::write(dir.path().join("trust"), trust).unwrap();
    let log = Witness::start(dir.path(), &["--cosigners", "trust"]);
    assert_signs_nothing(&log, "root at 3 entries differs");
}

#[test]
fn two_witnesses_that_cosign_each_other_can_start() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("trust"), "quorum none").unwrap();
    let (mut trust, mut instances) = (String::new(), Vec::new());
    for name in ["a", "b"] {
        let directory = dir.path().join(name);
        fs::create_dir(&directory).unwrap();
        let first = Witness::start(&directory, &["--cosign-logs", "../trust"]);
        trust += &format!(
            "log {}\nwitness {name} {} {}\n",
            first.read_vkey("witness"),
            first.read_vkey("cosigner"),
            first.url
        );
        instances.push((directory, first));
    }
    trust += "group both all a b\nquorum both\n";
    fs::write(dir.path().join("trust"), &trust).unwrap();
    let restart = |(directory, first): (PathBuf, Witness)| {
        let (address, key, data) = (
            first.url.replace("http://", ""),
            first.key,
            first.data_directory.clone(),
        );
        first.stop();
        poll_until_some(|| TcpListener::bind(&address).ok().map(drop));
        let flags = ["--cosigners", "../trust", "--cosign-logs", "../trust"];
        let service = Service::start(
            crate::support::build_witness_command(&directory)
                .args(["serve", "--listen", &address])
                .args(flags),
        );
        let url = service.url.clone();
        Witness {
            service,
            url,
            key,
            data_directory: data,
        }
    };
    for witness in Vec::from_iter(instances.into_iter().map(restart)) {
        let cosigned = TrustPolicy::parse(&trust)
            .unwrap()
            .check(&witness.wait_for_tree_head(1), 0);
        assert_eq!(cosigned.unwrap().len(), 2);
    }
}

#[test]
fn a_cosigner_durably_accepts_exactly_one_of_concurrent_forks() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, origin) = (dir.path(), dishonest::ORIGIN);
    let note_key = NoteKey::new(origin, KeyRole::Log, dishonest::derive_public_key());
    fs::write(dir.join("logs"), format!("log {note_key}\nquorum none")).unwrap();
    let flags = ["--cosign-logs", "logs"];
    let post_head = |cosigner: &Witness, old_size: u64, size: u64, root: u8| {
        let head = SignedHead::sign(
            origin,
            size,
            Hash([root; 32]),
            &dishonest::create_secret_key(),
        )
        .unwrap();
        cosigner.request(
            "POST",
            "/add-checkpoint",
            &[],
            format!("old {old_size}\n\n{head}").as_bytes(),
        )
    };
    let cosigner = Witness::start(dir, &flags);
    assert_eq!(
        post_head(&cosigner, 0, 0, 0).status(),
        422,
        "the empty tree has one root"
    );
    let winners: Vec<_> = std::thread::scope(|scope| {
        let (post_head, cosigner) = (&post_head, &cosigner);
        let race = |root| {
            scope.spawn(move || (post_head(cosigner, 0, 5, root).status() == 200).then_some(root))
        };
        Vec::from_iter((0..8).map(race))
            .into_iter()
            .filter_map(|handle| handle.join().unwrap())
            .collect()
    });
    let [winner] = winners[..] else {
        panic!("{winners:?}")
    };

    drop(cosigner);
    let cosigner = Witness::start(dir, &flags);
    let conflict = post_head(&cosigner, 0, 5, winner + 1);
    assert_eq!(
        (conflict.status().as_u16(), &conflict.body()[..]),
        (409, &b"5\n"[..])
    );
    assert_eq!(post_head(&cosigner, 5, 5, winner + 1).status(), 422);
    assert_eq!(post_head(&cosigner, 5, 5, winner).status(), 200);

    let stored = cosigner
        .data_directory
        .join(format!("cosigner/{}.head", Hash::of(origin.as_bytes())));
    drop(cosigner);
    // A data directory restored from before that head still does not cosign a conflicting head.
    let head = fs::read_to_string(&stored).unwrap();
    fs::remove_file(&stored).unwrap();
    assert_eq!(
        post_head(&Witness::start(dir, &flags), 0, 5, winner + 1).status(),
        409
    );

    fs::write(&stored, head.replace("\n5\n", "\n4\n")).unwrap();
    let serve = ["serve", "--listen", "127.0.0.1:0", "--cosign-logs", "logs"];
    run_witness(dir, serve)
        .assert_exit_status(2)
        .assert_output_contains("could cosign a fork");
}
