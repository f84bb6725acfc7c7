//! The WebAssembly module that every import of the JavaScript package loads. `src/eager.ts` is its
//! only caller.

#[path = "../../convert.rs"]
mod convert;

use js_sys::Uint8Array;
use wasm_bindgen::prelude::*;

use self::convert::{build_input, to_exception};

/// Runs the offline call `name` and returns its result as JSON.
///
/// # Errors
///
/// Throws `[code, message, report]` if the call fails.
#[wasm_bindgen]
pub fn call(name: &str, options: String, files: Vec<Uint8Array>) -> Result<String, JsValue> {
    witness_calls::call(name, &build_input(options, &files)).map_err(to_exception)
}
