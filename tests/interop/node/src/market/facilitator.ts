// The SDK's own facilitator on the local chain. For a resource under /failure/ it simulates
// the failure that the path names.
import { setTimeout as sleep } from "node:timers/promises";
import { x402Facilitator } from "@x402/core/facilitator";
import { toFacilitatorEvmSigner } from "@x402/evm";
import { registerExactEvmScheme } from "@x402/evm/exact/facilitator";
import express, { type Express, type Request } from "express";
import { NETWORK, type Wallet } from "./chain.js";

/** The seller's timeout for requests to the facilitator. */
export const FACILITATOR_TIMEOUT_MS = 5000;

type Client = Parameters<typeof toFacilitatorEvmSigner>[0];

export function createFacilitator(relayer: Wallet): Express {
  const client = { ...relayer, address: relayer.account.address } as unknown as Client;
  const sdk = registerExactEvmScheme(new x402Facilitator(), {
    signer: toFacilitatorEvmSigner(client),
    networks: NETWORK,
  });
  // Serialize settlements, because each uses the relayer's next transaction nonce.
  let last: Promise<unknown> = Promise.resolve();
  const settle = ({ body }: Request): ReturnType<typeof sdk.settle> => {
    const next = last.then(() => sdk.settle(body.paymentPayload, body.paymentRequirements));
    last = next.catch(() => {});
    return next;
  };

  const app = express().use(express.json());
  app.get("/supported", (_, response) => response.json(sdk.getSupported()));
  app.post("/verify", async (request, response) => {
    if (parseFailureMode(request) === "verify-rejected") {
      const invalidReason = "invalid_exact_evm_insufficient_balance";
      return response.json({ isValid: false, invalidReason });
    }
    const { paymentPayload, paymentRequirements } = request.body;
    return response.json(await sdk.verify(paymentPayload, paymentRequirements));
  });
  app.post("/settle", async (request, response) => {
    const failure = parseFailureMode(request);
    const unsettled = { success: false, transaction: "", network: NETWORK };
    if (failure === "settle-failed") {
      return response.json({ ...unsettled, errorReason: "invalid_exact_evm_transaction_failed" });
    }
    if (failure === "false-success") {
      return response.json({ ...unsettled, success: true, transaction: `0x${"11".repeat(32)}` });
    }
    if (failure === "slow-settle") await sleep(FACILITATOR_TIMEOUT_MS / 2);
    const settled = await settle(request);
    switch (failure) {
      case "settle-pending":
        return response.json({ ...settled, success: false, errorReason: "settlement_pending" });
      case "settle-gateway-error":
        return response.status(504).send("upstream timed out");
      case "settle-connection-reset":
        return request.socket.resetAndDestroy();
      case "settle-timeout":
        return;
      default:
        return response.json(settled);
    }
  });
  return app;
}

function parseFailureMode(request: Request): string | undefined {
  return request.body.paymentPayload.resource?.url.match(/\/failure\/([a-z0-9-]+)/)?.[1];
}
