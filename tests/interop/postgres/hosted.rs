//! Hosted PostgreSQL configurations: a private certificate authority, and a connection pooler.

use std::{fs, path::Path};

use cedulon_core::format::Signer;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair, date_time_ymd};

use super::{expect_start_failure, start_replica};
use crate::support::{
    build_witness_command, derive_test_key,
    postgres::{Cluster, PASSWORD, find_free_port},
    run_witness, tls,
    witness::{Witness, sign_anchor_chain, sign_test_envelope},
};

#[test]
fn libpq_urls_with_a_private_authority_and_a_client_certificate_work() {
    let (cluster, temporary) = (Cluster::start(), tempfile::tempdir().unwrap());
    let (dir, cluster_directory) = (temporary.path(), cluster.dir.path());
    // The server's certificate is for 127.0.0.1, and another authority signs the client's.
    tls::write_certificates(cluster_directory);
    tls::write_certificates(dir);
    fs::copy(dir.join("ca.pem"), cluster_directory.join("clients.pem")).unwrap();
    fs::copy(cluster_directory.join("ca.pem"), dir.join("server ca.pem")).unwrap();
    cluster.crash();
    let install = ["-m", "600", "tls.key", "data/server.key"];
    cluster
        .run("install".as_ref(), &install)
        .assert_exit_status(0);
    let rule = "hostssl all all 127.0.0.1/32 scram-sha-256 clientcert=verify-ca\n";
    fs::write(cluster_directory.join("data/pg_hba.conf"), rule).unwrap();
    cluster.start_server("-c ssl=on -c ssl_cert_file=../tls.crt -c ssl_ca_file=../clients.pem");

    let (trusted, identity) = (
        "sslrootcert=server%20ca.pem",
        "sslcert=tls.crt&sslkey=tls.key",
    );
    let by_address = |query: String| format!("{}?{query}", cluster.url);
    let by_name =
        |query| by_address(query).replace("127.0.0.1", "localhost") + "&hostaddr=127.0.0.1";
    for (url, number) in [
        by_address(format!("sslmode=verify-full&{trusted}&{identity}")),
        by_name(format!("sslmode=verify-ca&{trusted}&{identity}")),
        by_name(format!("{identity}&{trusted}&sslmode=require")),
    ]
    .iter()
    .zip(0..)
    {
        assert_eq!(
            start_replica(dir, url)
                .post(sign_test_envelope(&derive_test_key(1), number).bytes())
                .status(),
            201
        );
    }
    for (url, cause) in [
        (
            by_name(format!("sslmode=verify-full&{trusted}&{identity}")),
            "not valid for name",
        ),
        (
            by_name(format!("sslmode=verify-ca&sslrootcert=ca.pem&{identity}")),
            "invalid peer certificate",
        ),
        (
            by_address(format!("sslmode=verify-ca&{trusted}")),
            "client certificate",
        ),
        (by_address("sslrootcert=absent.pem".into()), "absent.pem"),
        (
            by_address("sslrootcert=tls.key".into()),
            "tls.key: the expected PEM block is missing",
        ),
    ] {
        expect_start_failure(dir, &url).assert_output_contains(cause);
    }
}

#[test]
fn replicas_work_behind_pgbouncer_in_transaction_mode() {
    let (cluster, temporary) = (Cluster::start(), tempfile::tempdir().unwrap());
    let (dir, cluster_directory, port) = (temporary.path(), cluster.dir.path(), find_free_port());
    fs::write(
        cluster_directory.join("users"),
        format!("\"witness\" \"{PASSWORD}\"\n"),
    )
    .unwrap();
    // A small pool forces clients to share server connections.
    let settings = format!(
        "[databases]\npostgres = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
        listen_port = {port}\nunix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\n\
        pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n",
        cluster.port
    );
    fs::write(cluster_directory.join("pgbouncer.ini"), settings).unwrap();
    let _pooler = cluster.spawn(
        Path::new("/usr/sbin/pgbouncer"),
        &["-q", "pgbouncer.ini"],
        port,
    );
    let url = cluster
        .url
        .replace(&format!(":{}/", cluster.port), &format!(":{port}/"));

    let replicas = [(); 3].map(|()| start_replica(dir, &url));
    for (anchor, service) in sign_anchor_chain(&derive_test_key(1), 1, &[0; 9])
        .iter()
        .zip(replicas.iter().cycle())
    {
        service.client().register(anchor).unwrap();
    }
    let history = replicas[0]
        .client()
        .fetch_history(&derive_test_key(1).public_key(), 0);
    assert_eq!(history.unwrap().epochs.len(), 9);
    run_witness(dir, ["fsck", "--database", &url])
        .assert_exit_status(0)
        .assert_output_contains("10 entries");
}

