//! One proxy rule for every client.

use std::{
    io::{Read, Write},
    net::TcpListener,
    process::{Child, Command, Stdio},
    sync::mpsc,
    time::Duration,
};

use crate::support::{
    self, ProcessOutput,
    http::{self, MockResponse},
    witness::Witness,
};

const TIMEOUT: Duration = Duration::from_secs(30);

/// A client process that is killed on drop, since it would keep retrying.
struct ClientProcess(Child);

impl Drop for ClientProcess {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn create_command(dir: &std::path::Path, variable: &str, proxy_url: &str) -> Command {
    let mut command = support::build_witness_command(dir);
    for name in ["HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY"] {
        command.env_remove(name).env_remove(name.to_lowercase());
    }
    command.env(variable, proxy_url);
    command
}

/// Returns the arguments with which each kind of client requests `url`.
fn build_client_arguments(dir: &std::path::Path, url: &str) -> [String; 3] {
    support::write_key(dir, "key", 1);
    std::fs::write(dir.join("token"), "t".repeat(32)).unwrap();
    [
        format!("history key.pub --witness {url} --witness-key key.pub"),
        format!("gate status --url {url} --token-file token"),
        format!(
            "extract evm --rpc {url} --asset USDC --account 0x{} --from 2026-12-01 \
             --to 2026-12-02 --key key --out extract.json",
            "1".repeat(40)
        ),
    ]
}

#[test]
fn no_proxy_variable_captures_plain_http_to_a_witness() {
    let dir = tempfile::tempdir().unwrap();
    let witness = Witness::start(dir.path(), &[]);
    support::write_key(dir.path(), "key", 1);
    let proxy = http::serve(|_| Some(MockResponse::new(403, "")));
    for variable in ["HTTPS_PROXY", "ALL_PROXY", "http_proxy"] {
        let mut command = create_command(dir.path(), variable, &format!("http://{proxy}"));
        ProcessOutput::capture(
            command.args(witness.append_witness_flags(&["anchor", "key.pub", "--key", "key"])),
        )
        .assert_exit_status(0);
    }
}

#[test]
fn every_client_tunnels_https_through_a_socks5_proxy() {
    let dir = tempfile::tempdir().unwrap();
    let target = TcpListener::bind("127.0.0.1:0").unwrap();
    let target_address = target.local_addr().unwrap();
    for arguments in build_client_arguments(dir.path(), &format!("https://{target_address}")) {
        let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy_url = format!("socks5://{}", proxy.local_addr().unwrap());
        let (request_sender, request_receiver) = mpsc::channel();
        std::thread::spawn(move || {
            let (mut stream, _) = proxy.accept().unwrap();
            let (mut greeting, mut request) = ([0; 2], [0; 10]);
            stream.read_exact(&mut greeting).unwrap();
            stream.read_exact(&mut vec![0; greeting[1].into()]).unwrap();
            stream.write_all(&[5, 0]).unwrap();
            stream.read_exact(&mut request).unwrap();
            request_sender.send(request).unwrap();
        });
        let mut command = create_command(dir.path(), "ALL_PROXY", &proxy_url);
        command.args(arguments.split(' ')).stderr(Stdio::null());
        let _client = ClientProcess(command.spawn().unwrap());
        let [port_high, port_low] = target_address.port().to_be_bytes();
        assert_eq!(
            request_receiver.recv_timeout(TIMEOUT).expect(&arguments),
            [5, 1, 0, 1, 127, 0, 0, 1, port_high, port_low]
        );
    }
}

#[test]
fn an_invalid_proxy_url_fails_the_request_without_revealing_its_password() {
    let dir = tempfile::tempdir().unwrap();
    let target = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = target.local_addr().unwrap();
    let [_, gate_status, _] = build_client_arguments(dir.path(), &format!("https://{address}"));
    let proxy_url = format!("ftp://user:hunter2@{address}");
    let mut command = create_command(dir.path(), "HTTPS_PROXY", &proxy_url);
    let run = ProcessOutput::capture(command.args(gate_status.split(' '))).assert_exit_status(2);
    assert!(
        !run.assert_output_contains("HTTPS_PROXY is not")
            .stderr
            .contains("hunter2")
    );
    target.set_nonblocking(true).unwrap();
    assert!(target.accept().is_err());
}
