// Computes the hashes under which the log would index a file. It verifies no signature.

/**
 * @typedef {object} Receipt The signed claims of a Spend Receipt that the page needs.
 * @property {string} nonce
 * @property {number} timeMs
 * @property {string} [key] The issuer's key in PEM, as the file states it.
 */
/**
 * @typedef {object} Subject An object for which the log may have an entry.
 * @property {"receipt" | "checkpoint" | "object" | "statement" | "file"} kind
 * @property {string} hash
 * @property {Receipt} [receipt]
 */
/** @typedef {Uint8Array<ArrayBuffer>} Bytes */
/** @typedef {{ value: unknown, bytes: Bytes }} Item A CBOR item, with its encoding. */
/** @typedef {{ message: Item, presented?: Record<string, unknown> }} Signed */

const MAX_FILE_MIB = 64;
const MAX_DEPTH = 16;
const MAX_MEMBERS = 4096;
const CONTENT_TYPE = 3;
const PROOF_ANCHOR = 5;
/** A Spend Receipt's claims, whose labels run from -70001 down. */
const RECEIPT_CLAIMS = `payer payee amount currency policyHash manifestHash noManifest
  x402PaymentRef timestampMs nonce prevReceiptHash outcome`.split(/\s+/);

/**
 * Returns the first `limit` subjects in `file`: its signed objects, or else the file itself.
 * @param {File} file
 * @param {number} limit
 * @returns {Promise<Subject[]>}
 */
export async function readFile(file, limit) {
  if (file.size === 0) throw new Error("It is empty.");
  if (file.size > MAX_FILE_MIB << 20) throw new Error(`It is over ${MAX_FILE_MIB} MiB.`);
  const bytes = new Uint8Array(await file.arrayBuffer());
  const text = (await readText(file)).trim();
  const isJson = /^[[{]/.test(text) && text.includes('"coseHex"');
  const isHex = /^(d2)?84[\da-f\s]{64}/i.test(text);
  const signed = isJson ? findInJson(text) : findInCbor(isHex ? fromHex(text) : bytes, limit);
  if (signed.length === 0) return [{ kind: "file", hash: await sha256(bytes) }];
  return Promise.all(signed.slice(0, limit).map(toSubject));
}

/**
 * Reads `file` as text. Unlike `File.text`, a FileReader detects UTF-16, which PowerShell writes.
 * @param {File} file
 * @returns {Promise<string>}
 */
function readText(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(reader.error);
    reader.readAsText(file);
  });
}

/**
 * Returns the presented objects at any depth of one JSON value, or of one value per line.
 * @param {string} text
 * @returns {Signed[]}
 */
