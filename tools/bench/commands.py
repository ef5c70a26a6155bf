"""What the benchmarks share: running the built command, and asking ptxas about a bundle's kernels."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]


def cutline(*arguments: object, **environment: str) -> dict[str, Any]:
    """The command's JSON result. Its failure ends the benchmark."""
    command = [str(ROOT / "build/bin/cutline"), *map(str, arguments), "--json"]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    result: dict[str, Any] = json.loads(done.stdout)
    return result


@dataclass
class Assembled:
    threads: int
    registers: int
    spilled_bytes: int

    @property
    def resident_warps(self) -> int:
        """On one multiprocessor of an A100 or H100: 64K registers, given out 256 at a time, and 32 blocks."""
        warps_in_block = self.threads // 32
        by_registers = 65536 // (-(-self.registers // 8) * 256)
        return min(min(64, by_registers) // warps_in_block, 32) * warps_in_block


def find_ptxas() -> str:
    cached = re.search(r"CUTLINE_PTXAS:FILEPATH=(.*)", (ROOT / "build/CMakeCache.txt").read_text())
    return shutil.which(cached[1] if cached else "ptxas") or sys.exit("ptxas was not found")


def assemble_one(ptx: Path, arch: str) -> Assembled:
    command = [find_ptxas(), "-v", f"-arch={arch}", "-o", os.devnull, str(ptx)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return Assembled(
        threads=int(re.findall(r"\.maxntid (\d+)", ptx.read_text())[0]),
        registers=max(map(int, re.findall(r"Used (\d+) registers", done.stderr))),
        spilled_bytes=sum(map(int, re.findall(r"(\d+) bytes spill", done.stderr))),
    )


def assemble(bundle: Path, arch: str) -> list[Assembled]:
    return [assemble_one(ptx, arch) for ptx in sorted(bundle.glob("*.ptx"))]
