import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import type { AddressInfo, Server } from "node:net";
import { join } from "node:path";
import type { Express } from "express";

/** Serves `app` on loopback, and returns its URL. */
export async function listen(app: Express, port: number): Promise<string> {
  return `http://${await waitForAddress(app.listen(port, "127.0.0.1"))}`;
}

/** Serves `app` over TLS, with `tls.crt` and `tls.key` from `directory`. */
export async function listenWithTls(app: Express, directory: string): Promise<string> {
  const [cert, key] = ["tls.crt", "tls.key"].map((name) => readFileSync(join(directory, name)));
  return `https://${await waitForAddress(createServer({ cert, key }, app).listen(0, "127.0.0.1"))}`;
}

async function waitForAddress(server: Server): Promise<string> {
  await once(server, "listening");
  return `127.0.0.1:${(server.address() as AddressInfo).port}`;
}
