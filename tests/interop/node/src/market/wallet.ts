// Uses a wallet's key on the local chain, bypassing its gate. Prints the transaction hash.
// Usage: wallet.js RPC KEY-FILE transfer ADDRESS UNITS
//        wallet.js RPC KEY-FILE cancel NONCE
import { readFileSync } from "node:fs";
import { getAddress, type Hex, parseSignature } from "viem";
import { createWallet, DOMAIN, TOKEN, type Wallet } from "./chain.js";

function transfer(wallet: Wallet, to: string, units: string): Promise<Hex> {
  const args = [getAddress(to), BigInt(units)] as const;
  return wallet.writeContract({ ...TOKEN, functionName: "transfer", args });
}

async function cancel(wallet: Wallet, nonce: Hex): Promise<Hex> {
  const authorizer = wallet.account.address;
  const signature = await wallet.signTypedData({
    domain: DOMAIN,
    types: {
      CancelAuthorization: [
        { name: "authorizer", type: "address" },
        { name: "nonce", type: "bytes32" },
      ],
    },
    primaryType: "CancelAuthorization",
    message: { authorizer, nonce },
  });
  const { r, s, yParity } = parseSignature(signature);
  const args = [authorizer, nonce, 27 + yParity, r, s] as const;
  return wallet.writeContract({ ...TOKEN, functionName: "cancelAuthorization", args });
}

const [rpc, keyFile, action, subject, units] = process.argv.slice(2);
if (!rpc || !keyFile || !subject) throw new Error("see the usage at the top of wallet.ts");
const wallet = await createWallet(rpc, readFileSync(keyFile, "utf8").trim() as Hex);
const sent =
  action === "cancel" ? cancel(wallet, subject as Hex) : transfer(wallet, subject, units ?? "0");
console.log((await wallet.waitForTransactionReceipt({ hash: await sent })).transactionHash);
