//! The formats that every release stored: logs, backups, cosigners, gates, proofs and saved audits.

use std::{fs, net::TcpListener, path::Path, process::Command};

use serde_json::{Value, json};

use super::{Release, WITNESS_KEY, WITNESS_URL, run_command};
use crate::support::{
    ProcessOutput, build_witness_command,
    chain::MockChain,
    derive_test_key,
    gate::{ServedGate, build_order_json, edit_file, wait_until},
    postgres::Cluster,
    read_json, run_witness,
    witness::{Service, Witness, sign_anchor_chain, sign_test_envelope},
};

fn fetch_tree_size(log: &Witness) -> u64 {
    let head = String::from_utf8(log.get("/checkpoint").into_body()).unwrap();
    head.lines().nth(1).unwrap().parse().unwrap()
}

/// Reads everything in the released log, and appends to it both directly and from the released
/// gate.
fn assert_log_continues(release: &Release, dir: &Path, log: &Witness) {
    let run_with_witness = |command_line: &str| {
        run_command(
            dir,
            &format!("{command_line} --witness {} {WITNESS_KEY}", log.url),
        )
    };
    assert_eq!(fetch_tree_size(log), release.entry_count);
    run_with_witness("history issuer.pub")
        .assert_exit_status(0)
        .assert_output_contains("epochs 1 to 3");
    let old = run_with_witness("history old.pub --json")
        .assert_exit_status(0)
        .parse_json();
    let new = run_with_witness("history new.pub --json")
        .assert_exit_status(0)
        .parse_json();
    assert!(old["revokedMs"].is_u64());
    assert_eq!(
        (&old["successor"], &new["predecessor"]),
        (&new["issuer"], &old["issuer"])
    );
    run_with_witness("anchor invoice.txt --key old.key")
        .assert_exit_status(0)
        .assert_output_contains("1 anchored");
    run_with_witness("anchor demo.txt --key old.key")
        .assert_exit_status(1)
        .assert_output_contains("revoked");
    run_with_witness("fetch invoice.txt receipt-1.json receipt-2.json --out fetched")
        .assert_output_contains("3 fetched");

    // The saved salts reproduce the anchor that the log already contains.
    let flags = release.commit_flags;
    run_with_witness(&format!(
        "anchor receipt-2.json {flags} --key gate-data/issuer.key --out committed"
    ))
    .assert_exit_status(0);
    assert_eq!(fs::read_dir(dir.join("committed")).unwrap().count(), 2);
    assert_eq!(fetch_tree_size(log), release.entry_count);

    for statement in sign_anchor_chain(&derive_test_key(1), 1, &[1, 2])
        .iter()
        .chain([&sign_test_envelope(&derive_test_key(1), 0)])
    {
        assert_eq!(log.post(statement.bytes()).status(), 201);
    }
    assert_eq!(
        log.post(sign_anchor_chain(&derive_test_key(1), 1, &[1, 9])[1].bytes())
            .status(),
        409
    );

    let period = read_json(&dir.join("gate-period.json"));
    let args = period["auditArgs"].as_array().unwrap().iter();
    let args = args.map(|arg| arg.as_str().unwrap().replace(WITNESS_URL, &log.url));
    run_witness(dir, ["audit".into()].into_iter().chain(args))
        .assert_exit_status(0)
        .assert_output_contains("ruled-out");

    edit_file(&dir.join("gate-data/gate.toml"), &[(WITNESS_URL, &log.url)]);
    let gate = ServedGate::start(dir);
    gate.run("resume").assert_exit_status(0);
    let first = gate.call("agent", "/spend", &build_order_json("after-the-upgrade", 7));
    assert_eq!(
        (first.0, &first.1["state"]),
        (200, &json!("settled")),
        "{first:?}"
    );
    let receipt = read_json(&dir.join("receipt-1.json"));
    let amount = receipt["claims"]["amount"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    let repeated = gate
        .call("agent", "/spend", &build_order_json("order-1", amount))
        .1;
    assert_eq!(repeated["receipt"], receipt);
    let mut approved = build_order_json("to-the-approved-payee", 7);
    approved["payee"] = "approved-shop".into();
    assert_eq!(gate.call("agent", "/spend", &approved).0, 200);
    run_command(dir, "gate close").assert_exit_status(0);
    wait_until(|| gate.get_status()["anchoring"]["waitingEpochs"] == 0);
    let anchored = run_with_witness("history gate-data/issuer.pub --json")
        .assert_exit_status(0)
        .parse_json();
    assert_eq!(anchored["epochs"][3]["epoch"], 4);

    for state in [" --state monitor.json", ""] {
        run_command(dir, &format!("monitor {} {WITNESS_KEY}{state}", log.url))
            .assert_exit_status(0);
    }
    let saved = "--history second-books/witness";
    run_command(dir, &format!("monitor {} {WITNESS_KEY} {saved}", log.url)).assert_exit_status(0);
}

fn the_released_data_directory_accepts_writes(release: &Release) {
    let dir = release.unpack();
    let dir = dir.path();
    run_command(dir, "fsck").assert_exit_status(0);
    let log = Witness::start_with_command(
        build_witness_command(dir),
        dir,
        &["--tree-head", "kept.head"],
    );
    assert_log_continues(release, dir, &log);
    let final_size = fetch_tree_size(&log);
    log.stop();
    run_command(dir, "fsck").assert_exit_status(0);
    assert_eq!(
        fetch_tree_size(&Witness::start_with_command(
            build_witness_command(dir),
            dir,
            &[]
        )),
        final_size
    );
}

fn the_released_database_accepts_writes(release: &Release) {
    let (dir, cluster) = (release.unpack(), Cluster::start());
    let dir = dir.path();
    let load = [
        "--quiet",
        "--set",
        "ON_ERROR_STOP=1",
        "--file",
        "witness-data.sql",
    ];
    ProcessOutput::capture(
        Command::new("psql")
            .current_dir(dir)
            .arg(&cluster.url)
            .args(load),
    )
    .assert_exit_status(0);
    // The database stores the log, so the data directory contains only the key.
    fs::rename(dir.join("witness-data"), dir.join("original-data")).unwrap();
    fs::create_dir(dir.join("witness-data")).unwrap();
    fs::copy(
        dir.join("original-data/witness.key"),
        dir.join("witness-data/witness.key"),
    )
    .unwrap();

    let log = Witness::start_with_command(
        build_witness_command(dir),
        dir,
        &["--database", &cluster.url],
    );
    assert_log_continues(release, dir, &log);
    log.stop();
    run_witness(dir, ["fsck", "--database", &cluster.url]).assert_exit_status(0);
}

fn the_released_backup_accepts_writes_after_restore(release: &Release) {
    let dir = release.unpack();
    let dir = dir.path();
    run_command(dir, "fsck --data backup").assert_exit_status(0);
    fs::rename(dir.join("witness-data"), dir.join("lost")).unwrap();
    let restore = "restore backup --data witness-data --key lost/witness.key --tree-head latest.head --assume-complete";
    run_command(dir, restore).assert_exit_status(0);
    let log = Witness::start_with_command(build_witness_command(dir), dir, &[]);
    assert_eq!(
        log.post(sign_test_envelope(&derive_test_key(1), 0).bytes())
            .status(),
        201
    );
    assert_eq!(fetch_tree_size(&log), release.entry_count + 1);
    run_command(dir, "backup --out later").assert_exit_status(0);
    run_command(dir, "fsck --data later")
        .assert_exit_status(0)
        .assert_output_contains(&(release.entry_count + 1).to_string());
}

fn the_released_cosigner_continues_from_its_stored_head(release: &Release) {
    let dir = release.unpack();
    let dir = dir.path();
    let serve = "serve --listen 127.0.0.1:0 --data second --cosign-logs logs.txt";
    let cosigner = Service::start(build_witness_command(dir).args(serve.split(' ')));
    let origin = fs::read_to_string(dir.join("kept.head")).unwrap();
    let origin = cedulon_core::format::Hash::of(origin.lines().next().unwrap().as_bytes());
    let last = ureq::get(format!("{}/{origin}/checkpoint", cosigner.url)).call();
    let last = last.unwrap().body_mut().read_to_string().unwrap();
    assert_eq!(last.lines().nth(1), Some(&*release.entry_count.to_string()));

    edit_file(
        &dir.join("trust.txt"),
        &[("http://127.0.0.1:27102", &cosigner.url)],
    );
    let log = Witness::start_with_command(
        build_witness_command(dir),
        dir,
        &["--cosigners", "trust.txt"],
    );
    let witness_flags = format!("--witness {} {WITNESS_KEY}", log.url);
    let report = run_command(
        dir,
        &format!("anchor demo.txt --key new.key --json {witness_flags}"),
    );
    let report = report.assert_exit_status(0).parse_json();
    let proof = report["anchored"][0]["file"].as_str().unwrap();
    run_command(
        dir,
        &format!("verify {proof} --quorum trust.txt {witness_flags}"),
    )
    .assert_exit_status(0)
    .assert_output_contains("by second");
}

fn the_released_purchases_repeat_without_a_second_payment(release: &Release) {
    let dir = release.unpack();
    let dir = dir.path();
    // The port is part of each stored purchase's URL, so the releases' tests run sequentially.
    static SELLER_PORT: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _port_guard = SELLER_PORT.lock();
    let seller = TcpListener::bind("127.0.0.1:27105").unwrap();
    seller.set_nonblocking(true).unwrap();
    let log = Witness::start_with_command(build_witness_command(dir), dir, &[]);
    fs::remove_dir_all(dir.join("gate-data")).unwrap();
    fs::rename(dir.join("x402-gate"), dir.join("gate-data")).unwrap();
    edit_file(&dir.join("gate-data/gate.toml"), &[(WITNESS_URL, &log.url)]);
    let chain = MockChain::start(60);
    let gate = ServedGate::start_with(dir, &["--rpc", &chain.url]);
    let exported = run_command(dir, "inspect x402-books.cbor --json")
        .assert_exit_status(0)
        .parse_json();
    for (number, key) in ["buy-1", "buy-2"].into_iter().enumerate() {
        let purchase = json!({"url": "http://127.0.0.1:27105/weather", "idempotencyKey": key});
        let (_, response) = gate.call("agent", "/pay", &purchase);
        let nonce = &exported["items"][number]["claims"]["nonce"];
        assert!(nonce.is_string(), "{exported:#}");
        assert_eq!(&response["request"]["nonce"], nonce, "{response:#}");
    }
    assert!(
        seller.accept().is_err(),
        "the seller received a repeated request"
    );
}

fn the_released_evidence_produces_the_same_verdicts(release: &Release) {
    let dir = release.unpack();
    let dir = dir.path();
    let mut proofs = cedulon_books::list_files(dir).unwrap();
    proofs.retain(|file| {
        let name = file.file_name().unwrap().to_string_lossy();
        name.ends_with(".scitt") || name.starts_with("fork-")
    });
    assert_eq!(proofs.len(), release.proof_count);
    for proof in proofs {
        run_command(dir, &format!("verify {} {WITNESS_KEY}", proof.display()))
            .assert_exit_status(0);
    }
    let cosigned = "verify invoice.scitt --object invoice.txt --quorum trust.txt";
    run_command(dir, &format!("{cosigned} {WITNESS_KEY}"))
        .assert_exit_status(0)
        .assert_output_contains("by second");

    let hash = read_json(&dir.join("opening.json"))["openings"][0]["receiptHash"].clone();
    let committed = format!("committed/{}", hash.as_str().unwrap());
    run_command(
        dir,
        &format!("disclose open {committed}.salts.json --field payee --out payee.json"),
    )
    .assert_exit_status(0);
    for (opening, value) in [
        ("opening.json", release.disclosed_amount),
        ("payee.json", "example-shop"),
    ] {
        let check = format!("disclose check {opening} --anchor {committed}.scitt {WITNESS_KEY}");
        run_command(dir, &format!("{check} --issuer-key gate-data/issuer.pub"))
            .assert_exit_status(0)
            .assert_output_contains(value);
    }

    let demo = fs::read_to_string(dir.join("demo.txt")).unwrap();
    let audits = demo
        .lines()
        .filter_map(|line| line.strip_prefix("  witness "))
        .filter(|command_line| command_line.starts_with("audit "));
    let verdicts = audits.map(|command_line| {
        let audit = run_command(dir, &format!("{command_line} --json"));
        let report = audit.parse_json();
        let codes = report["findings"].as_array().unwrap().iter();
        let mut codes: Vec<Value> = codes.map(|finding| finding["code"].clone()).collect();
        codes.sort_by_key(Value::to_string);
        codes.dedup();
        json!([audit.status, codes])
    });
    assert_eq!(
        verdicts.collect::<Value>(),
        json!([
            [0, []],
            [1, ["settlement-without-receipt"]],
            [1, ["equivocation"]],
            [1, ["equivocation", "prefix-deleted"]],
        ])
    );
}

/// Declares one test of each function for each release.
macro_rules! test_each_release {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            fn from_3d6fd8a() {
                super::$name(&crate::released::FIRST_RELEASE);
            }

            #[test]
            fn from_6ab713f() {
                super::$name(&crate::released::SECOND_RELEASE);
            }
        }
    )*};
}

test_each_release!(
    the_released_data_directory_accepts_writes,
    the_released_database_accepts_writes,
    the_released_backup_accepts_writes_after_restore,
    the_released_cosigner_continues_from_its_stored_head,
    the_released_purchases_repeat_without_a_second_payment,
    the_released_evidence_produces_the_same_verdicts,
);
