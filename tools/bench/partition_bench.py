"""Times `cutline partition` as a whole command, and checks that it scales with the graph.

With no arguments it plans a decoder of Llama 70B's sizes, and one of ten times the layers. Given graph files,
it plans each, and ten copies of each side by side.
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
LAYERS, TOKENS, WIDTH, HIDDEN, HEADS, GROUPS, CLASSES = 80, 4096, 8192, 28672, 64, 8, 128256
SCALE, MOST_GROWTH = 10, 15
# CPU seconds for a graph the size of Llama 70B's.
MOST_SECONDS = {"default": 0.3, "--saved-bytes": 1.0, "--peak-memory": 3.0}

Json = dict[str, Any]


class Decoder:
    """Writes a forward-only graph, with a batch so large that activations make the peak."""

    def __init__(self, layers: int, batch: int = 8) -> None:
        self.batch = batch
        self.inputs: list[Json] = [{"name": "tokens", "dtype": "i64", "shape": [batch * TOKENS]}]
        self.nodes: list[Json] = []
        x = self.call("embedding", self.weight(CLASSES, WIDTH), "%tokens")
        for _ in range(layers):
            x = self.call("add", x, self.attention(self.norm(x)))
            x = self.call("add", x, self.gated_mlp(self.norm(x)))
        self.loss = self.call("cross_entropy", self.linear(self.norm(x), WIDTH, CLASSES), "%tokens")

    def graph(self) -> Json:
        return {
            "format": "cutline-graph",
            "version": 1,
            "inputs": self.inputs,
            "nodes": self.nodes,
            "outputs": [self.loss[1:]],
            "differentiate": [item["name"] for item in self.inputs[1:]],
        }

    def call(self, op: str, *args: object, **kwargs: object) -> str:
        self.nodes.append({"name": f"{op}_{len(self.nodes)}", "op": op, "args": args, "kwargs": kwargs})
        return f"%{self.nodes[-1]['name']}"

    def weight(self, *shape: int) -> str:
        name = f"weight_{len(self.inputs)}"
        self.inputs.append({"name": name, "role": "parameter", "dtype": "bf16", "shape": shape})
        return f"%{name}"

    def linear(self, x: str, width: int, to: int) -> str:
        return self.call("linear", x, self.weight(to, width))

    def norm(self, x: str) -> str:
        return self.call("rms_norm", x, [WIDTH], self.weight(WIDTH), 1e-5)

    def attention(self, x: str) -> str:
        size = WIDTH // HEADS

        def heads(count: int) -> str:
            split = self.call(
                "reshape", self.linear(x, WIDTH, count * size), [self.batch, TOKENS, count, size]
            )
            return self.call("transpose", split, 1, 2)

        q, k, v = heads(HEADS), heads(GROUPS), heads(GROUPS)
        mixed = self.call("scaled_dot_product_attention", q, k, v, is_causal=True, enable_gqa=True)
        return self.linear(
            self.call("reshape", self.call("transpose", mixed, 1, 2), [-1, WIDTH]), WIDTH, WIDTH
        )

    def gated_mlp(self, x: str) -> str:
        gate = self.call("silu", self.linear(x, WIDTH, HIDDEN))
        return self.linear(self.call("mul", gate, self.linear(x, WIDTH, HIDDEN)), HIDDEN, WIDTH)


def renamed(item: Any, prefix: str) -> Any:
    if isinstance(item, list):
        return [renamed(part, prefix) for part in item]
    if isinstance(item, dict):
        names = ("name", "tangent_of")
        return {key: prefix + part if key in names else renamed(part, prefix) for key, part in item.items()}
    return f"%{prefix}{item[1:]}" if isinstance(item, str) and item.startswith("%") else item


def side_by_side(graph: Json, copies: int) -> Json:
    prefixes = [f"c{copy}_" for copy in range(copies)]
    whole = dict(graph)
    for key in graph.keys() & {"inputs", "nodes"}:
        whole[key] = [item for prefix in prefixes for item in renamed(graph[key], prefix)]
    for key in graph.keys() & {"outputs", "differentiate"}:
        whole[key] = [prefix + name for prefix in prefixes for name in graph[key]]
    for key in graph.keys() & {"gradients", "updates"}:
        whole[key] = {
            prefix + name: prefix + value for prefix in prefixes for name, value in graph[key].items()
        }
    return whole


@dataclass
class Run:
    seconds: float
    resident_bytes: int
    plan: Json


def partition(program: Path, graph: Path, *options: str) -> Run:
    # A child's resident size starts from its parent's, so a small process starts it.
    with tempfile.NamedTemporaryFile("r") as usage:
        command: list[str | Path] = [
            sys.executable,
            "-S",
            "-c",
            MEASURE,
            usage.name,
            program,
            "partition",
            graph,
            "--json",
            *options,
        ]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
        seconds, kibibytes = usage.read().split()
    return Run(float(seconds), 1024 * int(kibibytes), json.loads(output))


MEASURE = """
import os, sys
_, status, used = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as file:
    print(used.ru_utime + used.ru_stime, used.ru_maxrss, file=file)
