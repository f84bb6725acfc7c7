"""Streams a chat completion with the official client, and prints its chunks as JSON.

The client reads OPENAI_BASE_URL and OPENAI_API_KEY, and has no x402 support.
"""

import json
import sys

from openai import OpenAI

stream = OpenAI().chat.completions.create(
    model="echo", messages=[{"role": "user", "content": sys.argv[1]}], stream=True
)
print(json.dumps([chunk.choices[0].delta.content for chunk in stream]))
