use std::{
    io::{self, BufRead, BufReader, Write},
    net::TcpListener,
    sync::mpsc::{self, Receiver},
    thread,
    time::Duration,
};

use super::{FetchError, FetchLimits, Fetcher, http::Request};

fn create_fetcher(allowed_host: &str, timeout_ms: u64) -> Fetcher {
    Fetcher::new(FetchLimits {
        allowed_hosts: vec![allowed_host.into()],
        idle_timeout: Duration::from_millis(timeout_ms),
        total_timeout: None,
    })
}

fn send_get(fetcher: &Fetcher, url: &str) -> Result<(u16, io::Result<String>), FetchError> {
    let response = fetcher.send(Request::get(url).body(&[][..]).unwrap())?;
    Ok((
        response.status().as_u16(),
        io::read_to_string(response.into_body()),
    ))
}

/// Starts a server with a fixed response. Returns its URL and a channel with a message per request.
fn start_server(status: &'static str, length: usize, body: &'static str) -> (String, Receiver<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let (request_sender, requests) = mpsc::channel();
    thread::spawn(move || {
        // Connections stay open, so a truncated response causes a read timeout.
        let mut open_streams = Vec::new();
        for mut stream in listener.incoming().flatten() {
            let mut lines = BufReader::new(&stream).lines().map_while(Result::ok);
            lines.find(String::is_empty);
            let _ = request_sender.send(());
            let _ = write!(
                stream,
                "HTTP/1.1 {status}\r\ncontent-length: {length}\r\n\r\n{body}"
            );
            open_streams.push(stream);
        }
    });
    (url, requests)
}

#[test]
fn a_private_address_is_reached_only_under_an_allowed_name() {
    let (url, requests) = start_server("200 OK", 5, "hello");
    let by_name = url.replace("127.0.0.1", "localhost");
    for (allowed_host, url) in [("seller.example", &url), ("127.0.0.1", &by_name)] {
        let error = send_get(&create_fetcher(allowed_host, 30_000), url).unwrap_err();
        assert!(matches!(error, FetchError::Rejected { .. }), "{error}");
    }
    assert_eq!(requests.try_iter().count(), 0);
    let response = send_get(&create_fetcher("127.0.0.1", 30_000), &url).unwrap();
    assert_eq!(response.1.unwrap(), "hello");
}

#[test]
fn a_redirect_is_returned_without_being_followed() {
    let (url, requests) = start_server("302 Found\r\nlocation: /elsewhere", 0, "");
    assert_eq!(
        send_get(&create_fetcher("127.0.0.1", 30_000), &url)
            .unwrap()
            .0,
        302
    );
    assert_eq!(requests.try_iter().count(), 1);
}

#[test]
fn a_stalled_body_times_out() {
    let (_, body) = send_get(
        &create_fetcher("127.0.0.1", 200),
        &start_server("200 OK", 5, "1").0,
    )
    .unwrap();
    assert!(body.unwrap_err().to_string().contains("timeout"));
}

#[test]
fn a_relative_url_is_rejected() {
    let result = send_get(&create_fetcher("127.0.0.1", 30_000), "/relative");
    assert!(matches!(result, Err(FetchError::BadUrl)));
}
