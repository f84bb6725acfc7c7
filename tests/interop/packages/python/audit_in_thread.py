"""Audits a pipe that the main thread writes. Deadlocks unless the GIL is released."""

import faulthandler
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cedulon_witness

faulthandler.dump_traceback_later(60, exit=True)
os.mkfifo("pipe")
with ThreadPoolExecutor() as threads:
    audit = threads.submit(
        cedulon_witness.audit,
        [Path("books.cbor")],
        issuer_keys=[Path("issuer.pub")],
        extracts=[Path("pipe")],
        rail_keys=[Path("rail.pub")],
        allow_conditional=True,
    )
    with open("pipe", "wb") as pipe:
        pipe.write(Path("extract.json").read_bytes())
    print(audit.result()["counts"]["matched"])
