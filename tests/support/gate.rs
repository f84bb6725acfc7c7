//! Helpers that run a real `witness gate serve`.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::Barrier,
    thread,
};

use serde_json::{Value, json};

use super::{ProcessOutput, build_witness_command, run_witness, witness::Service};

/// Initializes a gate with a simulated rail in `dir`, and applies each `(from, to)` replacement in
/// `edits` to its policy.
pub(crate) fn init_gate(dir: &Path, flags: &[String], edits: &[(&str, &str)]) {
    ProcessOutput::capture(
        build_witness_command(dir)
            .args(["gate", "init", "--simulated-rail"])
            .args(flags),
    )
    .assert_exit_status(0);
    edit_file(&dir.join("gate-data/policy.toml"), edits);
}

/// Applies each `(from, to)` replacement in `edits` to the file at `path`.
pub(crate) fn edit_file(path: &Path, edits: &[(&str, &str)]) {
    let mut text = fs::read_to_string(path).unwrap();
    for (from, to) in edits {
        assert!(text.contains(from), "{from:?} not found in {text}");
        text = text.replace(from, to);
    }
    fs::write(path, text).unwrap();
}

/// Appends `text` to the policy of the gate in `dir`.
pub(crate) fn extend_policy(dir: &Path, text: &str) {
    let path = dir.join("gate-data/policy.toml");
    fs::write(&path, fs::read_to_string(&path).unwrap() + text).unwrap();
}

/// Adds agents to the gate in `dir`. [`ServedGate::call`] takes their names as roles.
pub(crate) fn add_agents(dir: &Path, names: &[&str]) {
    for name in names {
        run_witness(
            dir,
            [
                "gate",
                "agent",
                "add",
                name,
                "--out",
                &format!("{name}.token"),
            ],
        )
        .assert_exit_status(0);
    }
}

pub(crate) const CALLER_COUNT: usize = 64;

/// Runs `call` on [`CALLER_COUNT`] threads that start simultaneously, and returns their results.
pub(crate) fn call_concurrently<T: Send>(call: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let (barrier, call) = (&Barrier::new(CALLER_COUNT), &call);
    thread::scope(|scope| {
        let callers: Vec<_> = (0..CALLER_COUNT)
            .map(|index| scope.spawn(move || (barrier.wait(), call(index)).1))
            .collect();
        callers
            .into_iter()
            .map(|caller| caller.join().unwrap())
            .collect()
    })
}

/// Returns an order that the policy of [`init_gate`] allows.
pub(crate) fn build_order_json(key: impl ToString, amount: u64) -> Value {
    json!({"idempotencyKey": key.to_string(), "amount": amount.to_string(), "currency": "USD", "payee": "example-shop"})
}

/// The gate process for `dir/gate-data`, on a free port. Dropping it sends SIGKILL.
pub(crate) struct ServedGate {
    pub service: Service,
    dir: PathBuf,
    agent: ureq::Agent,
}

impl ServedGate {
    pub(crate) fn start(dir: &Path) -> Self {
        Self::start_with(dir, &[])
    }

    pub(crate) fn start_with(dir: &Path, flags: &[&str]) -> Self {
        Self::start_with_command(build_witness_command(dir), dir, flags)
    }

    /// Like [`Self::start_with`], but runs the given `witness` command.
    pub(crate) fn start_with_command(mut witness: Command, dir: &Path, flags: &[&str]) -> Self {
        let serve = ["gate", "serve", "--listen", "127.0.0.1:0"];
        Self {
            service: Service::start(witness.args(serve).args(flags)),
            dir: dir.into(),
            agent: ureq::Agent::config_builder()
                .http_status_as_error(false)
                .build()
                .into(),
        }
    }

    /// Returns the token of the role or agent named `role`, or `role` itself if it has no token
    /// file.
    pub(crate) fn read_token(&self, role: &str) -> String {
        let read = |dir| fs::read_to_string(self.dir.join(dir).join(format!("{role}.token")));
        let file = read("gate-data").or_else(|_| read(""));
        file.map_or(role.into(), |token| token.trim().into())
    }

