//! `HTTPS_PROXY` and `NO_PROXY`. Every address here is on loopback.

use std::sync::{Arc, Mutex};

use serde_json::json;

use super::create_settling_handler;
use crate::support::{
    http::{self, MockResponse},
    paying::{MockSeller, PayingGate},
};

#[test]
fn https_uses_the_proxy_unless_the_host_is_exempt_or_resolves_to_a_private_address() {
    let (mut gate, chain) = PayingGate::start_on_chain(&[]);
    let tunnels = Arc::new(Mutex::new(Vec::new()));
    let proxy_tunnels = tunnels.clone();
    let proxy = http::serve(move |request| {
        proxy_tunnels
            .lock()
            .unwrap()
            .push(format!("{} {}", request.method, request.path));
        Some(MockResponse::new(502, ""))
    });
    // This server closes every connection without a response.
    let host = http::serve(|_| None);
    let mut get_error_title = |no_proxy: &str, host: &str| {
        let other_variables =
            ["ALL_PROXY", "HTTP_PROXY"].map(|name| (name, format!("http://{host}")));
        gate.env = [
            ("HTTPS_PROXY", format!("http://{proxy}")),
            ("NO_PROXY", no_proxy.into()),
        ]
        .into_iter()
        .chain(other_variables)
        .collect();
        gate.crash_and_restart();
        gate.pay(json!({"url": format!("https://{host}/")})).1["title"].take()
    };
    assert_eq!(get_error_title(&host, &host), "seller-unavailable");
    assert_eq!(
        get_error_title("", &host.replace("127.0.0.1", "localhost")),
        "url-refused"
    );
    assert!(tunnels.lock().unwrap().is_empty());
    assert_eq!(get_error_title("", &host), "seller-unavailable");
    assert_eq!(*tunnels.lock().unwrap(), [format!("CONNECT {host}")]);
    assert!(
        gate.served()
            .service
            .log()
            .contains("the proxy must reject any others")
    );

    // Plain HTTP to an allowed seller and to the node does not use the proxy.
    let seller = MockSeller::start_with_default_terms(create_settling_handler(&chain));
    assert_eq!(gate.pay(json!({"url": seller.url})).1["state"], "settled");
}
