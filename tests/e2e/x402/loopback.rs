//! Mock HTTP and DNS servers of a seller, on 127.0.0.1.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Write},
    net::{SocketAddr, TcpListener, UdpSocket},
    sync::{Arc, Mutex},
    thread,
};

#[derive(Clone)]
pub(super) struct MockSite {
    /// `127.0.0.1:PORT`
    pub host: String,
    responses: Arc<Mutex<HashMap<String, String>>>,
    requested_paths: Arc<Mutex<Vec<String>>>,
}

impl MockSite {
    pub(super) fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let site = Self {
            host: listener.local_addr().unwrap().to_string(),
            responses: Arc::default(),
            requested_paths: Arc::default(),
        };
        let server = site.clone();
        thread::spawn(move || {
            // Connections stay open, so a truncated response also stalls the client.
            let mut open_streams = Vec::new();
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let path = head[0].split(' ').nth(1).unwrap();
                server.requested_paths.lock().unwrap().push(path.into());
                let raw_response = server.responses.lock().unwrap().get(path).cloned();
                let raw_response =
                    raw_response.unwrap_or_else(|| format_response("404 Not Found", ""));
                let _ = stream.write_all(raw_response.as_bytes());
                open_streams.push(stream);
            }
        });
        site
    }

    pub(super) fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.host)
    }

    pub(super) fn serve(&self, path: &str, body: impl ToString) {
        self.serve_raw(path, format_response("200 OK", &body.to_string()));
    }

    pub(super) fn serve_raw(&self, path: &str, raw_response: String) {
        self.responses
            .lock()
            .unwrap()
            .insert(path.into(), raw_response);
    }

    /// Returns the paths requested so far.
    pub(super) fn requested_paths(&self) -> Vec<String> {
        self.requested_paths.lock().unwrap().clone()
    }
}

/// Formats an HTTP response. `status` may be followed by additional header lines.
pub(super) fn format_response(status: &str, body: &str) -> String {
    let length = body.len();
    format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}")
}

/// Starts a DNS server that returns the TXT `records` for `name`, and NXDOMAIN for any other name.
pub(super) fn start_dns_server(name: &str, records: Vec<String>) -> SocketAddr {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap();
    let prefix_length = |text: &[u8]| [&[text.len() as u8], text].concat();
    let mut expected_question: Vec<u8> = name
        .split('.')
        .flat_map(|label| prefix_length(label.as_bytes()))
        .collect();
    expected_question.extend([0, 0, 16, 0, 1]);
    thread::spawn(move || {
        let mut query = [0; 1024];
        while let Ok((_, client)) = socket.recv_from(&mut query) {
            let question =
                &query[12..][..query[12..].iter().position(|&byte| byte == 0).unwrap() + 5];
            let (code, records) = if question == expected_question {
                (0, &records[..])
            } else {
                (3, &[][..])
            };
            let header = [
                query[0],
                query[1],
                0x85,
                0x80 | code,
                0,
                1,
                0,
                records.len() as u8,
                0,
                0,
                0,
                0,
            ];
            let mut message = [&header, question].concat();
            for record in records {
                // A long record is split into strings, which the client must concatenate.
                let data: Vec<u8> = record
                    .as_bytes()
                    .chunks(40)
                    .flat_map(prefix_length)
                    .collect();
                message.extend([0xc0, 12, 0, 16, 0, 1, 0, 0, 0, 60]);
                message.extend((data.len() as u16).to_be_bytes());
                message.extend(data);
            }
            socket.send_to(&message, client).unwrap();
        }
    });
    address
}