    /// Sends a POST with `body`, or a GET if `body` is null. Returns the status and the response
    /// body, which is null if it is not JSON.
    pub(crate) fn try_call(
        &self,
        role: &str,
        path: &str,
        body: &Value,
    ) -> Result<(u16, Value), ureq::Error> {
        let request = ureq::http::Request::builder()
            .method(if body.is_null() { "GET" } else { "POST" })
            .uri(format!("{}{path}", self.service.url))
            .header("authorization", format!("Bearer {}", self.read_token(role)))
            .header("content-type", "application/json");
        let body = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        let mut response = self.agent.run(request.body(body).unwrap())?;
        let json = serde_json::from_slice(&response.body_mut().read_to_vec()?);
        Ok((response.status().as_u16(), json.unwrap_or_default()))
    }

    pub(crate) fn call(&self, role: &str, path: &str, body: &Value) -> (u16, Value) {
        self.try_call(role, path, body).unwrap()
    }

    /// Sends a POST that waits up to 60 s for an approval, and returns the status and the JSON
    /// body.
    pub(crate) fn call_with_approval_wait(
        &self,
        role: &str,
        path: &str,
        body: &Value,
    ) -> (u16, Value) {
        let request = (self.agent.post(format!("{}{path}", self.service.url)))
            .header("authorization", format!("Bearer {}", self.read_token(role)))
            .header("gate-wait", "60");
        let mut response = request
            .content_type("application/json")
            .send(body.to_string())
            .unwrap();
        (
            response.status().as_u16(),
            serde_json::from_reader(response.body_mut().as_reader()).unwrap(),
        )
    }

    /// Sends `body` to `path` as `role`, and returns the error code, or else the attempt's `state`.
    pub(crate) fn call_for_outcome(&self, role: &str, path: &str, body: &Value) -> String {
        let (_, response) = self.call(role, path, body);
        response["title"]
            .as_str()
            .or(response["state"].as_str())
            .unwrap()
            .into()
    }

    /// Runs `witness gate` with the space-separated `args` in the gate's directory.
    pub(crate) fn run(&self, args: &str) -> ProcessOutput {
        run_witness(&self.dir, ["gate"].into_iter().chain(args.split(' ')))
    }

    pub(crate) fn get_status(&self) -> Value {
        self.call("operator", "/status", &Value::Null).1
    }

    /// Closes the epoch, exports the books, and returns the report of the audit that the export
    /// suggests.
    pub(crate) fn close_and_audit(&self) -> Value {
        run_witness(&self.dir, ["gate", "close"]).assert_exit_status(0);
        wait_until(|| {
            self.get_status()["anchoring"]["waitingEpochs"]
                .as_u64()
                .unwrap_or(0)
                == 0
        });
        export_and_audit(&self.dir, &[])
    }
}

pub(crate) fn export_and_audit(dir: &Path, flags: &[&str]) -> Value {
    for stale_file in ["books", "books.after", "extract.json"] {
        let _ = fs::remove_file(dir.join(stale_file));
    }
    let export = [
        "gate",
        "export",
        "--json",
        "--out",
        "books",
        "--extract",
        "extract.json",
    ];
    let export = run_witness(dir, export.iter().chain(flags))
        .assert_exit_status(0)
        .parse_json();
    let args = export["auditArgs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|arg| arg.as_str().unwrap());
    run_witness(
        dir,
        ["audit", "--json", "--no-witness"].into_iter().chain(args),
    )
    .assert_exit_status(0)
    .parse_json()
}

/// Polls until `condition` is true. Panics on timeout.
#[track_caller]
pub(crate) fn wait_until(mut condition: impl FnMut() -> bool) {
    wait_for_value(|| condition().then_some(()));
}

/// Polls until `poll` returns `Some`, and returns the value. Panics on timeout.
#[track_caller]
pub(crate) fn wait_for_value<T>(mut poll: impl FnMut() -> Option<T>) -> T {
    let start = std::time::Instant::now();
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(
            start.elapsed().as_secs() < 70,
            "timed out after 70 s waiting for the condition"
        );
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
}