sys.exit(os.waitstatus_to_exitcode(status))
"""


def modes_of(program: Path, graph: Path) -> dict[str, list[str]]:
    """The options of each mode. The budgets lie well inside what can be met."""
    default, lowest = partition(program, graph).plan, partition(program, graph, "--peak-memory", "min").plan
    saved, peak = ((default[key] + 2 * lowest[key]) // 3 for key in ("saved_bytes", "peak_bytes"))
    return {
        "default": [],
        "--saved-bytes": ["--saved-bytes", str(saved)],
        "--peak-memory": ["--peak-memory", str(peak)],
    }


def measure(program: Path, graphs: list[Json], repeats: int) -> list[dict[str, Run]]:
    """Each graph's median run in each mode. The graphs take turns, so that a slow minute slows them alike."""
    runs: list[dict[str, list[Run]]] = [{mode: [] for mode in MOST_SECONDS} for _ in graphs]
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.json") for number in range(len(graphs))]
        for path, graph in zip(paths, graphs, strict=True):
            path.write_text(json.dumps(graph, separators=(",", ":")))
        options = [modes_of(program, path) for path in paths]
        for mode, _, number in itertools.product(MOST_SECONDS, range(repeats), range(len(graphs))):
            runs[number][mode].append(partition(program, paths[number], *options[number][mode]))
    return [
        {mode: sorted(tries, key=lambda run: run.seconds)[repeats // 2] for mode, tries in modes.items()}
        for modes in runs
    ]


def report(name: str, small: dict[str, Run], large: dict[str, Run]) -> bool:
    print(f"{name}: measured CPU time and resident memory, and their growth at {SCALE} times the nodes")
    holds = True
    for mode, run in small.items():
        slower, larger = large[mode].seconds / run.seconds, large[mode].resident_bytes / run.resident_bytes
        within = run.seconds <= MOST_SECONDS[mode] and max(slower, larger) <= MOST_GROWTH
        holds = holds and within
        print(
            f"  {mode:14} {run.seconds:6.2f} s (limit {MOST_SECONDS[mode]})"
            f" {run.resident_bytes / 1e6:6.0f} MB"
            f"   time x{slower:.1f}, memory x{larger:.1f} (limit {MOST_GROWTH}){'' if within else '   OVER'}"
        )
    return holds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", type=Path)
    parser.add_argument("--cutline", type=Path, default=ROOT / "build/bin/cutline")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()

    def holds(name: str, small: Json, large: Json) -> bool:
        return report(name, *measure(arguments.cutline, [small, large], arguments.repeats))

    if not arguments.graphs:
        return not holds(f"{LAYERS}-layer decoder", Decoder(LAYERS).graph(), Decoder(SCALE * LAYERS).graph())
    graphs = {path.name: json.loads(path.read_text()) for path in arguments.graphs}
    results = [holds(name, graph, side_by_side(graph, SCALE)) for name, graph in graphs.items()]
    return not all(results)


if __name__ == "__main__":
    sys.exit(main())
