"""Each result is on the disk as soon as it is known."""

import json
import os
from pathlib import Path

RESULTS = Path(os.environ["GPU_KIT_RESULTS"])
IS_REHEARSAL = bool(os.environ["GPU_KIT_REHEARSAL"])


def record(**figures: object) -> None:
    line = json.dumps(figures | ({"rehearsal": True} if IS_REHEARSAL else {}))
    with RESULTS.open("a") as file:
        print(line, file=file)
    print(line, flush=True)
