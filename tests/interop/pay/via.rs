//! Unmodified clients buy through `/via` from the SDK's seller, over TLS.

use std::{
    collections::BTreeSet,
    fs,
    path::Path,
    process::Command,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use serde_json::json;

use super::{MarketFixture, decode_payload};
use crate::support::{ProcessOutput, gate::wait_for_value, repository_path};

const PURCHASES: u64 = 200;

impl MarketFixture {
    /// Returns the seller's URL through the gate.
    fn via_url(&self) -> String {
        let seller = self.tls_seller_url.replace("://", "/");
        format!("{}/via/{seller}", self.gate.served().service.url)
    }
}

#[test]
fn the_openai_client_streams_a_paid_response() {
    let market = MarketFixture::start();
    let run = ProcessOutput::capture(
        Command::new(repository_path("target/interop/python/bin/python"))
            .arg(repository_path("tests/interop/python/openai_agent.py"))
            .arg("paid means delivered")
            .env("OPENAI_BASE_URL", format!("{}/v1", market.via_url()))
            .env("OPENAI_API_KEY", market.gate.served().read_token("agent")),
    );
    assert_eq!(
        run.assert_exit_status(0).parse_json(),
        json!(["paid", "means", "delivered"])
    );
    wait_for_value(|| {
        Some(()).filter(|()| {
            market.gate.run("gate status --json").parse_json()["openAttempts"] == json!([])
        })
    });
    market.assert_unconditional_pass(1);
}

/// Returns the body that the seller serves at `/goods/{number}`.
fn expected_content(number: u64) -> String {
    format!("start of {number};{};end of {number}.", "x".repeat(100_000))
}

/// Returns the attempt's nonce and the body, or `None` if the gate is down or `timeout` expires.
fn buy(via: &str, token: &str, number: u64, timeout: Duration) -> Option<(String, String)> {
    let config = ureq::Agent::config_builder()
        .timeout_global(Some(timeout))
        .http_status_as_error(false);
    let request = config
        .build()
        .new_agent()
        .get(format!("{via}/goods/{number}"));
    let request = request.header("authorization", format!("Bearer {token}"));
    let mut response = request
        .header("idempotency-key", number.to_string())
        .call()
        .ok()?;
    let nonce = response
        .headers()
        .get("gate-attempt")?
        .to_str()
        .unwrap()
        .to_owned();
    // Return the partial body of a truncated response too.
    let mut body = Vec::new();
    let _ = std::io::Read::read_to_end(&mut response.body_mut().as_reader(), &mut body);
    Some((nonce, String::from_utf8(body).unwrap()))
}

/// Adds to `numbers` each purchase whose complete content is in a file under `path`.
fn collect_stored_purchases(path: &Path, numbers: &mut BTreeSet<u64>) {
    if path.is_dir() {
        return fs::read_dir(path)
            .unwrap()
            .for_each(|entry| collect_stored_purchases(&entry.unwrap().path(), numbers));
    }
    let bytes = fs::read(path).unwrap();
    let text = String::from_utf8_lossy(&bytes);
    let number = text
        .rsplit_once(";end of ")
        .and_then(|(_, end)| end.split_once('.')?.0.parse().ok());
    numbers.extend(number.filter(|&number| text.contains(&expected_content(number))));
}

#[test]
fn disconnects_and_crashes_cause_no_double_payment_or_lost_content() {
    let mut market = MarketFixture::start();
    let (via, token) = (
        Mutex::new(market.via_url()),
        market.gate.served().read_token("agent"),
    );
    let (next, mut on_disk, mut kills) = (AtomicU64::new(0), BTreeSet::new(), 0);
    let buy_with_retries = |number| {
        wait_for_value(|| {
            let via = via.lock().unwrap().clone();
            buy(&via, &token, number, Duration::from_secs(20))
        })
    };
    let caller = |seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        while let number @ ..PURCHASES = next.fetch_add(1, Relaxed) {
            let (via, timeout) = (
                via.lock().unwrap().clone(),
                Duration::from_millis(rng.u64(1..250)),
            );
            buy(&via, &token, number, timeout);
            buy_with_retries(number);
        }
    };
    thread::scope(|scope| {
        let callers: Vec<_> = (0..4)
            .map(|seed| scope.spawn(move || caller(seed)))
            .collect();
        let mut rng = fastrand::Rng::with_seed(15);
        while !callers.iter().all(|caller| caller.is_finished()) {
            // Count purchases instead of time, so that the number of kills is independent of
            // machine speed.
            let kill_after = next.load(Relaxed) + rng.u64(3..20);
            while next.load(Relaxed) < kill_after
                && !callers.iter().all(|caller| caller.is_finished())
            {
                thread::sleep(Duration::from_millis(rng.u64(1..60)));
            }
            market.gate.crash();
            collect_stored_purchases(&market.gate.path().join("gate-data"), &mut on_disk);
            market.gate.start(&market.rpc);
            *via.lock().unwrap() = market.via_url();
            kills += 1;
        }
    });

    let mut collected = BTreeSet::new();
    for number in 0..PURCHASES {
        let (nonce, body) = buy_with_retries(number);
        collected.extend((body == expected_content(number)).then_some(number));
        market
            .gate
            .wait_for_outcome(&json!({"request": {"nonce": nonce}}));
    }
    let lost: Vec<_> = on_disk.difference(&collected).collect();
    assert!(lost.is_empty(), "{lost:?}");
    println!(
        "{kills} kills; {} complete on disk; {} collected",
        on_disk.len(),
        collected.len()
    );
    assert!(kills >= 10 && on_disk.len() as u64 > PURCHASES / 2);

    let (audit, rows) = market.audit("after-kills");
    let report = audit.assert_exit_status(0).parse_json();
    assert_eq!(
        [&report["guarantee"], &report["suppression"]],
        ["unconditional", "ruled-out"]
    );
    let is_paid = |header: &&String| {
        let payload = decode_payload(header);
        let nonce = payload["authorization"]["nonce"].as_str().unwrap();
        rows.iter()
            .any(|row| row["ref"].as_str().unwrap().ends_with(nonce))
    };
    let payments: Vec<_> = (0..PURCHASES)
        .map(|number| {
            market
                .fetch_payment_headers(&format!("/goods/{number}"))
                .iter()
                .filter(is_paid)
                .count()
        })
        .collect();
    assert!(payments.iter().all(|&count| count <= 1), "{payments:?}");
    assert_eq!(payments.iter().sum::<usize>(), rows.len());
    assert!(
        collected
            .iter()
            .all(|&number| payments[number as usize] == 1)
    );
}
