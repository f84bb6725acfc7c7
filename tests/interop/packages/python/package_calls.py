"""Runs the calls in a JSON file on the installed package, and prints each outcome."""

import json
import re
import sys
from pathlib import Path
from typing import Any

import cedulon_witness


def revive(members: dict[str, Any]) -> object:
    if "$hex" in members:
        return bytes.fromhex(members["$hex"])
    return Path(members["$file"]) if "$file" in members else members


def to_snake_case(name: str) -> str:
    return re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), name)


def execute_call(name: str, args: list[object], options: dict[str, object]) -> object:
    kwargs = {to_snake_case(option): value for option, value in options.items()}
    try:
        return {
            "result": getattr(cedulon_witness, to_snake_case(name))(*args, **kwargs)
        }
    except cedulon_witness.WitnessError as error:
        return {"code": error.code, "message": error.message, "report": error.report}


if __name__ == "__main__":
    calls = json.loads(Path(sys.argv[1]).read_text(), object_hook=revive)
    print(json.dumps([execute_call(*call) for call in calls], default=bytes.hex))
