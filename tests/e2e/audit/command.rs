//! `witness audit` and `witness extract sign`: flags, directories and exit statuses.

use std::{fs, os::unix::fs::MetadataExt, path::PathBuf, process::Command};

use cedulon_core::format::Signer;
use tempfile::TempDir;

use crate::support::{ProcessOutput, books::*, derive_test_key, run_witness};

/// A temporary directory with one case's files, and the arguments that audit them.
pub(super) struct CaseDirectory {
    dir: TempDir,
    pub arguments: String,
}

impl CaseDirectory {
    pub(super) fn from_case(case: &AuditCase) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let arguments = case.write_files(dir.path());
        Self { dir, arguments }
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub(super) fn write_file(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
        self
    }

    pub(super) fn run(&self, arguments: &str) -> ProcessOutput {
        run_witness(self.dir.path(), arguments.split_whitespace())
    }

    pub(super) fn audit(&self, extra_arguments: &str) -> ProcessOutput {
        self.run(&format!("{} {extra_arguments}", self.arguments))
    }

    /// Runs the audit with `from` replaced by `to` in the default arguments.
    pub(super) fn audit_replacing(&self, from: &str, to: &str) -> ProcessOutput {
        self.run(&self.arguments.replace(from, to))
    }
}

#[test]
fn the_exit_status_follows_the_verdict() {
    let mut case = AuditCase::honest();
    let fixture = CaseDirectory::from_case(&case);
    fixture
        .audit("")
        .assert_exit_status(0)
        .assert_output_contains("PASSED\n");
    case.rows_mut().pop();
    CaseDirectory::from_case(&case)
        .audit("--allow-conditional")
        .assert_exit_status(1)
        .assert_output_contains("FAILED");
}

#[test]
fn an_extract_with_no_rail_key_does_not_exit_0() {
    let fixture = CaseDirectory::from_case(&AuditCase::honest());
    for (flag, status) in [("", 3), ("--allow-conditional", 0)] {
        let run = fixture.audit_replacing("--rail-key rail.pub", flag);
        run.assert_exit_status(status)
            .assert_output_contains("PASSED, WITH CONDITIONS");
    }
}

#[test]
fn books_that_stop_halfway_through_the_period_do_not_exit_0() {
    let mut case = AuditCase::honest();
    (case.terms.to_ms, case.extracts[0].scope) = (
        Some(START + 6 * HOUR),
        build_extract_scope(START, START + 6 * HOUR),
    );
    CaseDirectory::from_case(&case)
        .audit("")
        .assert_exit_status(3)
        .assert_output_contains("period-not-covered");
}

#[test]
fn a_clock_skew_of_days_is_rejected() {
    let fixture = CaseDirectory::from_case(&AuditCase::honest());
    fixture
        .audit("--clock-skew 3d")
        .assert_exit_status(2)
        .assert_output_contains("--booking-lag");
    fixture
        .write_file("rows.json", "[]")
        .write_file("rail.key", rail_secret_key().to_pem());
    let sign = "extract sign rows.json --key rail.key --account a --rail b --from 0 --to 9 --out x";
    fixture
        .run(&format!("{sign} --clock-skew 3d"))
        .assert_exit_status(2)
        .assert_output_contains("--booking-lag");
    fixture
        .run(&format!("{sign} --clock-skew 5m"))
        .assert_exit_status(0);
}

