use std::{fs, path::Path, process::Command};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use cedulon_core::{
    format::Hash,
    scitt::{ReceiptVerifier, TransparentStatement},
};

use crate::{
    support,
    support::{
        ProcessOutput, derive_test_key, repository_path,
        witness::{Witness, sign_test_envelope},
    },
};

#[test]
fn scitt_submit_saves_a_valid_receipt() {
    let dir = tempfile::tempdir().unwrap();
    let (witness, statement) = (
        Witness::start(dir.path(), &[]),
        sign_test_envelope(&derive_test_key(1), 0),
    );
    fs::write(dir.path().join("statement.cose"), statement.bytes()).unwrap();
    let args = [
        "submit",
        "statement.cose",
        "--url",
        &witness.url,
        "--wait-for-commit",
        "--transparent-statement",
        "receipt.cose",
    ];
    ProcessOutput::capture(
        Command::new(repository_path("target/interop/pyscitt/bin/scitt"))
            .args(args)
            .current_dir(dir.path()),
    )
    .assert_exit_status(0);
    ReceiptVerifier::new(witness.key)
        .verify_inclusion(
            &fs::read(dir.path().join("receipt.cose")).unwrap(),
            &statement.id(),
        )
        .unwrap();
}

#[test]
fn scitt_x509_statements_register_with_each_algorithm() {
    let dir = tempfile::tempdir().unwrap();
    let dir = dir.path();
    let run = |program: &Path, args: &str| {
        ProcessOutput::capture(Command::new(program).args(args.split(' ')).current_dir(dir))
            .assert_exit_status(0)
    };
    let (openssl, scitt) = (
        Path::new("openssl"),
        repository_path("target/interop/pyscitt/bin/scitt"),
    );
    // Each CA uses the signer's key type, so that certificate verification also covers each type.
    let mut issuers = Vec::new();
    for (algorithm, key, signing) in [
        ("ES256", "ec -pkeyopt ec_paramgen_curve:P-256", "-sha512"),
        ("ES384", "ec -pkeyopt ec_paramgen_curve:P-384", "-sha256"),
        ("ES512", "ec -pkeyopt ec_paramgen_curve:P-521", "-sha256"),
        ("PS256", "rsa:2048", "-sha512"),
        (
            "PS384",
            "rsa:2048",
            "-sha256 -sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:digest",
        ),
        ("PS512", "rsa:2048", "-sha384"),
    ] {
        let request_args = format!("req -x509 -newkey {key} -noenc -days 1 {signing}");
        run(
            openssl,
            &format!("{request_args} -subj /CN=root -keyout root.key -out root.pem"),
        );
        let leaf =
            "-subj /CN=bakery -addext basicConstraints=critical,CA:false -keyout key -out leaf.pem";
        run(
            openssl,
            &format!("{request_args} -CA root.pem -CAkey root.key {leaf}"),
        );
        run(openssl, "x509 -in root.pem -outform der -out root.der");
        let read = |name| fs::read(dir.join(name)).unwrap();
        fs::write(
            dir.join("chain"),
            [read("leaf.pem"), read("root.pem")].concat(),
        )
        .unwrap();
        let fingerprint = URL_SAFE_NO_PAD.encode(Hash::of(&read("root.der")).0);
        let did = format!("did:x509:0:sha256:{fingerprint}::subject:CN:bakery");
        let statement_args =
            "--statement root.pem --content-type text/plain --feed batch-41 --uses-cwt";
        run(
            &scitt,
            &format!(
                "sign {statement_args} --key key --x5c chain --issuer {did} --alg {algorithm} --out {algorithm}.cose"
            ),
        );
        issuers.push((algorithm, did));
    }
    let tables = issuers
        .iter()
        .map(|(_, did)| format!("[enrolled.\"{did}\"]\n"));
    fs::write(dir.join("policy"), tables.collect::<String>()).unwrap();
    let log = Witness::start(dir, &["--policy", "policy"]);
    let key = log.key.to_string();
    for (algorithm, did) in issuers {
        let mut statement = fs::read(dir.join(format!("{algorithm}.cose"))).unwrap();
        run(
            &scitt,
            &format!(
                "submit {algorithm}.cose --url {} --wait-for-commit --transparent-statement receipt.cose",
                log.url
            ),
        );
        let receipt = fs::read(dir.join("receipt.cose")).unwrap();
        fs::write(
            dir.join("proof"),
            TransparentStatement::parse(&statement)
                .unwrap()
                .with_receipt(&receipt),
        )
        .unwrap();
        support::run_witness(
            dir,
            [
                "verify",
                "proof",
                "--witness-key",
                &key,
                "--issuer-key",
                &did,
            ],
        )
        .assert_exit_status(0)
        .assert_output_contains(algorithm);
        *statement.last_mut().unwrap() ^= 1;
        assert_eq!(log.post(&statement).status(), 400);
    }
    support::run_witness(dir, ["monitor", &log.url, "--witness-key", &key]).assert_exit_status(0);
}
