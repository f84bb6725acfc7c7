// In a browser, tree heads are stored in the origin's localStorage.
import type { Store } from "./store.js";

export function readWasm(url: URL): Promise<Response | BufferSource> {
  return fetch(url);
}

export const store: Store = {
  path: (witness, name) => `cedulon-witness/${witness}/${name}`,

  read(witness, name) {
    try {
      return localStorage.getItem(this.path(witness, name)) ?? undefined;
    } catch {
      // A worker has no storage, and the user may have disabled it.
      return undefined;
    }
  },

  write(witness, name, text) {
    localStorage.setItem(this.path(witness, name), text);
  },

  remove(witness, name) {
    localStorage.removeItem(this.path(witness, name));
  },
};