function findInJson(text) {
  /** @param {string[]} values */
  const collectObjects = (values) => {
    /** @type {Record<string, unknown>[]} */
    const objects = [];
    for (const value of values) {
      JSON.parse(value, (_, member) => {
        if (typeof member?.coseHex === "string") objects.push(member);
        return member;
      });
    }
    return objects;
  };
  let objects;
  try {
    objects = collectObjects([text]);
  } catch {
    objects = collectObjects(text.split(/\n(?=[[{])/));
  }
  return objects.map((presented) => {
    const bytes = fromHex(String(presented.coseHex));
    const message = decode(bytes);
    if (!contentType(message) || message.bytes.length < bytes.length) {
      throw new Error("Its coseHex is not a signed object.");
    }
    return { message, presented };
  });
}

/**
 * Returns the signed messages in a CBOR sequence, a receipt proof's anchor, or an empty array.
 * @param {Bytes} bytes
 * @param {number} limit
 * @returns {Signed[]}
 */
function findInCbor(bytes, limit) {
  const start = new TextDecoder().decode(bytes.subarray(1, 32));
  if (start.includes("cedulon-receipt-proof") && bytes[0] === 0x83) {
    const [, , members] = /** @type {Item[]} */ (decode(bytes).value);
    const anchor = members?.value instanceof Map && members.value.get(PROOF_ANCHOR)?.value;
    if (!(anchor instanceof Uint8Array)) throw new Error("Its receipt proof is damaged.");
    return findInCbor(new Uint8Array(anchor), 1);
  }
  /** @type {Signed[]} */
  const messages = [];
  for (let rest = bytes; messages.length < limit && /^(d2)?84/.test(toHex(rest.subarray(0, 2)));) {
    try {
      const message = decode(rest);
      if (!contentType(message)) break;
      messages.push({ message });
      rest = rest.subarray(message.bytes.length);
    } catch (error) {
      if (new TextDecoder().decode(rest.subarray(0, 128)).includes("/cedulon-")) throw error;
      break;
    }
  }
  return messages;
}

/**
 * @param {Signed} signed
 * @returns {Promise<Subject>}
 */
async function toSubject({ message, presented }) {
  const [header, , payload, signature] = /** @type {[Item, Item, Item, Item]} */ (message.value);
  if (message.bytes[0] === 0xd2) {
    // An entry is the statement with an empty unprotected header, where a proof has its receipts.
    const entry = [0xd2, 0x84, ...header.bytes, 0xa0, ...payload.bytes, ...signature.bytes];
    return { kind: "statement", hash: await sha256(new Uint8Array(entry)) };
  }
  const [type, hash] = [contentType(message), await sha256(message.bytes)];
  if (type === "application/cedulon-checkpoint+cbor") return { kind: "checkpoint", hash };
  if (type !== "application/cedulon-receipt+cbor") return { kind: "object", hash };

  const labelled = decodeMap(payload);
  const claims = new Map(
    RECEIPT_CLAIMS.map((name, index) => [name, labelled.get(-70001 - index)?.value]),
  );
  // Without this check, a receipt with an edited amount would be reported as found.
  for (const [name, shown] of Object.entries(presented?.claims ?? {})) {
    if (claims.has(name) && claims.get(name) !== shown) {
      throw new Error(`The ${name} that it shows differs from the signed one.`);
    }
  }
  const key = typeof presented?.publicKeyPem === "string" ? presented.publicKeyPem : undefined;
  const receipt = {
    nonce: String(claims.get("nonce")),
    timeMs: Number(claims.get("timestampMs")),
    key,
  };
  return { kind: "receipt", hash, receipt };
}

/**
 * Returns a COSE_Sign1's content type, "none" if it has none, or undefined for any other item.
 * @param {Item} item
 */
function contentType({ value }) {
  if (!Array.isArray(value) || value.length !== 4 || !(value[1].value instanceof Map)) return;
  return String(decodeMap(value[0]).get(CONTENT_TYPE)?.value ?? "none");
}

/**
 * Decodes the map that a byte string contains.
 * @param {Item} item
 * @returns {Map<unknown, Item>}
 */
function decodeMap({ value }) {
  const map = value instanceof Uint8Array && decode(new Uint8Array(value)).value;
  if (map instanceof Map) return map;
  throw new Error("Its signed bytes are damaged.");
}

/**
 * Decodes the first CBOR item of `input`. Signed objects have definite lengths and no floats.
 * @param {Bytes} input
 * @returns {Item}
 */
function decode(input, depth = 0) {
  let end = 0;
  /** @param {number} length */
  const take = (length) => {
    end += length;
    if (end > input.length) throw new Error("Its signed bytes are cut short.");
    return input.subarray(end - length, end);
  };
  const next = () => {
    const item = decode(input.subarray(end), depth + 1);
    take(item.bytes.length);
    return item;
  };
  const [head = 0] = take(1);
  const [major, info] = [head >> 5, head & 31];
  const number =
    info < 24 ? info : take(1 << (info & 3)).reduce((sum, byte) => sum * 256 + byte, 0);
  if (info > 27 || depth > MAX_DEPTH || ((major === 4 || major === 5) && number > MAX_MEMBERS)) {
    throw new Error("Its signed bytes are damaged.");
  }
  const value = [
    () => number,
    () => -1 - number,
    () => take(number),
    () => new TextDecoder("utf-8", { ignoreBOM: true }).decode(take(number)),
    () => Array.from({ length: number }, next),
    () => new Map(Array.from({ length: number }, () => [next().value, next()])),
    () => next().value,
    () => [false, true, null][number - 20],
  ][major]?.();
  return { value, bytes: input.subarray(0, end) };
}

/** @param {string} text */
function fromHex(text) {
  const digits = text.replace(/^0x|\s+/g, "");
  if (digits.length % 2 || /[^\da-f]/i.test(digits)) throw new Error("Its hex is damaged.");
  const bytes = new Uint8Array(digits.length / 2);
  return bytes.map((_, index) => Number.parseInt(digits.slice(2 * index, 2 * index + 2), 16));
}

/** @param {Bytes} bytes */
function toHex(bytes) {
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** @param {Bytes} bytes */
async function sha256(bytes) {
  return toHex(new Uint8Array(await crypto.subtle.digest("SHA-256", bytes)));
}
