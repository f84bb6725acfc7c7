//! Replicas on a real PostgreSQL.

mod chaos;
mod failover;
mod hosted;
mod policy;
mod relayed;

use std::{fs, path::Path};

use cedulon_core::{format::Signer, scitt::ReceiptVerifier};
use cedulon_log::{Log, Options};
use cedulon_storage::state::StateDirectory;

use crate::support::{
    ProcessOutput, build_witness_command, derive_test_key,
    postgres::{Cluster, PASSWORD, create_schema, execute_sql},
    run_witness,
    tlog::copy_witness_data,
    tls,
    witness::{Witness, sign_anchor_chain, sign_test_envelope},
};

fn start_replica(dir: &Path, url: &str) -> Witness {
    Witness::start(dir, &["--database", url])
}

fn expect_start_failure(dir: &Path, url: &str) -> ProcessOutput {
    let run = run_witness(dir, ["serve", "--listen", "127.0.0.1:0", "--database", url])
        .assert_exit_status(2);
    assert!(!run.stderr.contains(PASSWORD));
    run
}

#[test]
fn replicas_observe_each_others_writes() {
    let (cluster, dir) = (Cluster::start(), tempfile::tempdir().unwrap());
    let [first, second] = std::thread::scope(|scope| {
        [(); 2]
            .map(|()| scope.spawn(|| start_replica(dir.path(), &cluster.url)))
            .map(|starting| starting.join().unwrap())
    });
    let issuer = derive_test_key(1);
    for (epoch, anchor) in sign_anchor_chain(&issuer, 1, &[0; 6]).iter().enumerate() {
        let (writer, reader) = if epoch % 2 == 0 {
            (&first, &second)
        } else {
            (&second, &first)
        };
        writer.client().register(anchor).unwrap();
        assert_eq!(
            reader
                .client()
                .fetch_history(&issuer.public_key(), 0)
                .unwrap()
                .epochs
                .len(),
            epoch + 1
        );
        reader.client().fetch_statement(&anchor.id()).unwrap();
    }
    let mut files: Vec<_> = fs::read_dir(&first.data_directory)
        .unwrap()
        .map(|entry| entry.unwrap().file_name())
        .collect();
    files.sort();
    assert_eq!(
        files,
        [
            ".lock",
            "state-folder",
            "witness.key",
            "witness.pub",
            "witness.vkey"
        ]
    );

    fs::write(dir.path().join("policy.toml"), "[open]\nadmit = false").unwrap();
    Witness::start(
        dir.path(),
        &["--database", &cluster.url, "--policy", "policy.toml"],
    )
    .stop();
    assert_eq!(
        first.post(sign_test_envelope(&issuer, 0).bytes()).status(),
        400
    );
    run_witness(dir.path(), ["key", "rotate", "--database", &cluster.url]).assert_exit_status(0);
    assert_eq!(
        second.get("/policy").status(),
        503,
        "a replica with the old key must sign nothing more"
    );
}

#[test]
fn invalid_database_configuration_fails_at_startup() {
    let (cluster, dir) = (Cluster::start(), tempfile::tempdir().unwrap());
    start_replica(dir.path(), &cluster.url).stop();
    expect_start_failure(tempfile::tempdir().unwrap().path(), &cluster.url)
        .assert_output_contains("copy it from another replica");
    expect_start_failure(dir.path(), &create_schema(&cluster.url, "empty"))
        .assert_output_contains("key but no log");
    expect_start_failure(dir.path(), &cluster.url.replace("@", "-wrong@"))
        .assert_output_contains("password authentication failed");
    expect_start_failure(dir.path(), &format!("{}?sslmode={PASSWORD}", cluster.url))
        .assert_output_contains("\"sslmode\" is invalid");
    execute_sql(&cluster.url, "INSERT INTO witness_schema VALUES (2)");
    expect_start_failure(dir.path(), &cluster.url).assert_output_contains("version 2");
}

