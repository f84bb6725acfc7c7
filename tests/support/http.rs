//! A minimal HTTP server on loopback, whose responses come from a closure.

use std::{
    collections::HashMap,
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
    thread,
};

pub(crate) struct Request {
    pub method: String,
    pub path: String,
    /// The header values, keyed by lowercase name.
    pub headers: HashMap<String, String>,
    pub body: Vec<u8>,
}

#[derive(Clone)]
pub(crate) struct MockResponse {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    pub stream: Option<Arc<Stream>>,
}

/// Sends a body's chunks. Returns `true` to terminate the body, or `false` to close the connection.
type Stream = dyn Fn(&mut dyn FnMut(&[u8])) -> bool + Send + Sync;

impl MockResponse {
    pub(crate) fn new(status: u16, body: impl ToString) -> Self {
        Self {
            status,
            headers: Vec::new(),
            body: body.to_string().into(),
            stream: None,
        }
    }

    /// Replaces the body with the chunks that `stream` sends.
    pub(crate) fn with_stream(
        self,
        stream: impl Fn(&mut dyn FnMut(&[u8])) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self {
            body: Vec::new(),
            stream: Some(Arc::new(stream)),
            ..self
        }
    }

    pub(crate) fn with_header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.push((name.into(), value.to_string()));
        self
    }
}

/// Serves until the process exits, and returns `127.0.0.1:PORT`. If `handler` returns `None`, the
/// connection is closed without a response.
pub(crate) fn serve(
    handler: impl Fn(Request) -> Option<MockResponse> + Send + Sync + 'static,
) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (host, handler) = (
        listener.local_addr().unwrap().to_string(),
        Arc::new(handler),
    );
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let handler = handler.clone();
            thread::spawn(move || serve_connection(&stream, &*handler));
        }
    });
    host
}

fn serve_connection(
    mut stream: &TcpStream,
    handler: &dyn Fn(Request) -> Option<MockResponse>,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut reader = BufReader::new(stream);
    while let Some(response) = read_request(&mut reader).and_then(handler) {
        let framing = match response.stream {
            Some(_) => "transfer-encoding: chunked".into(),
            None => format!("content-length: {}", response.body.len()),
        };
        let mut head = format!("HTTP/1.1 {} \r\n{framing}\r\n", response.status);
        for (name, value) in response.headers {
            head += &format!("{name}: {value}\r\n");
        }
        stream.write_all(&[head.as_bytes(), b"\r\n", &response.body].concat())?;
        if let Some(chunks) = response.stream {
            let mut send = |chunk: &[u8]| {
                let _ = stream.write_all(
                    &[format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat(),
                );
            };
            if !chunks(&mut send) {
                break;
            }
            send(b"");
        }
    }
    Ok(())
}

fn read_request(reader: &mut BufReader<&TcpStream>) -> Option<Request> {
    let mut lines = reader
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty());
    let request_line = lines.next()?;
    let (method, rest) = request_line.split_once(' ')?;
    let parse_header = |line: String| {
        line.split_once(": ")
            .map(|(name, value)| (name.to_lowercase(), value.to_owned()))
    };
    let headers: HashMap<_, _> = lines.filter_map(parse_header).collect();
    let mut body = vec![
        0;
        headers
            .get("content-length")
            .map_or(0, |length| length.parse().unwrap())
    ];
    reader.read_exact(&mut body).ok()?;
    Some(Request {
        method: method.into(),
        path: rest.split(' ').next()?.into(),
        headers,
        body,
    })
}
