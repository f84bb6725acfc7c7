//! A mock log that signs any entries without validation, served as static files on loopback.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
};

use cedulon_core::{
    format::{
        Hash, PublicKey, SecretKey, Signer,
        merkle::{Frontier, leaf_hash},
    },
    scitt::{Policy, Statement},
    tlog::{SignedHead, Tile, TileKind},
};

use crate::support::derive_test_key;

pub(super) const ORIGIN: &str = "dishonest.example";

pub(super) fn create_secret_key() -> SecretKey {
    derive_test_key(200)
}

pub(super) fn derive_public_key() -> PublicKey {
    create_secret_key().public_key()
}

/// Returns the encoded entries of a log: the default policy, followed by `statements`.
pub(super) fn build_log(statements: &[Statement]) -> Vec<Vec<u8>> {
    let policy = Policy::default()
        .to_statement(0, ORIGIN, &create_secret_key())
        .unwrap();
    let entries = std::iter::once(&policy).chain(statements);
    entries.map(|statement| statement.bytes().into()).collect()
}

#[derive(Clone)]
pub(super) struct MockLogServer {
    pub url: String,
    files: Arc<Mutex<HashMap<String, Vec<u8>>>>,
}

impl MockLogServer {
    pub(super) fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let site = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            files: Arc::default(),
        };
        let files = site.files.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let mut reader = BufReader::new(&stream);
                let lines = (&mut reader).lines().map_while(Result::ok);
                let head = lines
                    .take_while(|line| !line.is_empty())
                    .collect::<Vec<_>>()
                    .join("\n");
                let length = head
                    .split("content-length: ")
                    .nth(1)
                    .and_then(|rest| rest.lines().next()?.parse().ok());
                let _ = std::io::Read::read_exact(&mut reader, &mut vec![0; length.unwrap_or(0)]);
                let path = head
                    .split(' ')
                    .nth(1)
                    .unwrap_or_default()
                    .trim_start_matches('/');
                let response = files.lock().unwrap().get(path).cloned();
                let _ = stream.write_all(&response.unwrap_or_else(|| encode_response(404, b"")));
            }
        });
        site
    }

    pub(super) fn set_response(&self, path: &str, status: u16, body: &[u8]) {
        (self.files.lock().unwrap()).insert(path.into(), encode_response(status, body));
    }

    pub(super) fn flip_last_bit(&self, path: &str) {
        *self
            .files
            .lock()
            .unwrap()
            .get_mut(path)
            .unwrap()
            .last_mut()
            .unwrap() ^= 1;
    }

    /// Serves the tree head and tiles of `log`, overwriting previous responses. Returns the root
    /// hash.
    pub(super) fn publish(&self, log: &[Vec<u8>], signer: &dyn Signer) -> Hash {
        let ids: Vec<_> = log.iter().map(|statement| Hash::of(statement)).collect();
        let (mut frontier, mut levels) = (Frontier::default(), vec![Vec::new(); 64]);
        for id in &ids {
            frontier.push(leaf_hash(&id.0), |node, hash| {
                levels[node.level as usize].push(hash)
            });
        }
        let (size, root) = (frontier.size(), frontier.to_tree().root());
        for kind in [
            TileKind::Statements,
            TileKind::Entries,
            TileKind::Hashes(0),
            TileKind::Hashes(1),
        ] {
            for tile in (0..)
                .step_by(256)
                .map_while(|start| Tile::containing(kind, start, size))
            {
                let range = tile.range().start as usize..tile.range().end as usize;
                let body = match kind {
                    TileKind::Statements => {
                        Tile::encode_statements(log[range].iter().map(Vec::as_slice))
                    }
                    TileKind::Entries => Tile::encode_entries(ids[range].to_vec()),
                    _ => Tile::encode_hashes(levels[kind.level() as usize][range].to_vec()),
                };
                self.set_response(&tile.to_string(), 200, &body);
            }
        }
        let head = SignedHead::sign(ORIGIN, size, root, signer).unwrap();
        self.set_response("checkpoint", 200, head.to_string().as_bytes());
        root
    }
}

pub(super) fn encode_response(status: u16, body: &[u8]) -> Vec<u8> {
    let length = body.len();
    let head =
        format!("HTTP/1.1 {status} \r\nconnection: close\r\ncontent-length: {length}\r\n\r\n");
    [head.as_bytes(), body].concat()
}
