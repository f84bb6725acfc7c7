//! PostgreSQL for tests and benchmarks, on loopback.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    process::{Child, Command},
};

use cedulon_core::format::Hash;
use postgres::{Client, NoTls};

use super::{ProcessOutput, tlog::poll_until_some};

/// Returns the URL of a schema dedicated to the data directory `data`, if `WITNESS_TEST_DATABASE`
/// is set.
pub(crate) fn create_test_database_url(data: &Path) -> Option<String> {
    let server = std::env::var("WITNESS_TEST_DATABASE").ok()?;
    Some(create_schema(
        &server,
        &format!(
            "test_{}",
            &Hash::of(data.as_os_str().as_encoded_bytes()).to_string()[..24]
        ),
    ))
}

/// Creates `schema` on `server` if it is missing, and returns its URL.
pub(crate) fn create_schema(server: &str, schema: &str) -> String {
    execute_sql(server, &format!("CREATE SCHEMA IF NOT EXISTS {schema}"));
    format!("{server}?options=-csearch_path%3D{schema}")
}

pub(crate) fn execute_sql(url: &str, statements: &str) {
    Client::connect(url, NoTls)
        .unwrap()
        .batch_execute(statements)
        .unwrap();
}

/// A server dedicated to one test, which may crash and restart it. Its password is `PASSWORD`.
pub(crate) struct Cluster {
    pub url: String,
    pub dir: tempfile::TempDir,
    pub port: u16,
}

pub(crate) const PASSWORD: &str = "fake-database-password";

impl Cluster {
    fn new_uninitialized() -> Self {
        let (dir, port) = (tempfile::tempdir().unwrap(), find_free_port());
        fs::set_permissions(dir.path(), fs::Permissions::from_mode(0o777)).unwrap();
        let url = format!("postgres://witness:{PASSWORD}@127.0.0.1:{port}/postgres");
        Self { url, dir, port }
    }

    pub(crate) fn start() -> Self {
        let cluster = Self::new_uninitialized();
        fs::write(cluster.dir.path().join("password"), PASSWORD).unwrap();
        cluster
            .run(
                &find_postgres_binary("initdb"),
                &[
                    "-D",
                    "data",
                    "-U",
                    "witness",
                    "--pwfile",
                    "password",
                    "-A",
                    "scram-sha-256",
                    "--no-sync",
                ],
            )
            .assert_exit_status(0);
        cluster.start_server("");
        cluster
    }

    /// Starts a standby that streams from this server.
    pub(crate) fn start_standby(&self) -> Self {
        let standby = Self::new_uninitialized();
        let backup_args = [
            "-d",
            &self.url,
            "-D",
            "data",
            "-R",
            "-c",
            "fast",
            "--no-sync",
        ];
        standby
            .run(&find_postgres_binary("pg_basebackup"), &backup_args)
            .assert_exit_status(0);
        standby.start_server("");
        standby
    }

    pub(crate) fn promote(&self) {
        self.run(
            &find_postgres_binary("pg_ctl"),
            &["promote", "-w", "-D", "data"],
        )
        .assert_exit_status(0);
    }

    /// Returns a multi-host URL that lists both this server and `other`.
    pub(crate) fn multi_host_url(&self, other: &Self) -> String {
        self.url
            .replace('@', &format!("@127.0.0.1:{},", other.port))
    }

    /// Changes a setting of the running server.
    pub(crate) fn set_parameter(&self, name: &str, value: &str) {
        execute_sql(&self.url, &format!("ALTER SYSTEM SET {name} = '{value}'"));
        execute_sql(&self.url, "SELECT pg_reload_conf(), pg_sleep(0.5)");
    }

    /// Starts the server with the additional command-line `options`.
    pub(crate) fn start_server(&self, options: &str) {
        let options = format!("-h 127.0.0.1 -p {} -k '' {options}", self.port);
        self.run(
            &find_postgres_binary("pg_ctl"),
            &["start", "-w", "-D", "data", "-l", "log", "-o", &options],
        )
        .assert_exit_status(0);
    }

    /// Stops the server in immediate mode, which simulates a crash.
    pub(crate) fn crash(&self) {
        self.run(
            &find_postgres_binary("pg_ctl"),
            &["stop", "-D", "data", "-m", "immediate"],
        );
    }

    /// Returns the PID of the postmaster, the parent of all other server processes.
    pub(crate) fn pid(&self) -> u32 {
        fs::read_to_string(self.dir.path().join("data/postmaster.pid"))
            .unwrap()
            .lines()
            .next()
            .unwrap()
            .parse()
            .unwrap()
    }

    /// Runs `program` in the cluster's directory as the server's user, since PostgreSQL does not
    /// run as root.
    pub(crate) fn run(&self, program: &Path, args: &[&str]) -> ProcessOutput {
        ProcessOutput::capture(&mut self.build_command(program, args))
    }

    /// Spawns `program` as [`Self::run`] does, and waits until it listens on `port`.
    pub(crate) fn spawn(&self, program: &Path, args: &[&str], port: u16) -> BackgroundProcess {
        let running = BackgroundProcess(self.build_command(program, args).spawn().unwrap());
        poll_until_some(|| TcpStream::connect(("127.0.0.1", port)).ok());
        running
    }

    fn build_command(&self, program: &Path, args: &[&str]) -> Command {
        let is_root = self.dir.path().metadata().unwrap().uid() == 0;
        let mut command = Command::new(if is_root { "setpriv" } else { "env" });
        command.args(
            [
                "--reuid",
                "postgres",
                "--regid",
                "postgres",
                "--init-groups",
            ]
            .iter()
            .filter(|_| is_root),
        );
        command.arg(program).args(args).current_dir(self.dir.path());
        command
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.crash();
    }
}

/// A process that is killed when dropped.
pub(crate) struct BackgroundProcess(Child);

impl Drop for BackgroundProcess {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub(crate) fn find_free_port() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.local_addr().unwrap().port()
}

fn find_postgres_binary(name: &str) -> PathBuf {
    let versions =
        fs::read_dir("/usr/lib/postgresql").expect("Debian's postgresql package is needed");
    versions
        .map(|version| version.unwrap().path().join("bin").join(name))
        .filter(|path| path.exists())
        .max()
        .unwrap()
}
