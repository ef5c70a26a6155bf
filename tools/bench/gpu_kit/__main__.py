"""Runs one part, and leaves at once: Inductor's workers can hold up an ordinary exit for minutes."""

import os
import runpy
import signal
import sys
import traceback

if __name__ == "__main__":
    del sys.argv[0]
    signal.alarm(int(os.environ["GPU_KIT_SECONDS"]))
    failed = False
    try:
        runpy.run_module(f"gpu_kit.{sys.argv[0]}", run_name="__main__")
    except BaseException as error:
        failed = not isinstance(error, SystemExit) or bool(error.code)
        traceback.print_exc()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(failed)
