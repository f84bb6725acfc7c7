// The script of the self-contained page.

import { WitnessError } from "../src/error.js";
import { callWasm, encodeOptions } from "../src/native.js";
import type { Bytes, Verified, VerifyOptions } from "../src/types.js";
import * as wasm from "../src/witness_wasm_session.js";
import packed from "../src/witness_wasm_session_bg.wasm.gz";
import { describeProof, type Verdict } from "./describe.js";

const MAX_FILE_BYTES = 256 << 20;

const form = document.querySelector("form") as HTMLFormElement;
const result = document.querySelector("#result") as HTMLElement;
/** Used to discard a verdict if the inputs changed during verification. */
let editCount = 0;

/** Creates a `tag` element with `text`, escaping invisible characters such as bidi overrides. */
function createTextElement(tag: string, text: string): HTMLElement {
  const escapeCharacter = (character: string) => `\\u{${character.codePointAt(0)?.toString(16)}}`;
  const textContent = text.replace(/\p{C}/gu, escapeCharacter);
  return Object.assign(document.createElement(tag), { textContent });
}

function showVerdict({ tone, title, rows = [], notes }: Verdict): void {
  const list = document.createElement("dl");
  for (const [name, value] of rows.filter(([, value]) => value != null)) {
    const text = typeof value === "string" ? value : JSON.stringify(value);
    list.append(createTextElement("dt", name), createTextElement("dd", text));
  }
  result.className = tone;
  result.replaceChildren(
    createTextElement("h2", title),
    list,
    ...notes.map((note) => createTextElement("p", note)),
  );
  result.scrollIntoView({ block: "nearest" });
}

async function readFile(file: File): Promise<Bytes> {
  if (file.size > MAX_FILE_BYTES) throw new Error(`${file.name} is over the limit of 256 MiB`);
  return { name: file.name, bytes: new Uint8Array(await file.arrayBuffer()) };
}

/** Verifies `proof`. This sends no request, so it needs no platform and completes in one step. */
function verify(proof: Bytes, options: VerifyOptions): Verified {
  const input = encodeOptions({ ...options, proof });
  return JSON.parse(callWasm(wasm, () => new wasm.Session("verify", ...input, {}).resume()) ?? "");
}

async function evaluateForm(fields: FormData): Promise<Verdict> {
  const key = (name: string) => (fields.get(name) as string).trim() || undefined;
  const [issuerKey, object] = [key("issuerKey"), fields.get("object") as File];
  try {
    const verified = verify(await readFile(fields.get("proof") as File), {
      witnessKey: key("witnessKey"),
      issuerKey,
      object: object.name ? await readFile(object) : undefined,
    });
    return describeProof(verified, issuerKey !== undefined);
  } catch (error) {
    const notes = [error instanceof Error ? error.message : String(error)];
    return error instanceof WitnessError && error.code === "not-proven"
      ? { tone: "bad", title: "Not proven", notes }
      : { tone: "plain", title: "Not checked", notes };
  }
}

form.addEventListener("input", () => {
  editCount += 1;
  result.replaceChildren();
});
form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const [initialEditCount, verdict] = [editCount, await evaluateForm(new FormData(form))];
  if (editCount === initialEditCount) showVerdict(verdict);
});

const unpacked = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
await wasm.default({ module_or_path: new Response(unpacked).arrayBuffer() });
form.querySelector("button")?.removeAttribute("disabled");