#[test]
fn replicas_stop_signing_if_the_database_rolls_back_after_an_outage() {
    let (cluster, dir) = (Cluster::start(), tempfile::tempdir().unwrap());
    let service = start_replica(dir.path(), &cluster.url);
    cluster.crash();
    cluster
        .run("cp".as_ref(), &["-a", "data", "stale"])
        .assert_exit_status(0);
    let response = service.post(sign_test_envelope(&derive_test_key(1), 0).bytes());
    assert!(response.status() == 503 && response.headers().contains_key("retry-after"));
    cluster.start_server("");
    service
        .client()
        .register(&sign_test_envelope(&derive_test_key(1), 0))
        .unwrap();

    cluster.crash();
    cluster
        .run("sh".as_ref(), &["-c", "rm -r data && mv stale data"])
        .assert_exit_status(0);
    cluster.start_server("");
    // A replica on another machine never received the lost entry, and extends the log without it.
    let machine = dir.path().join("machine");
    copy_witness_data(dir.path(), &machine);
    let new_replica = start_replica(&machine, &cluster.url);
    (1..4).for_each(|number| {
        drop(
            new_replica
                .client()
                .register(&sign_test_envelope(&derive_test_key(1), number))
                .unwrap(),
        )
    });
    assert_eq!(
        service
            .post(sign_test_envelope(&derive_test_key(1), 9).bytes())
            .status(),
        503
    );
    assert_eq!(
        service
            .get(&format!(
                "/issuers/{}/history?nonce=00",
                derive_test_key(1).public_key()
            ))
            .status(),
        503
    );
    service.service.wait_for_log("the database was rolled back");
    assert!(!service.service.log().contains(PASSWORD));
    assert_eq!(
        new_replica
            .post(sign_test_envelope(&derive_test_key(1), 9).bytes())
            .status(),
        503
    );
    drop(service);
    expect_start_failure(dir.path(), &cluster.url).assert_output_contains("has another root at");
}

#[test]
fn settings_that_could_lose_a_commit_are_rejected() {
    let (cluster, dir) = (Cluster::start(), tempfile::tempdir().unwrap());
    expect_start_failure(
        dir.path(),
        &format!("{}?options=-csynchronous_commit%3Doff", cluster.url),
    )
    .assert_output_contains("synchronous_commit is off");
    let service = start_replica(dir.path(), &cluster.url);
    cluster.crash();
    cluster.start_server("-c fsync=off");
    while !service.service.log().contains("fsync is off") {
        assert_eq!(
            service
                .post(sign_test_envelope(&derive_test_key(1), 0).bytes())
                .status(),
            503
        );
    }
}

#[test]
fn the_database_tls_certificate_is_verified() {
    let (cluster, dir) = (Cluster::start(), tempfile::tempdir().unwrap());
    cluster.crash();
    tls::write_certificates(cluster.dir.path());
    cluster
        .run(
            "install".as_ref(),
            &["-m", "600", "tls.key", "data/server.key"],
        )
        .assert_exit_status(0);
    cluster.start_server("-c ssl=on -c ssl_cert_file=../tls.crt");
    let tls_url = format!("{}?sslmode=verify-full", cluster.url);
    expect_start_failure(dir.path(), &tls_url).assert_output_contains("certificate");
    let mut command_with_ca = build_witness_command(dir.path());
    command_with_ca
        .env("SSL_CERT_FILE", cluster.dir.path().join("ca.pem"))
        .env("WITNESS_DATABASE", tls_url);
    Witness::start_with_command(command_with_ca, dir.path(), &[])
        .client()
        .register(&sign_test_envelope(&derive_test_key(1), 0))
        .unwrap();
}

#[test]
fn an_unlogged_table_is_rejected() {
    let (cluster, dir) = (Cluster::start(), tempfile::tempdir().unwrap());
    start_replica(dir.path(), &cluster.url).stop();
    execute_sql(&cluster.url, "ALTER TABLE witness_marks SET UNLOGGED");
    expect_start_failure(dir.path(), &cluster.url).assert_output_contains("a table is unlogged");
}