fn assert_registers(replica: &Witness) {
    assert!(
        replica
            .post(sign_test_envelope(&derive_test_key(1), 0).bytes())
            .status()
            .is_success()
    );
}

/// Writes `NAME.crt` and `NAME.key` as `openssl req -x509` does: a CA with only a common name.
fn write_self_signed_certificate(directory: &Path, name: &str, expiry_year: i32) {
    let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.not_after = date_time_ymd(expiry_year, 1, 1);
    params
        .distinguished_name
        .push(DnType::CommonName, "localhost");
    let (path, certificate) = (directory.join(name), params.self_signed(&key).unwrap());
    fs::write(path.with_extension("crt"), certificate.pem()).unwrap();
    fs::write(path.with_extension("key"), key.serialize_pem()).unwrap();
}

#[test]
fn a_url_with_client_encoding_takes_its_password_from_pgpassword() {
    let (cluster, directory) = (Cluster::start(), tempfile::tempdir().unwrap());
    let url = cluster.url.replace(&format!(":{PASSWORD}"), "");
    let url = format!("{url}?sslmode=disable&client_encoding=utf8");
    let mut command = build_witness_command(directory.path());
    command.env("PGPASSWORD", PASSWORD);
    assert_registers(&Witness::start_with_command(
        command,
        directory.path(),
        &["--database", &url],
    ));
}

#[test]
fn a_self_signed_certificate_is_accepted_only_if_pinned_and_valid() {
    let (cluster, directory) = (Cluster::start(), tempfile::tempdir().unwrap());
    let (directory, cluster_directory) = (directory.path(), cluster.dir.path());
    for (name, expiry_year) in [("pinned", 2099), ("other", 2099), ("expired", 2020)] {
        write_self_signed_certificate(cluster_directory, name, expiry_year);
    }
    let restart_with_certificate = |name: &str| {
        cluster.crash();
        let install = ["-m", "600", &format!("{name}.key"), "data/server.key"];
        cluster
            .run("install".as_ref(), &install)
            .assert_exit_status(0);
        cluster.start_server(&format!("-c ssl=on -c ssl_cert_file=../{name}.crt"));
    };
    let format_url = |host: &str, mode: &str, name: &str| {
        let (base, cluster_directory) = (
            cluster.url.replace("127.0.0.1", host),
            cluster_directory.display(),
        );
        format!(
            "{base}?hostaddr=127.0.0.1&sslmode={mode}&sslrootcert={cluster_directory}/{name}.crt"
        )
    };

    restart_with_certificate("pinned");
    assert_registers(&start_replica(
        directory,
        &format_url("localhost", "verify-full", "pinned"),
    ));
    assert_registers(&start_replica(
        directory,
        &format_url("127.0.0.1", "verify-ca", "pinned"),
    ));
    expect_start_failure(directory, &format_url("127.0.0.1", "verify-full", "pinned"))
        .assert_output_contains("not valid for name");
    expect_start_failure(directory, &format_url("localhost", "verify-ca", "other"))
        .assert_output_contains("invalid peer certificate");
    restart_with_certificate("expired");
    expect_start_failure(directory, &format_url("localhost", "verify-ca", "expired"))
        .assert_output_contains("Expired");
}
