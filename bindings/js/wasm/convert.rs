//! Conversions of the arguments and exceptions of both WebAssembly modules.

use js_sys::{Array, Uint8Array};
use wasm_bindgen::JsValue;
use witness_calls::{Failure, Input};

pub(crate) fn build_input(options: String, files: &[Uint8Array]) -> Input {
    let files = files.iter().map(Uint8Array::to_vec).collect();
    Input { options, files }
}

/// Converts `failure` to the array `[code, message, report]`.
pub(crate) fn to_exception(failure: Failure) -> JsValue {
    let (code, report) = (failure.code.name().into(), failure.report.into());
    Array::of3(&code, &failure.message.into(), &report).into()
}
