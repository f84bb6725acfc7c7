// Performs I/O for the Rust client, which decides what to request, retry and persist.
import { readWasm, store } from "#runtime";
import { callWasm, encodeOptions } from "./native.js";
import * as wasm from "./witness_wasm_session.js";

type WitnessResponse = Parameters<wasm.Session["answered"]>;

let loaded: Promise<unknown> | undefined;

/** Files that `store` failed to write, retained in memory until the program exits. */
const fallbackStore = new Map<string, string>();

/** `wasm/session/src/replay.rs` calls these. */
class Platform {
  /** The outcome of the latest request: a response, or an error message. */
  outcome: Promise<WitnessResponse | string> | undefined;

  request(...request: Parameters<typeof sendRequest>): void {
    this.outcome = sendRequest(...request);
  }

  now(): number {
    return Date.now();
  }

  steady(): number {
    return performance.now();
  }

  random(bytes: Uint8Array<ArrayBuffer>): void {
    crypto.getRandomValues(bytes);
  }

  path(witness: string, name: string): string {
    return store.path(witness, name);
  }

  read(witness: string, name: string): string | undefined {
    return fallbackStore.get(store.path(witness, name)) ?? store.read(witness, name);
  }

  write(witness: string, name: string, text: string): boolean {
    try {
      store.write(witness, name, text);
      fallbackStore.delete(store.path(witness, name));
      return true;
    } catch {
      fallbackStore.set(store.path(witness, name), text);
      return false;
    }
  }

  isWritable(witness: string): boolean {
    try {
      store.write(witness, "probe", "");
      store.remove(witness, "probe");
      return true;
    } catch {
      return false;
    }
  }
}

function loadModule(): Promise<unknown> {
  loaded ??= wasm
    .default({
      module_or_path: readWasm(new URL("./witness_wasm_session_bg.wasm", import.meta.url)),
    })
    .catch((error) => {
      // Retry the download on the next call.
      loaded = undefined;
      throw error;
    });
  return loaded;
}

export async function runSession<T>(name: string, options: object): Promise<T> {
  const [platform, input] = [new Platform(), encodeOptions(options)];
  await loadModule();
  const session = callWasm(wasm, () => new wasm.Session(name, ...input, platform));
  for (;;) {
    const result = callWasm(wasm, () => session.resume());
    if (result !== undefined) {
      // After a failure, the garbage collector frees the session.
      session.free();
      return JSON.parse(result);
    }
    const outcome = (await platform.outcome) ?? "no request is pending";
    callWasm(wasm, () =>
      Array.isArray(outcome) ? session.answered(...outcome) : session.failed(outcome),
    );
  }
}

async function sendRequest(
  url: string,
  contentType: string | undefined,
  content: Uint8Array,
  delayMs: number,
  waitMs: number,
  timeoutMs: number,
  maxBytes: number,
): Promise<WitnessResponse | string> {
  // `content` is a view of the module's memory, valid only until the first await.
  const body = content.slice();
  if (delayMs > 0) await new Promise((resolve) => setTimeout(resolve, delayMs));
  const abort = new AbortController();
  const timers = [waitMs, timeoutMs].map((ms) => setTimeout(() => abort.abort(), ms));
  try {
    const post = contentType && { method: "POST", headers: { "content-type": contentType }, body };
    const response = await fetch(url, { ...post, redirect: "manual", signal: abort.signal });
    clearTimeout(timers[0]);
    let length = 0;
    const limit = new TransformStream<Uint8Array, Uint8Array>({
      transform(chunk, next) {
        length += chunk.length;
        if (length > maxBytes) next.error(new RangeError());
        else next.enqueue(chunk);
      },
    });
    const bytes = await new Response(response.body?.pipeThrough(limit)).arrayBuffer();
    const header = (name: string) => response.headers.get(name);
    return [response.status, header("location"), header("retry-after"), new Uint8Array(bytes)];
  } catch (error) {
    if (abort.signal.aborted) return "timeout";
    if (error instanceof RangeError) return `the response exceeds the limit of ${maxBytes} bytes`;
    // fetch's own message may quote the URL, with a password in it.
    const cause = error instanceof Error ? error.cause : undefined;
    return (cause instanceof Error && cause.message) || "the request failed";
  } finally {
    timers.forEach(clearTimeout);
  }
}
