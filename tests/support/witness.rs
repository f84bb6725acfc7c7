//! Helpers that run a real `witness serve` and build statements for it.

use std::{
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex},
};

use cedulon_client::Client;
use cedulon_core::{
    format::{Hash, PublicKey, Signer},
    objects::{Checkpoint, Signed},
    scitt::{Statement, wire},
};
use cedulon_storage::state::StateDirectory;

/// A process that logs `listening` with its URL. It is killed when dropped.
pub(crate) struct Service {
    pub url: String,
    child: Child,
    log: Arc<Mutex<String>>,
}

impl Service {
    pub(crate) fn start(command: &mut Command) -> Self {
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap())
            .lines()
            .map_while(Result::ok);
        let mut startup_log = String::new();
        let url = lines.find_map(|line| {
            startup_log += &line;
            Some(
                serde_json::from_str::<serde_json::Value>(&line).ok()?["url"]
                    .as_str()?
                    .to_owned(),
            )
        });
        let service = Self {
            url: url.unwrap_or_default(),
            child,
            log: Arc::new(Mutex::new(startup_log)),
        };
        assert!(
            !service.url.is_empty(),
            "{command:?} did not start: {}",
            service.log()
        );
        let log = service.log.clone();
        std::thread::spawn(move || lines.for_each(|line| *log.lock().unwrap() += &line));
        service
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Returns the process's standard error so far.
    pub(crate) fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    /// Waits until the log contains `text`. Panics after 30 s.
    pub(crate) fn wait_for_log(&self, text: &str) {
        let start = std::time::Instant::now();
        while !self.log().contains(text) {
            assert!(
                start.elapsed().as_secs() < 30,
                "timed out after 30 s waiting for {text:?} in the log: {}",
                self.log()
            );
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
    }

    pub(crate) fn send_signal(&self, name: &str) {
        super::ProcessOutput::capture(
            Command::new("sh").args(["-c", &format!("kill -s {name} {}", self.pid())]),
        )
        .assert_exit_status(0);
    }

    /// Sends SIGTERM, and asserts that the process exits with status 0.
    pub(crate) fn stop(mut self) {
        self.send_signal("TERM");
        assert_eq!(self.child.wait().unwrap().code(), Some(0), "{}", self.log());
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// `witness serve` on a free port. Dropping it sends SIGKILL.
pub(crate) struct Witness {
    pub service: Service,
    pub url: String,
    pub key: PublicKey,
    pub data_directory: PathBuf,
}

/// An HTTP response with a buffered body.
pub(crate) type BufferedResponse = ureq::http::Response<Vec<u8>>;

impl Witness {
    /// Serves `dir/witness-data`.
    pub(crate) fn start(dir: &Path, args: &[&str]) -> Self {
        let mut command = super::build_witness_command(dir);
        command.envs(
            super::postgres::create_test_database_url(&dir.join("witness-data"))
                .map(|url| ("WITNESS_DATABASE", url)),
        );
        Self::start_with_command(command, dir, args)
    }

    /// Like [`Self::start`], but runs the given `command`.
    pub(crate) fn start_with_command(mut command: Command, dir: &Path, args: &[&str]) -> Self {
        let service = Service::start(
            command
                .args(["serve", "--listen", "127.0.0.1:0"])
                .args(args),
        );
        let data = dir.join("witness-data");
        let key = std::fs::read_to_string(data.join("witness.pub"))
            .unwrap()
            .parse()
            .unwrap();
        Self {
            url: service.url.clone(),
            service,
            key,
            data_directory: data,
        }
    }

    pub(crate) fn stop(self) {
        self.service.stop();
    }

    pub(crate) fn client(&self) -> Client {
        let state = StateDirectory::new(self.data_directory.with_file_name(".client-state"));
        Client::new(&self.url, self.key).unwrap().with_state(state)
    }

    /// Returns `args` followed by this witness's `--witness` and `--witness-key` flags.
    pub(crate) fn append_witness_flags(&self, args: &[&str]) -> Vec<String> {
        let flags = [
            "--witness",
            &self.url,
            "--witness-key",
            &self.key.to_string(),
        ]
        .map(String::from);
        args.iter()
            .map(|arg| arg.to_string())
            .chain(flags)
            .collect()
    }

    pub(crate) fn get(&self, path: &str) -> BufferedResponse {
        self.request("GET", path, &[], b"")
    }

    pub(crate) fn post(&self, statement: &[u8]) -> BufferedResponse {
        self.request(
            "POST",
            "/entries",
            &[("content-type", wire::COSE)],
            statement,
        )
    }

    pub(crate) fn request(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> BufferedResponse {
        let agent: ureq::Agent = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .build()
            .into();
        let request = ureq::http::Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.url));
        let request = headers.iter().fold(request, |request, (name, value)| {
            request.header(*name, *value)
        });
        agent
            .run(request.body(body).unwrap())
            .unwrap()
            .map(|mut body| body.read_to_vec().unwrap())
    }
}

/// Returns a hash envelope that is unique to `number`.
pub(crate) fn sign_test_envelope(signer: &dyn Signer, number: u64) -> Statement {
    Statement::sign_hash_envelope(Hash::of(&number.to_le_bytes()), None, signer).unwrap()
}

/// Returns a chain of hourly checkpoints. Two chains diverge at the first epoch whose `totals`
/// differ.
pub(crate) fn sign_checkpoint_chain(
    signer: &dyn Signer,
    first_epoch: u64,
    totals: &[u64],
) -> Vec<Signed<Checkpoint>> {
    let mut chain: Vec<Signed<Checkpoint>> = Vec::new();
    for (epoch, total) in (first_epoch..).zip(totals) {
        let start_ms = 1_700_000_000_000 + epoch * 3_600_000;
        let claims = Checkpoint {
            epoch,
            start_ms,
            end_ms: start_ms + 3_600_000,
            receipt_count: 0,
            chain_head_hash: None,
            totals: Some([("USD".into(), total.to_string())].into()),
            prev_checkpoint_hash: chain.last().map(|previous| previous.hash().to_string()),
        };
        chain.push(Signed::sign(claims, signer).unwrap());
    }
    chain
}

/// Returns the anchors of [`sign_checkpoint_chain`].
pub(crate) fn sign_anchor_chain(
    signer: &dyn Signer,
    first_epoch: u64,
    totals: &[u64],
) -> Vec<Statement> {
    let anchor = |checkpoint| Statement::sign_checkpoint_anchor(checkpoint, signer).unwrap();
    sign_checkpoint_chain(signer, first_epoch, totals)
        .iter()
        .map(anchor)
        .collect()
}
