//! End-to-end tests of `anchor`, `fetch`, `history`, `verify` and `inspect`.

mod books;
mod several;
mod stored_heads;

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use cedulon_core::{
    format::{Hash, SecretKey, Signer},
    objects::{Checkpoint, Outcome, Signed, SpendReceipt},
    scitt::{EpochClaim, Fork, Kind, ReceiptAnchor, Salts, Statement},
};
use tempfile::TempDir;

use crate::support::{
    ProcessOutput, assert_no_file_contains, derive_test_key, run_witness,
    witness::{Witness, sign_anchor_chain, sign_checkpoint_chain},
    write_key,
};

struct AnchorFixture {
    witness: Witness,
    dir: TempDir,
    issuer: SecretKey,
}

impl AnchorFixture {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self {
            witness: Witness::start(dir.path(), &[]),
            issuer: write_key(dir.path(), "issuer", 1),
            dir,
        }
    }

    fn run(&self, args: &[&str]) -> ProcessOutput {
        run_witness(self.dir.path(), self.witness.append_witness_flags(args))
    }

    fn anchor(&self, bytes: &[u8], flags: &[&str]) -> ProcessOutput {
        fs::write(self.dir.path().join("input"), bytes).unwrap();
        self.run(&[&["anchor", "input", "--key", "issuer"], flags].concat())
    }

    fn read_statement(&self, name: &str) -> Statement {
        Statement::verify(&fs::read(self.dir.path().join(name)).unwrap()).unwrap()
    }
}

fn run_verify(dir: &Path, file: &str, flags: &[&str]) -> ProcessOutput {
    run_witness(
        dir,
        [
            &["verify", file, "--witness-key", "witness-data/witness.pub"],
            flags,
        ]
        .concat(),
    )
}

fn concat_reversed(chain: &[Signed<Checkpoint>]) -> Vec<u8> {
    chain
        .iter()
        .rev()
        .flat_map(Signed::bytes)
        .copied()
        .collect()
}

fn sign_receipt(signer: &dyn Signer) -> Signed<SpendReceipt> {
    let claims = SpendReceipt {
        payer: "the-payer".into(),
        payee: "the-payee".into(),
        amount: "918273645".into(),
        currency: "USD".into(),
        policy_hash: Hash::of(b"policy").to_string(),
        manifest_hash: None,
        no_manifest: true,
        payment_ref: Some("the-ref".into()),
        timestamp_ms: 1_700_000_000_000,
        nonce: "0123456789abcdef".into(),
        prev_receipt_hash: None,
        outcome: Outcome::Settled,
    };
    Signed::sign(claims, signer).unwrap()
}

#[test]
fn an_arbitrary_file_round_trips_from_anchor_to_verify() {
    let fixture = AnchorFixture::new();
    let (dir, hash) = (fixture.dir.path(), Hash::of(b"an invoice"));
    fixture
        .run(&["fetch", &hash.to_string()])
        .assert_exit_status(1)
        .assert_output_contains("not in the log");
    fixture
        .anchor(b"an invoice", &[])
        .assert_exit_status(0)
        .assert_output_contains("1 anchored");
    fixture
        .run(&["fetch", &hash.to_string().to_uppercase(), "--out", "again"])
        .assert_exit_status(0);
    fixture
        .run(&[
            "fetch",
            "input",
            "--issuer-key",
            &derive_test_key(2).public_key().to_string(),
        ])
        .assert_exit_status(1);

    let proof = format!("again/{hash}.scitt");
    let report = run_verify(
        dir,
        &proof,
        &["--object", "input", "--issuer-key", "issuer.pub", "--json"],
    )
    .assert_exit_status(0)
    .parse_json();
    assert_eq!(
        (&report["inclusion"]["index"], &report["unique"]),
        (&1.into(), &false.into())
    );
    run_verify(dir, &proof, &["--object", "issuer.pub"])
        .assert_exit_status(1)
        .assert_output_contains("not about this file");
    run_verify(dir, &proof, &["--issuer-key", "witness-data/witness.pub"])
        .assert_exit_status(1)
        .assert_output_contains("not the pinned issuer key");
    run_witness(dir, ["verify", &proof, "--witness-key", "issuer.pub"])
        .assert_exit_status(1)
        .assert_output_contains("NOT PROVEN");
    run_verify(dir, "input", &[])
        .assert_exit_status(1)
        .assert_output_contains("not a Transparent Statement");
    run_verify(dir, "absent", &[])
        .assert_exit_status(2)
        .assert_output_contains("absent: No such file");
    run_witness(dir, ["inspect", &proof])
        .assert_exit_status(0)
        .assert_output_contains("hash envelope")
        .assert_output_contains("index: 1");
}

