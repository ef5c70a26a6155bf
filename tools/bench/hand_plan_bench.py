"""Sets plans under a peak-memory budget beside a hand plan, which keeps only each block's input.

It takes traced graph files whose scopes number their blocks, as `model.layers.3` does. Times are predicted.
"""

import argparse
import itertools
import json
import math
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

from commands import ROOT, cutline

Json = dict[str, Any]
BUDGETS, MOST_FLOPS = 20, 0.8
OPTIONS = ["--no-rewrite", "--no-chunk"]


def results_of(node: Json) -> list[Json]:
    return [result for result in node.get("results", [node]) if result]


def operands_of(node: Json) -> list[str]:
    return re.findall(r'"%([^"]+)"', json.dumps([node.get("args"), node.get("kwargs")]))


def block_of(node: Json) -> str | None:
    found = re.match(r".*?\.\d+", node.get("scope", ""))
    return found[0] if found else None


def checkpointed(graph: Json) -> Json:
    """Marks all of each block's forward work for recomputation, but for what leaves the block."""
    needed, forward = set(graph["outputs"]), []
    for node in reversed(graph["nodes"]):
        if any(result["name"] in needed for result in results_of(node)):
            needed.update(operands_of(node))
            forward.append(node)
    maker = {result["name"]: node for node in forward for result in results_of(node)}
    leaving = {
        maker[name]["name"]
        for node in forward
        for name in operands_of(node)
        if name in maker and block_of(maker[name]) != block_of(node)
    }
    marks = {
        node["name"]: {"recompute": "never" if node["name"] in leaving else "always"}
        for node in forward
        if block_of(node)
    }
    return graph | {"nodes": [node | marks.get(node["name"], {}) for node in graph["nodes"]]}


def gradient_bytes(graph: Json) -> int:
    inputs = [item for item in graph["inputs"] if item["name"] in graph["gradients"]]
    return sum(math.prod(item["shape"]) * int(re.sub(r"\D", "", item["dtype"])) // 8 for item in inputs)


def report(path: Path) -> bool:
    graph = json.loads(path.read_text())
    with tempfile.TemporaryDirectory() as folder:
        marked = Path(folder, "marked.json")
        marked.write_text(json.dumps(checkpointed(graph)))
        hand = cutline("partition", marked, *OPTIONS)

    def within(budget: int | str) -> Json:
        return cutline("partition", path, *OPTIONS, "--peak-memory", budget)

    least, most = within("min")["peak_bytes"], cutline("partition", path, *OPTIONS)["peak_bytes"]
    peak = hand["peak_bytes"]
    time = within(max(peak, least))["predicted_seconds"] / hand["predicted_seconds"]
    doubled = within(max(2 * peak - gradient_bytes(graph), least))
    flops = doubled["recomputed_flops"] / max(hand["recomputed_flops"], 1)
    budgets = [least + (most - least) * step // (BUDGETS - 1) for step in range(BUDGETS)]
    plans = [within(budget) for budget in budgets]
    is_orderly = all(
        plan["peak_bytes"] <= budget for plan, budget in zip(plans, budgets, strict=True)
    ) and all(
        tight["predicted_seconds"] >= loose["predicted_seconds"] for tight, loose in itertools.pairwise(plans)
    )
    print(
        f"| {path.stem} | {peak / 1e6:,.1f} MB | {least / 1e6:,.1f} MB | {time:.2f} | {flops:.2f} "
        f"| {'yes' if is_orderly else 'NO'} |",
        flush=True,
    )
    return bool(least <= peak and time <= 1 and flops <= MOST_FLOPS and is_orderly)


def main() -> int:
    own = [ROOT / f"tests/data/golden/{name}.json" for name in ("gpt2", "llama", "bert")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", type=Path, default=own)
    graphs = parser.parse_args().graphs
    print(
        "| step | hand plan's peak | `min` | time at the hand plan's peak "
        f"| FLOPs recomputed at twice its activation memory | {BUDGETS} budgets fit, and time never rises |"
    )
    print("|---" * 6 + "|")
    results = [report(path) for path in graphs]
    return not all(results)


if __name__ == "__main__":
    sys.exit(main())
