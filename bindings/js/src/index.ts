import { readWasm } from "#runtime";
import load from "./witness_wasm_offline.js";

export * from "./eager.js";
export { WitnessError } from "./error.js";
export * from "./lazy.js";
export type * from "./types.js";

await load({
  module_or_path: readWasm(new URL("./witness_wasm_offline_bg.wasm", import.meta.url)),
});
