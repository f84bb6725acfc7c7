"""Passes options to the Rust library, and raises its failures."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

NativeFunction = Callable[
    [str, str, list[bytes]], tuple[tuple[str, str] | None, str | None]
]


class WitnessError(Exception):
    """A check failed, or could not be run.

    `code` is a stable error code; the README lists all codes. `report` is the report
    of a completed check.
    """

    def __init__(self, code: str, message: str, report: Any = None) -> None:
        super().__init__(code, message, report)
        self.code, self.message, self.report = code, message, report

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


def run(native: NativeFunction, name: str, /, **options: object) -> Any:
    files: list[bytes] = []

    def attach(value: object) -> object:
        if isinstance(value, bytes | bytearray | memoryview):
            files.append(bytes(value))
            return {"file": len(files) - 1}
        if isinstance(value, os.PathLike):
            files.append(Path(value).read_bytes())
            return {"file": len(files) - 1, "name": os.fspath(value)}
        raise TypeError(f"{name} takes no {type(value).__name__}")

    arguments = {
        to_camel_case(key): value for key, value in options.items() if value is not None
    }
    failure, result = native(name, json.dumps(arguments, default=attach), files)
    parsed = None if result is None else json.loads(result)
    if failure:
        raise WitnessError(*failure, parsed)
    return parsed


def to_camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(map(str.title, rest))
