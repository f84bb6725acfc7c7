//! The native module of the Python package. `cedulon_witness/__init__.py` is its only caller.

use std::panic::{AssertUnwindSafe, catch_unwind};

use cedulon_client::Client;
use pyo3::{prelude::*, pybacked::PyBackedBytes};
use witness_calls::{CallState, Code, Failure, Input};

/// The code and message of a failure, and the result or the failure's report as JSON.
type Outcome = (Option<(&'static str, String)>, Option<String>);

/// Runs an offline call.
#[pyfunction]
fn call(python: Python<'_>, name: &str, options: String, files: Vec<PyBackedBytes>) -> Outcome {
    run_detached(python, options, &files, |input| {
        witness_calls::call(name, &input)
    })
}

/// Runs a call that may send requests to a witness.
#[pyfunction]
fn ask(python: Python<'_>, name: &str, options: String, files: Vec<PyBackedBytes>) -> Outcome {
    run_detached(python, options, &files, |input| {
        let (client, mut task) = match witness_calls::start(name, input)? {
            CallState::Done(result) => return Ok(result),
            CallState::NeedsWitness { url, key, task } => (Client::new(&url, key)?, task),
        };
        loop {
            if let Some(result) = task.step(&client)? {
                return Ok(result);
            }
        }
    })
}

/// Runs `work` with the GIL released. Catches panics, because pyo3 would raise a `BaseException`,
/// which bypasses a server's `except Exception`.
fn run_detached(
    python: Python<'_>,
    options: String,
    files: &[PyBackedBytes],
    work: impl FnOnce(Input) -> Result<String, Failure> + Send,
) -> Outcome {
    let files = files.iter().map(|file| file.to_vec()).collect();
    let result = python.detach(|| {
        catch_unwind(AssertUnwindSafe(|| work(Input { options, files })))
            .unwrap_or_else(|_| Err(Failure::new(Code::Internal, "the library panicked")))
    });
    match result {
        Ok(result) => (None, Some(result)),
        Err(failure) => (Some((failure.code.name(), failure.message)), failure.report),
    }
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(call, module)?)?;
    module.add_function(wrap_pyfunction!(ask, module)?)
}
