//! The headers that `/via` forwards, drops and rewrites.

use super::{
    content::build_http_client,
    via::{get_header, post_via},
};
use crate::support::{
    http::MockResponse,
    paying::{MockSeller, PayingGate},
};

#[test]
fn headers_listed_in_connection_are_not_forwarded_in_either_direction() {
    let (gate, _chain) = PayingGate::start_on_chain(&[]);
    let seller = MockSeller::start(
        |request| {
            let names = ["x-first", "x-second", "x-forward"];
            let received = names.map(|name| request.headers.contains_key(name));
            MockResponse::new(200, "")
                .with_header("connection", "keep-alive, X-Hop")
                .with_header("x-hop", "1")
                .with_header("x-received", format!("{received:?}"))
        },
        |_, _| None,
    );
    let headers = [
        ("connection", "keep-alive, X-First"),
        ("connection", "x-second"),
        ("x-first", "1"),
        ("x-second", "2"),
        ("x-forward", "3"),
    ];
    let response = post_via(&gate, &seller.url, &headers);
    assert_eq!(
        [
            get_header(&response, "x-received"),
            get_header(&response, "x-hop")
        ],
        [Some("[false, false, true]"), None]
    );
}

#[test]
fn a_client_follows_a_link_header_through_the_gate() {
    let (gate, _chain) = PayingGate::start_on_chain(&[]);
    let seller = MockSeller::start(
        |request| {
            let link = format!(
                "<http://{}/goods?page=2>; rel=next",
                request.headers["host"]
            );
            MockResponse::new(200, &request.path).with_header("link", link)
        },
        |_, _| None,
    );
    let response = post_via(&gate, &seller.url, &[]);
    let link = get_header(&response, "link").unwrap();
    let next_url = link[1..].strip_suffix(">; rel=next").unwrap();
    assert!(next_url.starts_with(&format!("{}/via/", gate.served().service.url)));
    let authorization = format!("Bearer {}", gate.served().read_token("agent"));
    let request = build_http_client(None).get(next_url);
    let next_page = request.header("authorization", authorization).call();
    let body = next_page.unwrap().body_mut().read_to_string().unwrap();
    assert_eq!(body, "/goods?page=2");
}
