//! Idle clients must not block other clients under a limit of 1,024 file descriptors.

use std::{
    io::Write,
    net::TcpStream,
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use rustix::process::{Resource, getrlimit, setrlimit};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::support::{self, gate, tls, witness::Service};

/// Shorter than the server's 5 s idle timeout, so that a response cannot depend on that timeout.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(4);

/// Runs `witness` with `arguments`, under a soft and a hard limit of 1,024 descriptors.
fn serve_under_limit(dir: &Path, arguments: &str) -> Service {
    let base_command = support::build_witness_command(dir);
    let mut command = Command::new("sh");
    command
        .current_dir(dir)
        .env("WITNESS_STATE", support::state_directory_in(dir))
        .args(["-c", r#"ulimit -n 1024 && exec "$0" "$@""#])
        .arg(base_command.get_program())
        .args(arguments.split(' '))
        .args(["--listen", "127.0.0.1:0"]);
    Service::start(&mut command)
}

/// Returns the status of `GET path` while 1,100 clients are idle after sending `initial_data`.
fn get_status_with_idle_clients(
    service: &Service,
    initial_data: &str,
    tls: TlsConfig,
    path: &str,
) -> u16 {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit).unwrap();
    let address = service.url.split_once("://").unwrap().1;
    let connect = |_| {
        let mut stream = TcpStream::connect(address).unwrap();
        stream.write_all(initial_data.as_bytes()).unwrap();
        stream
    };
    let _idle: Vec<_> = (0..1100).map(connect).collect();
    let config = ureq::Agent::config_builder()
        .timeout_global(Some(RESPONSE_TIMEOUT))
        .http_status_as_error(false)
        .tls_config(tls);
    let (agent, start) = (config.build().new_agent(), Instant::now());
    let response = agent.get(format!("{}{path}", service.url)).call();
    let response = response.unwrap_or_else(|error| panic!("{error} after {:?}", start.elapsed()));
    assert!(!service.log().contains("Too many open files"));
    response.status().as_u16()
}

#[test]
fn idle_connections_do_not_stall_a_witness_with_1024_descriptors() {
    for initial_data in [
        "",
        "GET /healthz HTTP/1.1\r\nhost: x\r\n\r\n",
        "POST /entries HTTP/1.1\r\nhost: x\r\ncontent-type: application/cose\r\ncontent-length: 9\r\n\r\n",
    ] {
        let dir = tempfile::tempdir().unwrap();
        let witness = serve_under_limit(dir.path(), "serve");
        let status =
            get_status_with_idle_clients(&witness, initial_data, TlsConfig::default(), "/healthz");
        assert_eq!(status, 200, "{initial_data}");
    }
}

#[test]
fn connections_that_never_start_tls_do_not_stall_a_witness() {
    let dir = tempfile::tempdir().unwrap();
    tls::write_certificates(dir.path());
    let witness = serve_under_limit(dir.path(), "serve --tls-cert tls.crt --tls-key tls.key");
    let authority = Certificate::from_pem(&std::fs::read(dir.path().join("ca.pem")).unwrap());
    let tls = TlsConfig::builder().root_certs(RootCerts::new_with_certs(&[authority.unwrap()]));
    let status = get_status_with_idle_clients(&witness, "", tls.build(), "/healthz");
    assert_eq!(status, 200);
}

#[test]
fn idle_connections_do_not_stall_a_gate_with_1024_descriptors() {
    let dir = tempfile::tempdir().unwrap();
    gate::init_gate(dir.path(), &[], &[]);
    let gate = serve_under_limit(dir.path(), "gate serve");
    let initial_data = "GET /budget HTTP/1.1\r\nhost: x\r\n\r\n";
    let status = get_status_with_idle_clients(&gate, initial_data, TlsConfig::default(), "/budget");
    assert_eq!(status, 401);
}