#[test]
fn round_trip_migration_leaves_only_one_live_copy() {
    let (cluster, temporary) = (Cluster::start(), tempfile::tempdir().unwrap());
    let (dir, url, issuer) = (temporary.path(), cluster.url.as_str(), derive_test_key(1));
    let (service, chain) = (
        Witness::start(dir, &[]),
        sign_anchor_chain(&issuer, 1, &[0; 40]),
    );
    copy_witness_data(dir, &dir.join("stale"));
    service.client().register_all(&chain[..20]).unwrap();
    let (old_receipt, witness_key) = (service.post(chain[3].bytes()).into_body(), service.key);
    let before = service
        .client()
        .fetch_history(&issuer.public_key(), 0)
        .unwrap();
    service.stop();

    let stale = ["--data", "stale/witness-data", "--to", "database"];
    run_witness(dir, [&["migrate", "--database", url], &stale[..]].concat())
        .assert_exit_status(2)
        .assert_output_contains("would fork");
    run_witness(dir, ["fsck", "--database", url])
        .assert_exit_status(2)
        .assert_output_contains("the directory contains a log");
    let migrate = |url, to| run_witness(dir, ["migrate", "--database", url, "--to", to, "--json"]);
    assert_eq!(
        migrate(url, "database").assert_exit_status(0).parse_json()["root"],
        before.root.to_string()
    );
    run_witness(dir, ["serve", "--listen", "127.0.0.1:0"])
        .assert_exit_status(2)
        .assert_output_contains("has moved");
    let second = create_schema(url, "second");
    migrate(&second, "database")
        .assert_exit_status(2)
        .assert_output_contains("has moved");
    let service = start_replica(dir, url);
    let after = service
        .client()
        .fetch_history(&issuer.public_key(), 0)
        .unwrap();
    assert_eq!(
        serde_json::json!(after.epochs),
        serde_json::json!(before.epochs)
    );
    assert!(
        service
            .client()
            .register_all(&chain)
            .unwrap()
            .iter()
            .all(Result::is_ok)
    );

    let fsck = |flags: &[&str]| run_witness(dir, [&["fsck", "--database", url], flags].concat());
    for (corruption, entry) in [
        (
            "UPDATE witness_entries SET nodes = sha256(nodes) WHERE idx = 5",
            5,
        ),
        ("DELETE FROM witness_marks WHERE idx = 7", 7),
    ] {
        execute_sql(url, corruption);
        fsck(&[])
            .assert_exit_status(1)
            .assert_output_contains(&format!("entry {entry}:"));
        fsck(&["--rebuild"]).assert_exit_status(0);
        fsck(&[])
            .assert_exit_status(0)
            .assert_output_contains("41 entries");
    }
    execute_sql(
        url,
        "UPDATE witness_entries SET registered_ms = registered_ms + 1 WHERE idx = 3",
    );
    fsck(&[])
        .assert_exit_status(1)
        .assert_output_contains("entry 3:");
    execute_sql(
        url,
        "UPDATE witness_entries SET registered_ms = registered_ms - 1 WHERE idx = 3",
    );
    let flip_head = "UPDATE witness_head SET peaks = set_byte(peaks, 70, get_byte(peaks, 70) # 1)";
    execute_sql(url, flip_head);
    expect_start_failure(dir, url).assert_output_contains("does not match the entries");
    execute_sql(url, flip_head);
    let flip_statement = "UPDATE witness_entries SET statement = set_byte(statement, 250, get_byte(statement, 250) # 1) WHERE idx = 30";
    execute_sql(url, flip_statement);
    fsck(&["--rebuild"])
        .assert_exit_status(1)
        .assert_output_contains("entry 30:");
    assert_eq!(
        service
            .get(&format!("/entries/{}/statement", chain[29].id()))
            .status(),
        500
    );

    // The corruption interrupts this migration, and the same command completes it after the repair.
    migrate(url, "folder")
        .assert_exit_status(2)
        .assert_output_contains("entry 30");
    assert_eq!(
        service
            .post(sign_test_envelope(&issuer, 0).bytes())
            .status(),
        503
    );
    run_witness(dir, ["serve", "--listen", "127.0.0.1:0"])
        .assert_exit_status(2)
        .assert_output_contains("unfinished");
    execute_sql(url, flip_statement);
    assert_eq!(
        migrate(url, "folder").assert_exit_status(0).parse_json()["treeSize"],
        41
    );
    service.stop();
    run_witness(dir, ["fsck"]).assert_exit_status(0);
    let old_tree = ReceiptVerifier::new(witness_key)
        .verify_inclusion(&old_receipt, &chain[3].id())
        .unwrap()
        .tree;
    Witness::start(dir, &[])
        .client()
        .verify_consistency(old_tree.tree_size, old_tree.root, 41)
        .unwrap();
}

