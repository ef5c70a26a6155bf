"""The golden cases under compute-sanitizer."""

import os
import shutil
import sys

from .goldens import check
from .results import IS_REHEARSAL, record

TOOLS = ["memcheck", "racecheck", "synccheck"]

if __name__ == "__main__":
    if IS_REHEARSAL:
        record(check="compute-sanitizer", skipped="it needs a card")
        sys.exit()
    program = shutil.which("compute-sanitizer", path=f"{os.environ['PATH']}:/usr/local/cuda/bin")
    if not program:
        sys.exit("compute-sanitizer is not installed")
    passed = [check(tool, under=[program, f"--tool={tool}", "--error-exitcode=9"]) for tool in TOOLS]
    sys.exit(not all(passed))
