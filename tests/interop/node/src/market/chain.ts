// A local chain with Base Sepolia's id, and our own token at the address that USDC has there.
import { spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";
import solc from "solc";
import {
  type Address,
  createTestClient,
  type Hex,
  http,
  parseAbi,
  parseEther,
  publicActions,
  walletActions,
} from "viem";
import { privateKeyToAccount } from "viem/accounts";
import { baseSepolia } from "viem/chains";

export const NETWORK = "eip155:84532";
export const TOKEN = {
  address: "0x036CbD53842c5426634e7929541eC2318f3dCF7e" as Address,
  abi: parseAbi([
    "function mint(address to, uint256 value)",
    "function transfer(address to, uint256 value) returns (bool)",
    "function cancelAuthorization(address authorizer, bytes32 nonce, uint8 v, bytes32 r, bytes32 s)",
  ]),
};
export const DOMAIN = {
  name: "USDC",
  version: "2",
  chainId: baseSepolia.id,
  verifyingContract: TOKEN.address,
};

export type Wallet = Awaited<ReturnType<typeof createWallet>>;

/** Starts anvil, which exits with this process, and returns its URL. */
export async function startChain(port: number): Promise<string> {
  const arch = process.arch === "x64" ? "amd64" : process.arch;
  const binary = `@foundry-rs/anvil-${process.platform}-${arch}/bin/anvil`;
  // A block for each transaction and each second; `finalized` trails by two.
  const mining = ["--block-time", "1", "--mixed-mining", "--slots-in-an-epoch", "1"];
  const anvil = spawn(
    createRequire(import.meta.url).resolve(binary),
    ["--host", "127.0.0.1", "--port", `${port}`, "--chain-id", `${baseSepolia.id}`, ...mining],
    { stdio: ["ignore", "pipe", "inherit"] },
  );
  process.on("exit", () => anvil.kill());
  return new Promise((resolve, reject) => {
    anvil.on("exit", () => reject(new Error("anvil did not start")));
    createInterface(anvil.stdout).on("line", (line) => {
      const address = line.match(/^Listening on (.*)/)?.[1];
      if (address) resolve(`http://${address}`);
    });
  });
}

/** Creates a client for `key`, funded with ether for gas. */
export async function createWallet(rpc: string, key: Hex) {
  const account = privateKeyToAccount(key);
  const client = createTestClient({
    mode: "anvil",
    account,
    chain: baseSepolia,
    transport: http(rpc),
    pollingInterval: 20,
    cacheTime: 0,
  });
  await client.setBalance({ address: account.address, value: parseEther("100") });
  return client.extend(publicActions).extend(walletActions);
}

export async function deployToken(wallet: Wallet): Promise<void> {
  const content = readFileSync(new URL("../../src/market/Token.sol", import.meta.url), "utf8");
  const input = {
    language: "Solidity",
    sources: { "Token.sol": { content } },
    settings: {
      viaIR: true,
      optimizer: { enabled: true },
      evmVersion: "cancun",
      outputSelection: { "*": { Token: ["evm.deployedBytecode.object"] } },
    },
  };
  const output = JSON.parse(solc.compile(JSON.stringify(input)));
  if (output.errors) throw new Error(JSON.stringify(output.errors));
  const code: string = output.contracts["Token.sol"].Token.evm.deployedBytecode.object;
  await wallet.setCode({ address: TOKEN.address, bytecode: `0x${code}` });
}
