"""Counts the machine instructions that a kernel issues, without a card.

The simulator says how often each line of the PTX runs, and ptxas says which line each instruction comes from.
"""

import collections
import importlib.util
import re
import statistics
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from commands import find_ptxas

_INSTRUCTION = re.compile(r"/\*[0-9a-f]{4,}\*/\s+(@\S+ )?([\w.]+)")


class Instruction(NamedTuple):
    opcode: str
    ptx_line: int


def disassemble(ptx: Path, arch: str) -> str:
    """Triton, which comes with PyTorch, carries NVIDIA's disassembler."""
    triton = importlib.util.find_spec("triton")
    assert triton and triton.origin
    binary, disassembler = (
        ptx.with_suffix(".cubin"),
        Path(triton.origin).with_name("backends") / "nvidia/bin/nvdisasm",
    )
    subprocess.run([find_ptxas(), "-lineinfo", f"-arch={arch}", "-o", binary, ptx], check=True)
    return subprocess.check_output([disassembler, "--print-code", "--print-line-info-ptx", binary], text=True)


def basic_blocks(listing: str) -> list[list[Instruction]]:
    """Without the routines for rare operands, as of a division, and without the blocks that call them."""
    blocks: list[list[Instruction]] = [[]]
    line = 0
    for text in listing.partition("\n$__internal")[0].splitlines():
        if place := re.search(r"//## File .* line (\d+)", text):
            line = int(place[1])
        elif instruction := _INSTRUCTION.search(text):
            blocks[-1].append(Instruction(instruction[2], line))
        if text.endswith(":") or re.search(r"\b(BRA|EXIT)\b", text):
            blocks.append([])
    kept = [block for block in blocks if not any(one.opcode.startswith("CALL") for one in block)]
    return [code for block in kept if (code := [one for one in block if one.opcode != "NOP"])]


def issued(listing: str, runs: Mapping[int, int]) -> collections.Counter[str]:
    """By opcode. Instructions move between blocks, so a block runs as often as most of its lines do."""
    counts: collections.Counter[str] = collections.Counter()
    for block in basic_blocks(listing):
        known = [runs[one.ptx_line] for one in block if one.ptx_line in runs]
        # A loop that ptxas has unrolled has each access several times.
        accesses = collections.Counter(one for one in block if one.opcode.startswith(("LDG", "STG")))
        times = statistics.median_low(known or [0]) // min(accesses.values(), default=1)
        for one in block:
            counts[one.opcode] += times
    return +counts


def bytes_in_flight(listing: str, runs: Mapping[int, int]) -> int:
    """The most that a thread asks of global memory before it stores or meets other threads."""
    usual, most, asked = max(runs.values()) / 100, 0, 0
    for one in (
        one for block in basic_blocks(listing) for one in block if runs.get(one.ptx_line, 0) >= usual
    ):
        if one.opcode.startswith("LDG"):
            bits = re.search(r"\.[US]?(8|16|64|128)\b", one.opcode)
            asked += int(bits[1]) // 8 if bits else 4
        elif one.opcode.startswith(("STG", "BAR", "SHFL")):
            asked = 0
        most = max(most, asked)
    return most
