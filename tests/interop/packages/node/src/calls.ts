// Executes the calls in a JSON file through the installed package, and prints each outcome.
import { readFileSync } from "node:fs";
import * as witness from "cedulon-witness";

type Call = [name: string, args: unknown[], options: object];

function revive(_: string, value: { $hex?: string; $file?: string } | null): unknown {
  if (value?.$hex !== undefined) return Buffer.from(value.$hex, "hex");
  return value?.$file ? { name: value.$file, bytes: readFileSync(value.$file) } : value;
}

const functions = witness as unknown as Record<string, (...args: unknown[]) => unknown>;
const outcomes = [];
const calls: Call[] = JSON.parse(readFileSync(process.argv[2] ?? "", "utf8"), revive);
for (const [name, args, options] of calls) {
  try {
    outcomes.push({ result: await functions[name]?.(...args, options) });
  } catch (error) {
    if (!(error instanceof witness.WitnessError)) throw error;
    outcomes.push({ code: error.code, message: error.message, report: error.report });
  }
}
const encodeBytes = (_: string, value: unknown) =>
  value instanceof Uint8Array ? Buffer.from(value).toString("hex") : value;
console.log(JSON.stringify(outcomes, encodeBytes));
