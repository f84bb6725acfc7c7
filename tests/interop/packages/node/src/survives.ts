// Aborts a call inside the module, as a panic does, and then anchors 20 files concurrently.
// Usage: survives.js URL WITNESS-KEY
import assert from "node:assert/strict";
import { anchor, newKey } from "cedulon-witness";

const [witness = "", witnessKey = ""] = process.argv.slice(2);
const options = { key: newKey(), witness, witnessKey };
const anchorFile = (number: number) => anchor([Buffer.from(`invoice ${number}`)], options);

const { now } = performance;
performance.now = () => assert.fail("stopped");
await assert.rejects(anchorFile(0), { name: "WitnessError", code: "internal" });
performance.now = now;

const reports = await Promise.all(Array.from({ length: 20 }, (_, number) => anchorFile(number)));
assert.equal(new Set(reports.map((report) => report.anchored[0]?.index)).size, 20);
