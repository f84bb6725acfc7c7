// Looks up a file that is dropped on the page. Only hashes leave the browser.

import { readFile } from "./read.js";

const MAX_SUBJECTS = 10;
const NAMES = {
  receipt: "receipt",
  checkpoint: "checkpoint",
  object: "signed object",
  statement: "proof's statement",
  file: "file",
};
const ENTRY_UNCHECKED = "Anyone may register any hash, so open the entry and check it.";
const PROOF_UNCHECKED = "This page has not checked the proof itself. Use witness verify for that.";

const panel = /** @type {HTMLElement} */ (document.querySelector("#lookup"));
const picker = /** @type {HTMLElement} */ (document.querySelector("#picker"));
const input = /** @type {HTMLInputElement} */ (picker.querySelector("input"));
/** The latest lookup's number. A slow response must not replace a newer one. */
let latestLookupId = 0;

picker.hidden = false;
input.addEventListener("change", () => {
  showFiles([...(input.files ?? [])]);
  input.value = "";
});
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    const dragged = /** @type {DragEvent} */ (event).dataTransfer;
    if (!dragged?.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop") showFiles([...dragged.files]);
  });
}
// The server cannot know the path under which a proxy serves it.
const site = new URL(".", document.baseURI).href.replace(/\/$/, "").replaceAll("'", "%27");
document.querySelector("#site")?.replaceChildren(site);

/** @param {File[]} files */
async function showFiles(files) {
  const lookupId = ++latestLookupId;
  const parts = await Promise.all(files.slice(0, MAX_SUBJECTS).map(lookUpFile));
  if (files.length > MAX_SUBJECTS) parts.push([tag("p", `Only ${MAX_SUBJECTS} files were read.`)]);
  if (lookupId !== latestLookupId) return;
  panel.replaceChildren(...parts.flat());
  panel.scrollIntoView({ block: "nearest" });
}

/**
 * @param {File} file
 * @returns {Promise<Element[]>}
 */
async function lookUpFile(file) {
  const heading = tag("h2", tag("bdi", file.name));
  const useFetch = [tag("code", "witness fetch FILE"), " looks up a file of any size or kind."];
  try {
    if (!isSecureContext) throw new Error("A browser hashes files only for a page on HTTPS.");
    const subjects = await readFile(file, MAX_SUBJECTS + 1);
    const results = await Promise.all(subjects.slice(0, MAX_SUBJECTS).map(lookUpSubject));
    if (subjects.length > MAX_SUBJECTS) {
      results.push(tag("p", `Those are only its first ${MAX_SUBJECTS} objects. `, ...useFetch));
    }
    return [heading, ...results];
  } catch (error) {
    const cause = error instanceof Error ? error.message : String(error);
    const jsonHint = error instanceof SyntaxError ? "Its JSON is damaged. " : "";
    const advice = isSecureContext ? [] : [tag("p", ...useFetch)];
    return [heading, group("bad", "It was not looked up", tag("p", jsonHint, cause), ...advice)];
  }
}

/** @param {import("./read.js").Subject} subject */
async function lookUpSubject({ kind, hash, receipt }) {
  const response = await fetch(`view/search?q=${hash}`);
  if (!response.ok) throw new Error(`The witness answered ${response.status}. Try again later.`);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const hashLine = tag("p", "Its hash is ", tag("code", hash), ".");
  if (page.querySelector("#nothing-found")) {
    const title = `This ${NAMES[kind]} has no entry${receipt ? " of its own" : " here"}`;
    const explanation = receipt ? explainMissingReceipt(receipt) : explainNotFound(kind);
    return group("warn", title, hashLine, ...explanation);
  }
  const matches = page.querySelector("#matches") ?? tag("p", link(response.url, "Open its entry"));
  matches.removeAttribute("id");
  const unchecked = tag("p", kind === "statement" ? PROOF_UNCHECKED : ENTRY_UNCHECKED);
  unchecked.className = "small";
  return matches.querySelector(".bad")
    ? group("bad", `This ${NAMES[kind]} is named in a fork`, hashLine, matches, unchecked)
    : group("good", `This ${NAMES[kind]} is in the log`, hashLine, matches, unchecked);
}

/** @param {import("./read.js").Receipt} receipt */
function explainMissingReceipt({ nonce, timeMs, key }) {
  // The nonce is untrusted input, and the command will be pasted into a shell.
  const safeNonce = /^\w[\w+/=.:-]*$/.test(nonce) ? nonce : "NONCE";
  const parts = [
    tag(
      "p",
      "That is usual. An issuer anchors one checkpoint for each epoch of ",
      "its books, and the receipts in it stay private. So this log alone cannot say whether ",
      "yours is in them. Ask the issuer for a receipt proof, which it makes with:",
    ),
    tag("pre", tag("code", `witness gate prove ${safeNonce} --out receipt.proof`)),
    tag("p", tag("code", "witness verify"), " then checks that proof offline."),
  ];
  const at = new Date(timeMs).toJSON();
  if (key && at) {
    const timeline = `view/search?${new URLSearchParams({ q: key, at })}`;
    const note = ". That tells the witness the receipt's time, and the key that its file names.";
    parts.push(tag("p", link(timeline, "See whether its epoch is anchored"), note));
  }
  return parts;
}

/** @param {keyof typeof NAMES} kind */
function explainNotFound(kind) {
  if (kind !== "file") return [tag("p", "It was sent to another witness, or to none so far.")];
  return [
    tag(
      "p",
      "No Cedulon receipt was recognised in it, so it was hashed whole. A receipt's JSON must ",
      "have no other text before it. An x402 offer or receipt is anchored in a canonical form, ",
      "which only ",
      tag("code", "witness fetch FILE"),
      " finds.",
    ),
  ];
}

/**
 * @param {string} tone
 * @param {string} title
 * @param {Element[]} content
 */
function group(tone, title, ...content) {
  return Object.assign(tag("section", tag("h3", title), ...content), {
    className: `group ${tone}`,
  });
}

/**
 * @param {string} href
 * @param {string} text
 */
function link(href, text) {
  return Object.assign(tag("a", text), { href });
}

/**
 * Creates an element. Strings in `content` become text nodes.
 * @param {string} name
 * @param {(Node | string)[]} content
 */
function tag(name, ...content) {
  const element = document.createElement(name);
  element.append(...content);
  return element;
}
