/** Small named files for each witness, which persist across runs. */
export interface Store {
  path(witness: string, name: string): string;
  /** Throws only if the file exists and cannot be read. */
  read(witness: string, name: string): string | undefined;
  /** Throws if the file cannot be replaced. */
  write(witness: string, name: string, text: string): void;
  remove(witness: string, name: string): void;
}