#[test]
fn only_the_signers_own_checkpoint_anchor_is_reported_as_unique() {
    let fixture = AnchorFixture::new();
    let (dir, chain) = (
        fixture.dir.path(),
        sign_checkpoint_chain(&fixture.issuer, 1, &[1, 2, 3]),
    );
    // Another key registers a claim about the issuer's checkpoint first.
    let third_party_claim = EpochClaim::from_checkpoint(&chain[0])
        .unwrap()
        .sign(&derive_test_key(2))
        .unwrap();
    fs::write(
        dir.join("squatter.scitt"),
        fixture
            .witness
            .client()
            .register(&third_party_claim)
            .unwrap()
            .transparent_statement,
    )
    .unwrap();
    fixture
        .anchor(
            &concat_reversed(&sign_checkpoint_chain(&derive_test_key(2), 1, &[5])),
            &[],
        )
        .assert_exit_status(1)
        .assert_output_contains("another key signed them: 1");
    fixture
        .anchor(&concat_reversed(&chain), &[])
        .assert_exit_status(0)
        .assert_output_contains("3 anchored");

    fixture
        .run(&["fetch", "input", "--out", "again"])
        .assert_exit_status(0);
    run_verify(
        dir,
        &format!("again/{}.scitt", chain[0].hash()),
        &["--object", "input"],
    )
    .assert_exit_status(0)
    .assert_output_contains("It is unique")
    .assert_output_contains("covers nothing else in that file");
    assert!(
        !run_verify(dir, "squatter.scitt", &["--object", "input"])
            .assert_exit_status(0)
            .stdout
            .contains("unique")
    );
    assert_eq!(
        fixture
            .run(&["history", "issuer.pub", "--json"])
            .assert_exit_status(0)
            .parse_json()["epochs"][2]["epoch"],
        3
    );

    let false_claim = EpochClaim {
        end_ms: 1_700_007_200_001,
        ..EpochClaim::from_checkpoint(&chain[0]).unwrap()
    }
    .sign(&derive_test_key(3))
    .unwrap();
    fs::write(
        dir.join("lie.scitt"),
        fixture
            .witness
            .client()
            .register(&false_claim)
            .unwrap()
            .transparent_statement,
    )
    .unwrap();
    run_verify(dir, "lie.scitt", &["--object", "input"])
        .assert_exit_status(1)
        .assert_output_contains("its claims are not the object's");
}

#[test]
fn anchor_rejects_checkpoints_that_would_fork_its_own_key() {
    let fixture = AnchorFixture::new();
    let chain = |first, totals: &[u64]| {
        concat_reversed(&sign_checkpoint_chain(&fixture.issuer, first, totals))
    };
    fixture
        .anchor(&[chain(1, &[1, 2]), chain(1, &[1, 9])].concat(), &[])
        .assert_exit_status(1)
        .assert_output_contains("Equivocation");
    fixture
        .anchor(&chain(1, &[1, 2]), &[])
        .assert_exit_status(0);
    fixture
        .anchor(&chain(1, &[1, 9, 3]), &[])
        .assert_exit_status(1)
        .assert_output_contains("Nothing was sent");
    fixture
        .anchor(&chain(5, &[1]), &[])
        .assert_exit_status(1)
        .assert_output_contains("Prefix deletion");
    fixture
        .anchor(
            sign_checkpoint_chain(&fixture.issuer, 1, &[1, 2, 3, 4])[3].bytes(),
            &[],
        )
        .assert_exit_status(1)
        .assert_output_contains("register epoch 3 first");
    assert_eq!(
        fixture
            .run(&["history", "issuer.pub", "--json"])
            .assert_exit_status(0)
            .parse_json()["treeSize"],
        4
    );
}