#[test]
fn output_files_with_payment_data_have_owner_only_permissions() {
    let mut case = AuditCase::honest();
    case.extra_objects.push(
        AuditCase::with_receipts(|spends| spends[5].amount = "1".into()).checkpoints[2]
            .bytes()
            .to_vec(),
    );
    let fixture = CaseDirectory::from_case(&case);
    fixture
        .write_file("rows.json", "[]")
        .write_file("rail.key", rail_secret_key().to_pem());
    fixture.write_file("receipt.cbor", case.receipts[0].bytes());
    fixture
        .audit("--html page.html --save new/proofs")
        .assert_exit_status(1);
    for arguments in [
        "extract sign rows.json --key rail.key --account a --rail b --from 0 --to 9 --out signed.json",
        "sign countersignature receipt.cbor --issuer-key issuer.pub --key rail.key --out counter.cbor",
    ] {
        fixture.run(arguments).assert_exit_status(0);
    }
    let fork = fs::read_dir(fixture.path("new/proofs"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    let others =
        ["page.html", "signed.json", "counter.cbor", "new/proofs"].map(|name| fixture.path(name));
    for path in others.iter().chain([&fork]) {
        assert_eq!(path.metadata().unwrap().mode() & 0o077, 0, "{path:?}");
    }
}

#[test]
fn a_huge_file_is_rejected_under_a_memory_limit() {
    let fixture = CaseDirectory::from_case(&AuditCase::honest());
    let write_huge_file = |name: &str, start: &str| {
        let file = fs::File::options()
            .write(true)
            .open(fixture.write_file(name, start).path(name));
        file.unwrap()
            .set_len(if name.ends_with("csv") {
                1000 << 20
            } else {
                1500 << 20
            })
            .unwrap();
    };
    let issuer = issuer_secret_key().public_key().to_string();
    write_huge_file("zeros", "");
    write_huge_file("row.csv", "ref,amount,currency,timestampMs\n");
    write_huge_file(&format!("saved/history-{}-1.cbor", &issuer[8..]), "");
    for (from, to, status, cause) in [
        ("books.cbor", "zeros", 2, "not Cedulon books"),
        ("extract.json", "zeros", 2, "missing-extract-body"),
        ("issuer.pub", "zeros", 2, "limit"),
        ("acct", "acct --after zeros", 2, "not Cedulon books"),
        ("acct", "acct --settlements zeros", 2, "limit"),
        (
            "acct",
            "acct --settlements row.csv",
            2,
            "line 2: the row is over the limit",
        ),
        (
            "acct",
            "acct --history saved --witness-key rail.pub --quorum zeros",
            2,
            "limit",
        ),
        (
            "acct",
            "acct --history saved --witness-key rail.pub",
            1,
            "witness-invalid",
        ),
    ] {
        let script = format!(
            "ulimit -d 1000000; exec \"$0\" {}",
            fixture.arguments.replace(from, to)
        );
        let mut shell = Command::new("sh");
        shell.args(["-c", &script, env!("CARGO_BIN_EXE_witness")]);
        ProcessOutput::capture(shell.current_dir(fixture.path("")))
            .assert_exit_status(status)
            .assert_output_contains(cause);
    }
}

#[test]
fn unreadable_input_exits_2() {
    let fixture = CaseDirectory::from_case(&AuditCase::honest());
    fixture
        .write_file("notes.txt", "hello")
        .write_file("empty", "")
        .write_file("twice.json", "{\"body\": {\"a\": 1,\n\"a\": 2}}");
    for (from, to, cause) in [
        ("books.cbor", "absent", "absent: No such file"),
        (
            "books.cbor",
            "books.cbor notes.txt",
            "notes.txt: not Cedulon books",
        ),
        ("books.cbor", "empty", "nothing to audit"),
        (
            "extract.json",
            "notes.txt",
            "notes.txt: missing-extract-body",
        ),
        (
            "extract.json",
            "twice.json",
            "twice.json: line 2: json-duplicate-key",
        ),
        ("rail.pub", "absent.pub", "--rail-key: no such file"),
        ("--issuer-key issuer.pub", "", "--issuer-key"),
        ("--from 1", "--from 9", "must end after it starts"),
        ("acct", "acct --after books.cbor", "one checkpoint"),
        (
            "acct",
            "acct --html books.cbor",
            "a file that the audit reads",
        ),
        ("acct", "acct --payee-key seller", "PAYEE=KEY"),
        ("acct", "acct --witness http://127.0.0.1:1", "--witness-key"),
        ("acct", "acct --witness-key rail.pub", "--witness"),
    ] {
        assert_eq!(
            fixture
                .audit_replacing(from, to)
                .assert_exit_status(2)
                .assert_output_contains(cause)
                .stdout,
            ""
        );
    }
}

#[test]
fn an_undecodable_key_is_reported_without_its_content() {
    let (fixture, secret) = (
        CaseDirectory::from_case(&AuditCase::honest()),
        rail_secret_key().to_pem(),
    );
    fixture
        .write_file("secret", &secret)
        .write_file("binary", [0x30, 0xff]);
    for pin in ["secret", "binary", "did:key:z6Mk"] {
        let run = fixture
            .audit_replacing("rail.pub", pin)
            .assert_exit_status(1)
            .assert_output_contains("trust-key-unreadable");
        assert!(!run.stdout.contains(secret.lines().nth(1).unwrap()));
    }
}

#[test]
fn a_directory_is_read_recursively_except_hidden_and_flag_named_files() {
    let case = AuditCase::honest();
    let fixture = CaseDirectory::from_case(&case);
    fs::remove_file(fixture.path("books.cbor")).unwrap();
    for (number, object) in case.encode_objects().iter().enumerate() {
        fixture.write_file(&format!("2023/{}/{number}.cose", number % 2), object);
    }
    fixture.write_file(".DS_Store", "\0");
    for _ in 0..2 {
        fixture
            .audit_replacing("books.cbor", ". 2023/0/0.cose --html page.html")
            .assert_exit_status(0);
    }
    fixture
        .audit_replacing("books.cbor", ".")
        .assert_exit_status(2)
        .assert_output_contains("page.html: not Cedulon books");
}

#[test]
fn command_line_flags_are_passed_to_the_audit() {
    let (complete, mut case) = (AuditCase::honest(), AuditCase::honest());
    case.retain_hours(2..3);
    case.extra_objects = case
        .receipts
        .iter()
        .map(|receipt| {
            countersign_receipt(receipt, b"", &derive_test_key(3))
                .bytes()
                .to_vec()
        })
        .collect();
    case.rows_mut()
        .extend(build_settlement_row(&build_spend_receipt(
            9,
            START + 2 * HOUR,
        )));
    let fixture = CaseDirectory::from_case(&case);
    fixture.write_file(
        "before.json",
        complete.to_presented_json()["checkpoints"][1].to_string(),
    );
    let base64 = derive_test_key(3)
        .public_key()
        .to_pem()
        .lines()
        .nth(1)
        .unwrap()
        .to_owned();
    let flags = format!("--after before.json --clock-skew 1s --payee-key seller={base64} --json");
    let report = fixture.audit(&flags).assert_exit_status(3).parse_json();
    assert_eq!(report["warnings"].as_array().unwrap().len(), 1);
    assert_eq!(report["warnings"][0]["code"], "boundary-deferred");
}

#[test]
fn a_rail_signs_an_export_that_then_audits_unconditionally() {
    let mut case = AuditCase::honest();
    let fixture = CaseDirectory::from_case(&case);
    let mut rows = serde_json::json!(case.rows_mut());
    rows[0]["memo"] = "kept".into();
    fixture
        .write_file("rows.json", rows.to_string())
        .write_file("rail.key", rail_secret_key().to_pem());
    let sign = |to: u64, out: &str| {
        let scope = format!("--account acct --rail bank --from {START} --to {to}");
        fixture.run(&format!(
            "extract sign rows.json --key rail.key {scope} --out {out}"
        ))
    };
    sign(START + 3 * HOUR, "signed.json").assert_exit_status(0);
    assert!(
        fs::read_to_string(fixture.path("signed.json"))
            .unwrap()
            .contains("\"memo\":\"kept\"")
    );
    fixture
        .audit_replacing("extract.json", "signed.json")
        .assert_exit_status(0);

    sign(START + 3 * HOUR, "signed.json")
        .assert_exit_status(2)
        .assert_output_contains("signed.json");
    sign(START + HOUR, "short.json")
        .assert_exit_status(2)
        .assert_output_contains("\"tx-2\" has the time");
    sign(9_000_000_000_000, "early.json")
        .assert_exit_status(2)
        .assert_output_contains("not all known yet");

    rows[0]["memo"] = serde_json::json!({"ids": [1_234_567_890_123_456_789_u64]});
    fixture.write_file("rows.json", rows.to_string());
    sign(START + 3 * HOUR, "rounded.json")
        .assert_exit_status(2)
        .assert_output_contains("line 1: it has a number past 2^53");

    // The extract has the requested window, even if the window contains no row.
    fixture.write_file("rows.json", "[]");
    sign(START + 3 * HOUR, "none.json").assert_exit_status(0);
    fixture
        .audit_replacing("extract.json", "none.json")
        .assert_exit_status(1)
        .assert_output_contains("6 receipt-without-settlement");
}
