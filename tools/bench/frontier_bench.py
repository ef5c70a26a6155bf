"""Sets predicted against measured time on the CPU, for every plan on the frontier of several steps.

The plans of one step take turns, and each one's time is the least of its runs.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import commands
import cutline
import cutline.torch
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch_steps import Formula, Step, activations, language_model

LEAST_AGREEMENT = 0.9


def shortened(step: Step) -> Step:
    model, (tokens,) = step
    return model, (tokens[:4, :128].contiguous(),)


def gpt2() -> Step:
    return shortened(language_model("gpt2", n_layer=6, n_embd=128, n_head=2, vocab_size=4096))


def llama() -> Step:
    sizes = {"hidden_size": 128, "intermediate_size": 384, "num_attention_heads": 2, "vocab_size": 4096}
    return shortened(language_model("llama", num_hidden_layers=6, **sizes))


def mlp() -> Step:
    layers = [layer for _ in range(12) for layer in (nn.LayerNorm(128), nn.Linear(128, 128), nn.GELU())]
    return Formula(lambda layers, x: layers(x).square().mean(), nn.Sequential(*layers)), (
        activations(4096, 128),
    )


def linear_ce() -> Step:
    loss = Formula(lambda head, x, labels: F.cross_entropy(head(x), labels), nn.Linear(128, 8192, bias=False))
    return loss, (activations(1024, 128), torch.randint(8192, (1024,)))


STEPS = {step.__name__: step for step in (gpt2, llama, mlp, linear_ce)}


def ranks(values: Sequence[float]) -> list[float]:
    ordered = sorted(values)
    return [ordered.index(value) + (ordered.count(value) - 1) / 2 for value in values]


def frontier_of(graph: cutline.Graph, device: str) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        graph.save(path := Path(folder, "step.json"))
        return [
            *commands.cutline("partition", path, "--frontier", "--target=cpu", f"--device={device}")[
                "frontier"
            ]
        ]


def inputs_for(step: cutline.Step) -> dict[str, object]:
    dice = np.random.default_rng(0)
    return {
        name: dice.normal(0, 0.1, spec.shape).astype(np.float32)
        if spec.dtype == "f32"
        else dice.integers(0, 100, spec.shape)
        for name, spec in (step.inputs | step.tangents).items()
    }


def least_seconds(steps: Sequence[cutline.Step], rounds: int) -> list[float]:
    inputs = inputs_for(steps[0])

    def seconds(step: cutline.Step) -> float:
        start = time.perf_counter()
        step.run(inputs)
        return time.perf_counter() - start

    return [min(runs) for runs in zip(*([*map(seconds, steps)] for _ in range(rounds)), strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=[*STEPS])
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--device", default="cpu", help="or a device file")
    parser.add_argument("--plans", action="store_true", help="also list each plan")
    options = parser.parse_args()
    print("| step | plans | slowest over fastest: predicted | measured | Spearman |\n|---|---|---|---|---|")
    behind = []
    for name in options.steps:
        graph = cutline.torch.export(*STEPS[name]())
        plans = frontier_of(graph, options.device)
        steps = [
            cutline.compile(graph, target="cpu", device=options.device, peak_memory=plan["peak_bytes"])
            for plan in plans
        ]
        predicted, measured = (
            [plan["predicted_seconds"] for plan in plans],
            least_seconds(steps, options.rounds),
        )
        agreement = statistics.correlation(ranks(predicted), ranks(measured))
        spreads = [f"{max(times) / min(times):.2f}" for times in (predicted, measured)]
        print(f"| {name} | {len(plans)} | {' | '.join(spreads)} | {agreement:.2f} |", flush=True)
        for plan, seconds in zip(plans, measured, strict=True) if options.plans else ():
            times = f"{1e3 * plan['predicted_seconds']:.2f} ms predicted, {1e3 * seconds:.2f} measured"
            print(f"  {plan['peak_bytes']:>12} bytes: {times}")
        if agreement < LEAST_AGREEMENT:
            behind.append(name)
    print(f"\nUnder {LEAST_AGREEMENT}: {', '.join(behind) or 'none'}")


if __name__ == "__main__":
    main()