#[test]
fn two_copies_of_a_database_never_both_sign_on_one_machine() {
    let (cluster, temporary) = (Cluster::start(), tempfile::tempdir().unwrap());
    let dir = temporary.path();
    let [original, clone] = ["/original", "/clone"]
        .map(|name| format!("{}{name}", cluster.url.strip_suffix("/postgres").unwrap()));
    execute_sql(&cluster.url, "CREATE DATABASE original");
    start_replica(dir, &original).stop();
    execute_sql(&cluster.url, "CREATE DATABASE clone TEMPLATE original");
    let (first, second) = (start_replica(dir, &original), start_replica(dir, &clone));
    assert_eq!(
        first
            .post(sign_test_envelope(&derive_test_key(1), 0).bytes())
            .status(),
        201
    );
    assert_eq!(
        second
            .post(sign_test_envelope(&derive_test_key(1), 1).bytes())
            .status(),
        503
    );
    second
        .service
        .wait_for_log("another copy of this log is running");
    assert_eq!(second.get("/checkpoint").status(), 503);

    // The copy that signed first continues, even after a restart.
    assert_eq!(
        first
            .post(sign_test_envelope(&derive_test_key(1), 2).bytes())
            .status(),
        201
    );
    drop((first, second));
    expect_start_failure(dir, &clone).assert_output_contains("would fork");
    assert_eq!(
        start_replica(dir, &original).wait_for_tree_head(0).size(),
        3
    );
}

#[test]
fn a_program_may_drop_a_replicas_log_inside_an_async_runtime() {
    let (cluster, dir) = (Cluster::start(), tempfile::tempdir().unwrap());
    let options = Options {
        database: Some(cluster.url.clone()),
        state: Some(StateDirectory::new(dir.path().join("state"))),
        ..Options::default()
    };
    let log = Log::open(&dir.path().join("data"), options).unwrap();
    log.register(sign_test_envelope(&derive_test_key(1), 0).bytes())
        .unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().build();
    runtime.unwrap().block_on(async { drop(log) });
}

#[test]
fn exactly_one_of_two_concurrent_migrations_succeeds() {
    let (cluster, dirs) = (
        Cluster::start(),
        [(); 2].map(|()| tempfile::tempdir().unwrap()),
    );
    start_replica(dirs[0].path(), &cluster.url).stop();
    ProcessOutput::capture(
        std::process::Command::new("cp")
            .arg("-r")
            .arg(dirs[0].path().join("witness-data"))
            .arg(dirs[1].path()),
    )
    .assert_exit_status(0);
    let statuses = std::thread::scope(|scope| {
        let url = cluster.url.as_str();
        scope.spawn(|| {
            execute_sql(
                url,
                "BEGIN; SELECT FROM witness_head FOR UPDATE; SELECT pg_sleep(1.5); COMMIT",
            )
        });
        let migrations = dirs.each_ref().map(|dir| {
            scope.spawn(move || {
                run_witness(dir.path(), ["migrate", "--database", url, "--to", "folder"]).status
            })
        });
        migrations.map(|handle| handle.join().unwrap())
    });
    assert_eq!(
        statuses.iter().filter(|status| **status == Some(0)).count(),
        1
    );
}

#[test]
fn reads_block_until_a_synchronous_standby_confirms() {
    let (cluster, dir) = (Cluster::start(), tempfile::tempdir().unwrap());
    let (writer, reader) = (
        start_replica(dir.path(), &cluster.url),
        start_replica(dir.path(), &cluster.url),
    );
    let statement = sign_test_envelope(&derive_test_key(1), 0);
    writer.client().register(&statement).unwrap();
    let set_synchronous_standby =
        |standby| cluster.set_parameter("synchronous_standby_names", standby);
    set_synchronous_standby("absent");
    std::thread::scope(|scope| {
        let read = scope.spawn(|| reader.get(&format!("/entries/{}", statement.id())).status());
        std::thread::sleep(std::time::Duration::from_millis(500));
        let responded_early = read.is_finished();
        set_synchronous_standby("");
        assert!(!responded_early && read.join().unwrap() == 200);
    });
}
