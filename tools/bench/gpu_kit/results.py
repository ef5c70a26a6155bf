"""Each result is on the disk as soon as it is known."""

import json
import os
from pathlib import Path

RESULTS = Path(os.environ.get("GPU_KIT_RESULTS", "results.jsonl"))
IS_REHEARSAL = bool(os.environ.get("GPU_KIT_REHEARSAL"))
TIMES_PEERS = bool(os.environ.get("GPU_KIT_PEERS"))


def record(kernels: object = None, **figures: object) -> None:
    """The kernels are too many for a terminal."""
    figures |= {"rehearsal": True} if IS_REHEARSAL else {}
    with RESULTS.open("a") as file:
        print(json.dumps(figures | ({"kernels": kernels} if kernels else {})), file=file)
    print(json.dumps(figures), flush=True)
