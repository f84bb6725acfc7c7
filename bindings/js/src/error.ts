import type { ErrorCode } from "./types.js";

/** A check failed, or could not be run. */
export class WitnessError extends Error {
  override readonly name = "WitnessError";
  /** A stable error code. The README lists all codes. */
  readonly code: ErrorCode;
  /** The report of a completed check. */
  readonly report: unknown;

  constructor(code: ErrorCode, message: string, report?: unknown, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
    this.report = report;
  }
}
