// In Node, tree heads are stored in the state directory, shared with the `witness` command.
import * as fs from "node:fs";
import { homedir } from "node:os";
import { dirname, isAbsolute, join } from "node:path";
import type { Store } from "./store.js";

export async function readWasm(url: URL): Promise<Response | BufferSource> {
  return fs.readFileSync(url);
}

function getStateDirectory(): string {
  const { WITNESS_STATE, STATE_DIRECTORY, XDG_STATE_HOME = "" } = process.env;
  const stateHome = isAbsolute(XDG_STATE_HOME) ? XDG_STATE_HOME : join(homedir(), ".local/state");
  return WITNESS_STATE || STATE_DIRECTORY?.split(":")[0] || join(stateHome, "witness");
}

export const store: Store = {
  path: (witness, name) =>
    join(getStateDirectory(), "client", witness.replace("did:key:", ""), name),

  read(witness, name) {
    const path = this.path(witness, name);
    return fs.existsSync(path) ? fs.readFileSync(path, "utf8") : undefined;
  },

  write(witness, name, text) {
    const path = this.path(witness, name);
    const temporaryPath = join(dirname(path), `.${crypto.randomUUID()}`);
    fs.mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
    try {
      fs.writeFileSync(temporaryPath, text, { flush: true });
      fs.renameSync(temporaryPath, path);
    } finally {
      fs.rmSync(temporaryPath, { force: true });
    }
  },

  remove(witness, name) {
    fs.rmSync(this.path(witness, name), { force: true });
  },
};
