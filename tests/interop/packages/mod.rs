//! The Python and JavaScript packages, as `.ci/steps/packages.sh` installs them outside the checkout.

mod anchoring;
mod checks;
mod readmes;
mod vectors;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};

use crate::support::{ProcessOutput, repository_path, state_directory_in};

#[derive(Debug, Clone, Copy)]
enum Package {
    Python,
    Node,
}

const PACKAGES: [Package; 2] = [Package::Python, Package::Node];

fn resolve_installed_path(path: &str) -> PathBuf {
    let root = repository_path("target/interop/packages").canonicalize();
    root.expect("run .ci/steps/packages.sh").join(path)
}

impl Package {
    /// Builds a command that runs the package's interpreter in `dir`, with the same state directory
    /// as the commands run there.
    fn interpreter_command(self, dir: &Path) -> Command {
        let mut command = Command::new(match self {
            Self::Python => resolve_installed_path("python/bin/python"),
            Self::Node => "node".into(),
        });
        (command.current_dir(dir)).env("WITNESS_STATE", state_directory_in(dir));
        command
    }

    /// Builds a command that runs the test program `name`, from `python/` or `node/`.
    fn program_command(self, dir: &Path, name: &str) -> Command {
        let mut command = self.interpreter_command(dir);
        command.arg(match self {
            Self::Python => repository_path(&format!("tests/interop/packages/python/{name}.py")),
            Self::Node => resolve_installed_path(&format!("node/dist/{name}.js")),
        });
        command
    }

    /// Executes each `[function, arguments, options]` in `calls`. Each outcome has a `result`, or
    /// an error's `code`, `message` and `report`.
    fn call_all(self, dir: &Path, calls: &[Value]) -> Vec<Value> {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, json!(calls).to_string()).unwrap();
        let name = match self {
            Self::Python => "package_calls",
            Self::Node => "calls",
        };
        let run = ProcessOutput::capture(self.program_command(dir, name).arg(file.path()))
            .assert_exit_status(0);
        let outcomes: Vec<Value> = serde_json::from_value(run.parse_json()).unwrap();
        assert_eq!(outcomes.len(), calls.len());
        outcomes
    }

    fn call(self, dir: &Path, call: Value) -> Value {
        self.call_all(dir, &[call]).remove(0)
    }

    #[track_caller]
    fn expect_result(self, dir: &Path, call: Value) -> Value {
        let mut outcome = self.call(dir, call);
        assert!(outcome["code"].is_null(), "{self:?}: {outcome:#}");
        outcome["result"].take()
    }

    #[track_caller]
    fn expect_error(self, dir: &Path, call: Value, code: &str) -> Value {
        let outcome = self.call(dir, call);
        assert_eq!(outcome["code"], code, "{self:?}: {outcome:#}");
        outcome
    }
}

fn bytes_argument(bytes: &[u8]) -> Value {
    hex_argument(&const_hex::encode(bytes).into())
}

fn hex_argument(hex: &Value) -> Value {
    json!({"$hex": hex})
}

fn file_argument(path: impl AsRef<Path>) -> Value {
    json!({"$file": path.as_ref()})
}
