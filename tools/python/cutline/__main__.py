"""The `cutline` command of the wheel, and `python -m cutline`."""

import os
import sys
from pathlib import Path


def main() -> None:
    program = Path(__file__).parent / "bin" / "cutline"
    # The program looks there for pip's cuBLAS.
    os.execve(program, ["cutline", *sys.argv[1:]], os.environ | {"VIRTUAL_ENV": sys.prefix})


if __name__ == "__main__":
    main()
