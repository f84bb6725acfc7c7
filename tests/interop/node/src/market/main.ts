// Runs a chain, a facilitator and a seller on loopback until the process is stopped.
// Usage: main.js --fund ADDRESS [--chain-port PORT] [--seller-port PORT] [--tls DIRECTORY]
// When ready, writes one line of JSON to standard error, with their URLs and the payee.
import { parseArgs } from "node:util";
import { getAddress } from "viem";
import { generatePrivateKey, privateKeyToAccount } from "viem/accounts";
import { createWallet, deployToken, startChain, TOKEN } from "./chain.js";
import { createFacilitator } from "./facilitator.js";
import { listen, listenWithTls } from "./listen.js";
import { createSeller } from "./seller.js";

const { values } = parseArgs({
  options: {
    fund: { type: "string", default: "" },
    "chain-port": { type: "string", default: "0" },
    "seller-port": { type: "string", default: "0" },
    tls: { type: "string" },
  },
});
const buyer = getAddress(values.fund);
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(0));

const rpc = await startChain(Number(values["chain-port"]));
const relayer = await createWallet(rpc, generatePrivateKey());
await deployToken(relayer);
const mintCall = { ...TOKEN, functionName: "mint", args: [buyer, 100_000_000n] } as const;
await relayer.waitForTransactionReceipt({ hash: await relayer.writeContract(mintCall) });

const payee = privateKeyToAccount(generatePrivateKey());
const sellerApp = createSeller(payee, await listen(createFacilitator(relayer), 0));
const url = await listen(sellerApp, Number(values["seller-port"]));
const tlsUrl = values.tls && (await listenWithTls(sellerApp, values.tls));
console.error(JSON.stringify({ url, tlsUrl, rpc, payee: payee.address }));
