//! Writes the JavaScript glue of a WebAssembly module. wasm-bindgen's own command would have to be
//! installed at exactly the library's version, and takes several times as long to build.

use anyhow::bail;
use wasm_bindgen_cli_support::Bindgen;

fn main() -> anyhow::Result<()> {
    let args: Vec<_> = std::env::args_os().skip(1).collect();
    let [module, out] = &args[..] else {
        bail!("usage: witness-wasm-glue MODULE.wasm OUT-DIR");
    };
    Bindgen::new()
        .input_path(module)
        .web(true)?
        .typescript(true)
        .omit_default_module_path(true)
        .reset_state_function(true)
        .remove_name_section(true)
        .remove_producers_section(true)
        .generate(out)
}
