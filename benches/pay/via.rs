//! The overhead of `/via` on a purchase: the same two requests, sent directly and through the gate.

use std::{
    io::{self, Read},
    thread,
    time::{Duration, Instant},
};

use serde_json::json;
use ureq::{Agent, Body, http::Response};

use crate::{
    measure::{read_memory_mb, select_size},
    rounds::{Summary, create_settler, create_sync_probe, measure_millis},
    support::{
        http::MockResponse,
        paying::{MockSeller, PayingGate, build_paid_response},
        x402::encode_header_value,
    },
};

/// Returns the size of the largest response, in MB.
fn get_download_mb() -> u64 {
    select_size(1000, 2)
}

/// Returns the seller's response for the query string in `path`.
fn build_response(path: &str, reply: MockResponse) -> MockResponse {
    let sized = |bytes| MockResponse {
        body: vec![b'x'; bytes],
        ..reply.clone()
    };
    match path.rsplit('?').next() {
        Some("1kB") => sized(1000),
        Some("1MB") => sized(1_000_000),
        Some("stream") => reply.with_stream(|send| {
            send(b"data: first\n\n");
            thread::sleep(Duration::from_millis(20));
            true
        }),
        _ => reply.with_stream(|send| {
            let megabyte = vec![b'x'; 1_000_000];
            (0..get_download_mb()).for_each(|_| send(&megabyte));
            true
        }),
    }
}

pub(crate) fn run() {
    let (gate, chain) = PayingGate::start_on_chain(&[
        ("payments = 60", "payments = 100_000"),
        ("per_window = 1_000_000", "per_window = 1_000_000_000"),
    ]);
    let settle = create_settler(&chain);
    let seller = MockSeller::start_with_default_terms(move |request, payment| {
        Some(build_response(
            &request.path,
            build_paid_response(settle(payment), json!({})),
        ))
    });
    let agent: Agent = Agent::config_builder()
        .http_status_as_error(false)
        .build()
        .into();
    let served = gate.served();
    let (via, token) = (
        seller.url.replace("http://", "/via/http/"),
        served.read_token("agent"),
    );
    let through_gate = |query: &str| {
        let request = agent.get(format!("{}{via}?{query}", served.service.url));
        request
            .header("authorization", format!("Bearer {token}"))
            .call()
            .unwrap()
    };
    let drain = |response: Response<Body>| {
        assert_eq!(response.status(), 200);
        io::copy(&mut response.into_body().into_reader(), &mut io::sink()).unwrap()
    };
    drain(through_gate("1kB"));
    let header = encode_header_value(&seller.received_payments()[0].0);
    let directly = |query: &str| {
        let url = format!("{}?{query}", seller.url);
        agent
            .get(&url)
            .call()
            .unwrap()
            .body_mut()
            .read_to_vec()
            .unwrap();
        agent
            .get(&url)
            .header("payment-signature", &header)
            .call()
            .unwrap()
    };

    println!("content   direct   through /via (p99)   its syncs   added besides");
    for (query, purchases) in [
        ("1kB", select_size(1000, 3)),
        ("1MB", select_size(200, 2)),
        ("stream", select_size(200, 2)),
    ] {
        // A stream is timed to its first byte.
        let time = |get: &dyn Fn(&str) -> Response<Body>| {
            let start = Instant::now();
            let mut response = get(query);
            response
                .body_mut()
                .as_reader()
                .read_exact(&mut [0])
                .unwrap();
            let first_byte = start.elapsed();
            drain(response);
            let elapsed = if query == "stream" {
                first_byte
            } else {
                start.elapsed()
            };
            // The gate writes its receipt after the response. Pause so that the write does not slow
            // the next round.
            thread::sleep(Duration::from_millis(5));
            elapsed.as_secs_f64() * 1e3
        };
        let mut sync = create_sync_probe(gate.path());
        let rounds: Vec<_> = (0..purchases)
            .map(|_| {
                [
                    time(&directly),
                    time(&through_gate),
                    measure_millis(&mut sync),
                ]
            })
            .collect();
        let Summary {
            direct,
            through,
            through_p99,
            syncs,
        } = Summary::from_rounds(&rounds);
        println!(
            "{query:>7} {direct:>6.2} ms {through:>7.2} ms ({through_p99:>5.2} ms) {syncs:>8.2} ms {:>11.2} ms",
            through - direct - syncs
        );
    }

    let start = Instant::now();
    assert_eq!(
        drain(through_gate("download")),
        get_download_mb() * 1_000_000
    );
    let peak = read_memory_mb(served.service.pid(), "VmHWM").unwrap();
    println!(
        "{} MB in {:.1} s, with a peak of {peak:.0} MB",
        get_download_mb(),
        start.elapsed().as_secs_f64()
    );
}
