// Passes options to the Rust library, and throws its failures.
import { WitnessError } from "./error.js";
import type { ErrorCode } from "./types.js";

/** Returns `options` as JSON, and the byte arrays that the JSON references by index. */
export function encodeOptions(options: object): [string, Uint8Array[]] {
  const files: Uint8Array[] = [];
  const attach = (value: unknown): unknown => {
    if (typeof value !== "object" || value === null) return value;
    if (value instanceof ArrayBuffer) return attach(new Uint8Array(value));
    if (ArrayBuffer.isView(value)) {
      const bytes = new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
      return { file: files.push(bytes) - 1 };
    }
    if (Array.isArray(value)) return value.map(attach);
    if ("bytes" in value && ArrayBuffer.isView(value.bytes)) {
      return { ...(attach(value.bytes) as object), name: "name" in value ? value.name : undefined };
    }
    return Object.fromEntries(
      Object.entries(value).map(([name, member]) => [name, attach(member)]),
    );
  };
  return [JSON.stringify(attach(options)), files];
}

/** Runs `work`, converting any exception from `module` to a `WitnessError`. */
export function callWasm<T>(module: { __wbg_reset_state(): void }, work: () => T): T {
  try {
    return work();
  } catch (cause) {
    if (Array.isArray(cause)) {
      const [code, message, report] = cause as [ErrorCode, string, string | undefined];
      throw new WitnessError(code, message, report && JSON.parse(report));
    }
    // A panic or an allocation failure left the module's state undefined, so reset the instance.
    module.__wbg_reset_state();
    throw new WitnessError("internal", "the library stopped", undefined, { cause });
  }
}

export function fromHex(hex: string): Uint8Array {
  const parseByte = (_: unknown, index: number) =>
    Number.parseInt(hex.slice(2 * index, 2 * index + 2), 16);
  return Uint8Array.from({ length: hex.length / 2 }, parseByte);
}
