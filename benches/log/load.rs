//! A closed-loop HTTP/1.1 load generator. It shares the machine with the server, so it minimizes
//! its own CPU use.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::Instant,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    task::{JoinSet, LocalSet},
};

use crate::measure;

/// The server under load.
pub(crate) struct Target {
    pub url: ureq::http::Uri,
    pub pid: Option<u32>,
    /// Replicas that share the connections with this server.
    pub others: Vec<Target>,
}

pub(crate) struct Outcome {
    pub per_second: f64,
    /// Server CPU time per request; NaN if the server's pid is unknown.
    pub cpu_micros: f64,
    pub median_ms: f64,
    pub p99_ms: f64,
}

impl Target {
    /// Encodes a POST of `body` to `path`, relative to the path of `self.url`.
    pub(crate) fn post(&self, path: &str, content_type: &str, body: &[u8]) -> Vec<u8> {
        let headers = format!(
            "content-type: {content_type}\r\ncontent-length: {}\r\n",
            body.len()
        );
        [&self.encode_head("POST", path, &headers), body].concat()
    }

    pub(crate) fn get(&self, path: &str) -> Vec<u8> {
        self.encode_head("GET", path, "")
    }

    /// Sends each request until it succeeds. Panics on any status other than 200, 201 or 409.
    pub(crate) fn run(&self, requests: Vec<Vec<u8>>, connections: usize) -> Outcome {
        let count = requests.len();
        let work = Rc::new(RequestQueue {
            requests,
            next: Cell::new(0),
            latencies: RefCell::new(Vec::with_capacity(count)),
        });
        let targets = || std::iter::once(self).chain(&self.others);
        let cpu = || {
            targets()
                .map(|target| target.pid.map_or(f64::NAN, measure::read_cpu_micros))
                .sum::<f64>()
        };
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_io()
            .build()
            .unwrap();
        let (seconds, cpu_micros) = LocalSet::new().block_on(&runtime, async {
            let mut streams = Vec::new();
            for target in targets().cycle().take(connections) {
                streams.push(TcpStream::connect(target.authority()).await.unwrap());
            }
            let (start, cpu_before, mut clients) = (Instant::now(), cpu(), JoinSet::new());
            for stream in streams {
                clients.spawn_local(work.clone().send_requests(stream));
            }
            clients.join_all().await;
            (start.elapsed().as_secs_f64(), cpu() - cpu_before)
        });
        let mut latencies = work.latencies.take();
        Outcome {
            per_second: count as f64 / seconds,
            cpu_micros: cpu_micros / count as f64,
            median_ms: measure::percentile(&mut latencies, 0.5),
            p99_ms: measure::percentile(&mut latencies, 0.99),
        }
    }

    fn encode_head(&self, method: &str, path: &str, headers: &str) -> Vec<u8> {
        let base = self.url.path().trim_end_matches('/');
        format!(
            "{method} {base}{path} HTTP/1.1\r\nhost: {}\r\n{headers}\r\n",
            self.authority()
        )
        .into_bytes()
    }

    fn authority(&self) -> &str {
        self.url
            .authority()
            .expect("a URL with a host and a port")
            .as_str()
    }
}

struct RequestQueue {
    requests: Vec<Vec<u8>>,
    next: Cell<usize>,
    latencies: RefCell<Vec<f64>>,
}

impl RequestQueue {
    async fn send_requests(self: Rc<Self>, mut stream: TcpStream) {
        stream.set_nodelay(true).unwrap();
        let mut response = Vec::with_capacity(4096);
        while let Some(request) = self.requests.get(self.next.replace(self.next.get() + 1)) {
            let start = Instant::now();
            // A checkpoint that arrives before its predecessor gets a 409. Retry, as a gate would.
            for attempt in 0.. {
                stream.write_all(request).await.unwrap();
                response.clear();
                let mut length = None;
                while length.is_none_or(|length| response.len() < length) {
                    let bytes_read = stream.read_buf(&mut response).await.unwrap();
                    assert!(bytes_read > 0, "the server closed a connection");
                    length = length.or_else(|| parse_response_length(&response));
                }
                if !response.starts_with(b"HTTP/1.1 409") {
                    break;
                }
                assert!(attempt < 10_000, "{}", String::from_utf8_lossy(&response));
            }
            self.latencies
                .borrow_mut()
                .push(start.elapsed().as_secs_f64() * 1e3);
        }
    }
}

fn parse_response_length(bytes: &[u8]) -> Option<usize> {
    let mut headers = [httparse::EMPTY_HEADER; 16];
    let mut response = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(head) = response.parse(bytes).unwrap() else {
        return None;
    };
    assert!(
        matches!(response.code, Some(200 | 201 | 409)),
        "{}",
        String::from_utf8_lossy(bytes)
    );
    let length = response
        .headers
        .iter()
        .find(|header| header.name.eq_ignore_ascii_case("content-length"));
    Some(
        head + str::from_utf8(length.expect("a content-length").value)
            .unwrap()
            .parse::<usize>()
            .unwrap(),
    )
}