#[test]
fn evidence_verifies_with_the_service_stopped() {
    let fixture = AnchorFixture::new();
    let accused = fixture.issuer.public_key().to_string();
    fixture
        .anchor(
            &concat_reversed(&sign_checkpoint_chain(&fixture.issuer, 1, &[1, 2])),
            &[],
        )
        .assert_exit_status(0);
    let conflicts = [
        (
            sign_anchor_chain(&fixture.issuer, 1, &[1, 9]).remove(1),
            "Equivocation",
        ),
        (
            sign_anchor_chain(&fixture.issuer, 3, &[1]).remove(0),
            "Prefix deletion",
        ),
    ];
    let proofs = conflicts.map(|(statement, title)| {
        let response = fixture.witness.post(statement.bytes());
        assert_eq!(response.status(), 409);
        let id = response.headers()["location"]
            .to_str()
            .unwrap()
            .trim_start_matches("/entries/");
        fixture
            .run(&["history", &accused])
            .assert_exit_status(1)
            .assert_output_contains(id);
        fixture.run(&["fetch", id]).assert_exit_status(0);
        (format!("{id}.scitt"), title)
    });
    let bare = Fork::from_evidence(&fixture.read_statement(&proofs[0].0)).unwrap();
    fixture.witness.stop();

    let dir = fixture.dir.path();
    for (file, title) in proofs {
        run_verify(dir, &file, &["--issuer-key", "issuer.pub"])
            .assert_exit_status(0)
            .assert_output_contains(title)
            .assert_output_contains(&accused);
        run_verify(dir, &file, &["--issuer-key", "witness-data/witness.pub"]).assert_exit_status(1);
    }
    fs::write(dir.join("bare.fork"), bare.bytes()).unwrap();
    run_witness(dir, ["verify", "bare.fork"])
        .assert_exit_status(0)
        .assert_output_contains(&accused);
}

#[test]
fn reanchoring_a_committed_receipt_preserves_the_previous_proof_and_salts() {
    let fixture = AnchorFixture::new();
    let (dir, receipt) = (fixture.dir.path(), sign_receipt(&derive_test_key(2)));
    let hash = receipt.hash();
    let files = ["scitt", "salts.json"].map(|extension| dir.join(format!("{hash}.{extension}")));
    fixture
        .anchor(receipt.bytes(), &["--commit"])
        .assert_exit_status(0);
    let first = files.each_ref().map(|file| fs::read(file).unwrap());
    assert_eq!(
        fs::metadata(&files[1]).unwrap().permissions().mode() & 0o777,
        0o600
    );

    fixture
        .anchor(const_hex::encode(receipt.bytes()).as_bytes(), &[])
        .assert_exit_status(0)
        .assert_output_contains(".2.scitt");
    assert_eq!(
        fixture
            .anchor(receipt.bytes(), &["--commit", "--json"])
            .assert_exit_status(0)
            .parse_json()["anchored"][0]["index"],
        1
    );
    assert_eq!(files.each_ref().map(|file| fs::read(file).unwrap()), first);
    assert_eq!(
        fixture.read_statement(&format!("{hash}.2.scitt")).payload(),
        [0xa0]
    );

    let salts: Salts = serde_json::from_slice(&first[1]).unwrap();
    let Kind::ReceiptAnchor(anchor) = fixture
        .read_statement(&format!("{hash}.scitt"))
        .kind()
        .clone()
    else {
        panic!()
    };
    assert!(
        salts
            .openings
            .iter()
            .all(|opening| anchor.commitments.are_opened_by(opening))
    );
    // The witness's data directory contains none of the committed claims.
    assert_no_file_contains(
        &fixture.witness.data_directory,
        &["the-payer", "the-payee", "918273645", "the-ref"],
    );
}

#[test]
fn a_default_anchor_publishes_only_the_receipt_hash() {
    let fixture = AnchorFixture::new();
    let receipt = sign_receipt(&fixture.issuer);
    let list_published_claims = |flags: &[&str]| {
        let report = fixture.anchor(receipt.bytes(), &[flags, &["--json"]].concat());
        let file = report.assert_exit_status(0).parse_json()["anchored"][0]["file"].clone();
        let claims = fixture.read_statement(file.as_str().unwrap()).claims();
        Vec::from_iter(claims.as_object().unwrap().keys().cloned()).join(" ")
    };
    assert_eq!(list_published_claims(&[]), "hash");
    assert_eq!(
        list_published_claims(&["--commit"]),
        "amountCommitment hash payeeCommitment payerCommitment"
    );
    assert_eq!(
        list_published_claims(&["--with-claims"]),
        "hash manifestHash policyHash timestampMs"
    );
    assert_eq!(
        ReceiptAnchor::from_receipt(&receipt),
        ReceiptAnchor::from_hash(receipt.hash())
    );
}

#[test]
fn inspect_formats_amounts_in_major_units() {
    let dir = tempfile::tempdir().unwrap();
    let books = [
        sign_receipt(&derive_test_key(1)).bytes(),
        sign_checkpoint_chain(&derive_test_key(1), 1, &[7500])[0].bytes(),
    ]
    .concat();
    fs::write(dir.path().join("books"), books).unwrap();
    run_witness(dir.path(), ["inspect", "books"])
        .assert_output_contains("amount: 9182736.45 USD")
        .assert_output_contains("totals:\n      75.00 USD");
}

