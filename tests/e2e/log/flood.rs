//! Limits on misbehaving clients.

use std::{
    fs,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
    time::Duration,
};

use cedulon_core::{format::Signer, scitt::wire};
use witness_api::Endpoint;

use super::open_test_log;
use crate::support::{
    derive_test_key,
    witness::{Witness, sign_test_envelope},
};

#[test]
fn a_flood_of_forged_statements_blocks_only_its_source_address() {
    let dir = tempfile::tempdir().unwrap();
    let enrolled_key = derive_test_key(9);
    fs::write(
        dir.path().join("policy.toml"),
        format!("[enrolled.\"{}\"]\nrate = 2", enrolled_key.public_key()),
    )
    .unwrap();
    let witness = Witness::start(dir.path(), &["--policy", "policy.toml", "--behind-proxy"]);
    let post = |forwarded_for, body: &[u8]| {
        witness.request(
            "POST",
            "/entries/batch",
            &[
                ("content-type", wire::CBOR_SEQUENCE),
                ("x-forwarded-for", forwarded_for),
            ],
            body,
        )
    };
    let mut forged = sign_test_envelope(&enrolled_key, 0).bytes().to_vec();
    *forged.last_mut().unwrap() = 0xff;
    let flood = forged.repeat(wire::MAX_BATCH_STATEMENTS);
    // The addresses are only text in a header; every request goes to loopback.
    let rejected = (0..50)
        .map(|_| post("198.51.100.7, 192.0.2.1", &flood))
        .find(|response| response.status() == 429);
    assert!(rejected.unwrap().headers().contains_key("retry-after"));

    let response = post("198.51.100.7", sign_test_envelope(&enrolled_key, 1).bytes());
    assert!(wire::decode_results(response.body()).unwrap()[0].is_ok());
}

#[test]
fn a_connection_that_idles_or_stalls_in_a_later_request_is_closed() {
    let dir = tempfile::tempdir().unwrap();
    let (log, listener) = (
        Arc::new(open_test_log(dir.path())),
        TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let address = listener.local_addr().unwrap();
    let _running = witness_api::witness::serve(
        log.clone(),
        Endpoint {
            idle_timeout: Duration::from_millis(300),
            ..listener.into()
        },
    )
    .unwrap();
    for partial_request in ["", "GET /healthz HTTP/1.1\r\nhos"] {
        let mut stream = TcpStream::connect(address).unwrap();
        stream
            .set_read_timeout(Some(Duration::from_secs(20)))
            .unwrap();
        stream
            .write_all(b"GET /healthz HTTP/1.1\r\nhost: x\r\n\r\n")
            .unwrap();
        stream.read_exact(&mut [0; 12]).unwrap();
        stream.write_all(partial_request.as_bytes()).unwrap();
        stream
            .read_to_end(&mut Vec::new())
            .expect("the server kept the connection open");
    }
}
