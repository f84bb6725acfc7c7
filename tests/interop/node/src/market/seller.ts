// A seller on the published @x402/express, with signed offers and receipts.
import { setTimeout } from "node:timers/promises";
import { decodePaymentSignatureHeader } from "@x402/core/http";
import { HTTPFacilitatorClient, type RouteConfig } from "@x402/core/server";
import type { PaymentRequirements } from "@x402/core/types";
import { ExactEvmScheme } from "@x402/evm/exact/server";
import { paymentMiddleware, x402ResourceServer } from "@x402/express";
import {
  createEIP712OfferReceiptIssuer,
  createOfferReceiptExtension,
  declareOfferReceiptExtension,
} from "@x402/extensions/offer-receipt";
import express, { type Express, type RequestHandler } from "express";
import type { Address, PrivateKeyAccount } from "viem";
import { DOMAIN, NETWORK, TOKEN } from "./chain.js";
import { FACILITATOR_TIMEOUT_MS } from "./facilitator.js";

const WEATHER = { city: "Lisbon", celsius: 17 };
/** These failure modes never settle, so a test must wait until their authorizations expire. */
const UNPAID = ["verify-rejected", "handler-500", "settle-failed", "false-success"];

export function createSeller(payee: PrivateKeyAccount, facilitatorUrl: string): Express {
  const facilitator = new HTTPFacilitatorClient({
    url: facilitatorUrl,
    timeoutMs: FACILITATOR_TIMEOUT_MS,
  });
  const issuer = createEIP712OfferReceiptIssuer(
    `did:pkh:${NETWORK}:${payee.address}`,
    payee.signTypedData,
  );
  const server = new x402ResourceServer(facilitator)
    .register(NETWORK, new ExactEvmScheme())
    .registerExtension(createOfferReceiptExtension(issuer));
  const route = (maxTimeoutSeconds: number): RouteConfig => ({
    accepts: {
      scheme: "exact",
      price: "$0.001",
      network: NETWORK,
      payTo: payee.address,
      maxTimeoutSeconds,
    },
    extensions: declareOfferReceiptExtension({ includeTxHash: true }),
  });
  const routes = {
    ...Object.fromEntries(UNPAID.map((name) => [`GET /failure/${name}`, route(10)])),
    "GET /failure/*": route(60),
    "/weather": route(60),
    "GET /goods/*": route(120),
    "POST /v1/chat/completions": route(60),
  };

  const received: { path: string; header: string }[] = [];
  const app = express();
  app.get("/signatures", (_, response) => response.json(received));
  app.use((request, response, next) => {
    const header = request.get("payment-signature");
    if (header) received.push({ path: request.path, header });
    if (header && request.path === "/failure/response-lost") {
      response.end = () => response.destroy();
    }
    next();
  });
  app.get("/v1/weather", createVersion1Handler(payee.address, facilitator));
  app.use(paymentMiddleware(routes, server));
  app.get("/failure/handler-500", (_, response) => response.status(500).json({ error: "boom" }));
  app.get(["/weather", "/failure/:name"], (_, response) => response.json(WEATHER));
  app.post("/weather", express.json(), (request, response) => {
    response.json({ ...WEATHER, ...request.body });
  });
  app.get("/goods/:name", async (request, response) => {
    await setTimeout(Math.random() * 40);
    const { name } = request.params;
    response.send(`start of ${name};${"x".repeat(100_000)};end of ${name}.`);
  });
  app.post("/v1/chat/completions", express.json(), chat);
  return app;
}

/** Streams the last message back, a word at a time, as OpenAI's API would. */
const chat: RequestHandler = (request, response) => {
  const { model, messages } = request.body as { model: string; messages: { content: string }[] };
  if (request.get("authorization")) {
    response.status(400).json({ error: { message: "the agent's token reached the seller" } });
    return;
  }
  response.type("text/event-stream");
  for (const content of messages.at(-1)?.content.split(" ") ?? []) {
    const choices = [{ index: 0, delta: { content } }];
    const chunk = { id: "1", object: "chat.completion.chunk", created: 0, model, choices };
    response.write(`data: ${JSON.stringify(chunk)}\n\n`);
  }
  response.end("data: [DONE]\n\n");
};

/** The middleware supports only version 2. The SDK's facilitator still verifies the payment. */
function createVersion1Handler(payTo: Address, facilitator: HTTPFacilitatorClient): RequestHandler {
  return async (request, response) => {
    const terms = {
      scheme: "exact",
      network: "base-sepolia",
      maxAmountRequired: "1000",
      resource: `http://${request.host}${request.url}`,
      description: "",
      mimeType: "application/json",
      payTo,
      maxTimeoutSeconds: 60,
      asset: TOKEN.address,
      extra: { name: DOMAIN.name, version: DOMAIN.version },
    };
    const header = request.get("x-payment");
    const settled = header
      ? await facilitator.settle(
          decodePaymentSignatureHeader(header),
          terms as unknown as PaymentRequirements,
        )
      : undefined;
    if (!settled?.success) {
      const error = settled?.errorReason ?? "X-PAYMENT header is required";
      return response.status(402).json({ x402Version: 1, error, accepts: [terms] });
    }
    return response.set("x-payment-response", btoa(JSON.stringify(settled))).json(WEATHER);
  };
}