#[test]
fn anchor_rejects_truncated_books() {
    let fixture = AnchorFixture::new();
    let receipt = sign_receipt(&fixture.issuer);
    fixture
        .anchor(&[receipt.bytes(), &receipt.bytes()[..100]].concat(), &[])
        .assert_exit_status(2)
        .assert_output_contains(&format!("input, byte {}", receipt.bytes().len()));
}

#[test]
fn anchor_exits_2_if_the_witness_is_unreachable() {
    let fixture = AnchorFixture::new();
    let receipt = sign_receipt(&fixture.issuer);
    fs::write(fixture.dir.path().join("input"), receipt.bytes()).unwrap();
    let args = fixture
        .witness
        .append_witness_flags(&["anchor", "input", "--key", "issuer"]);
    fixture.witness.stop();
    run_witness(fixture.dir.path(), args)
        .assert_exit_status(2)
        .assert_output_contains("cannot reach the witness");
}

#[test]
fn a_private_key_is_never_printed() {
    let dir = tempfile::tempdir().unwrap();
    let issuer = write_key(dir.path(), "issuer", 1);
    let pem = issuer.to_pem();
    let body = pem.lines().nth(1).unwrap();
    for run in [
        run_witness(dir.path(), ["inspect", "issuer"])
            .assert_exit_status(0)
            .assert_output_contains(&issuer.public_key().to_string()),
        run_witness(
            dir.path(),
            ["verify", "issuer.pub", "--witness-key", "issuer"],
        )
        .assert_exit_status(2)
        .assert_output_contains("this is a private key"),
        run_witness(dir.path(), ["verify", "issuer.pub", "--witness-key", body])
            .assert_exit_status(2),
        run_witness(dir.path(), ["serve", "--policy", "issuer"]).assert_exit_status(2),
    ] {
        assert!(!run.stdout.contains(body) && !run.stderr.contains(body));
    }
}

#[test]
fn a_manifest_in_books_is_skipped() {
    let fixture = AnchorFixture::new();
    let terms = serde_json::json!({"description": "a", "amount": "1", "currency": "USD", "acceptanceCriteriaHash": "00", "cancelCondition": "none", "expiresAtMs": 1});
    let manifest = Signed::<cedulon_core::objects::Manifest>::sign(
        serde_json::from_value(terms).unwrap(),
        &derive_test_key(2),
    )
    .unwrap();
    fs::write(fixture.dir.path().join("manifest"), manifest.bytes()).unwrap();
    fixture
        .anchor(sign_receipt(&derive_test_key(2)).bytes(), &["manifest"])
        .assert_exit_status(0)
        .assert_output_contains("skipped: 1")
        .assert_output_contains("1 anchored");
    fixture.run(&["fetch", "manifest"]).assert_exit_status(1);
    fixture
        .anchor(manifest.bytes(), &[])
        .assert_exit_status(0)
        .assert_output_contains("hash envelope");
}

#[test]
fn anchor_rejects_an_empty_file_or_a_commitment_without_a_receipt() {
    let fixture = AnchorFixture::new();
    fixture
        .anchor(b"", &[])
        .assert_exit_status(2)
        .assert_output_contains("input: the file is empty");
    fixture
        .anchor(b"17", &["--commit"])
        .assert_exit_status(2)
        .assert_output_contains("no Spend Receipt");
    fixture.run(&["fetch", "input"]).assert_exit_status(1);
}

#[test]
fn proofs_stored_in_an_input_directory_are_not_treated_as_inputs() {
    let fixture = AnchorFixture::new();
    let input_directory = fixture.dir.path().join("invoices");
    fs::create_dir(&input_directory).unwrap();
    fs::write(input_directory.join("17"), "an invoice").unwrap();
    for _ in 0..2 {
        fixture
            .run(&["anchor", "invoices", "--key", "issuer", "--out", "invoices"])
            .assert_exit_status(0)
            .assert_output_contains("1 anchored");
    }
}

#[test]
fn fetch_accepts_a_mix_of_paths_and_hashes() {
    let fixture = AnchorFixture::new();
    let input_directory = fixture.dir.path().join("invoices");
    fs::create_dir(&input_directory).unwrap();
    fs::write(input_directory.join("17"), "an invoice").unwrap();
    fixture
        .run(&["anchor", "invoices", "--key", "issuer", "--out", "invoices"])
        .assert_exit_status(0);
    let unknown = Hash::of(b"another").to_string();
    let report = fixture
        .run(&["fetch", "invoices", &unknown, "--json"])
        .assert_exit_status(1)
        .parse_json();
    assert_eq!(report["fetched"][0]["source"], "invoices/17");
    assert_eq!(
        report["missing"],
        serde_json::json!([{"source": unknown, "subject": unknown}])
    );
}
