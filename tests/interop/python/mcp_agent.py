"""Spends through the MCP server that the arguments start, and prints the results."""

import asyncio
import json
import sys
from typing import Any

from mcp import Client, StdioServerParameters


async def main() -> None:
    server = StdioServerParameters(command=sys.argv[1], args=sys.argv[2:])
    async with Client(server) as client:

        async def call(tool: str, **arguments: str) -> dict[str, Any]:
            result = await client.call_tool(tool, arguments)
            text = [block.text for block in result.content if block.type == "text"]
            return {
                "isError": result.is_error,
                "content": result.structured_content,
                "text": text,
            }

        async def spend(key: str, amount: str) -> dict[str, Any]:
            terms = {"amount": amount, "currency": "USD", "payee": "example-shop"}
            return await call("spend", idempotencyKey=key, **terms)

        paid = await spend("order-1", "250")
        results = {
            "tools": [tool.name for tool in (await client.list_tools()).tools],
            "spend": paid,
            "repeat": await spend("order-1", "250"),
            "tooMuch": await spend("order-2", "501"),
            "budget": await call("budget"),
            "receipt": await call("receipt", nonce=paid["content"]["request"]["nonce"]),
            "otherPath": await call("receipt", nonce="../status"),
        }
    print(json.dumps(results))


asyncio.run(main())
