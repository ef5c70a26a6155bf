"""Seeded random equations against torch.einsum, in values and gradients."""

import random

import pytest
from data.equations import random_equation

torch = pytest.importorskip("torch")
safetensors = pytest.importorskip("safetensors.torch")

EQUATIONS_IN_A_GRAPH = 8


@pytest.mark.parametrize("seed", range(3))
def test_random_equations_match_pytorch(cutline, write_graph, tmp_path, target, seed):
    dice = random.Random(seed)
    torch.manual_seed(seed)
    operands, nodes, given, expected = {}, {}, {}, {}
    for number in range(EQUATIONS_IN_A_GRAPH):
        equation, shapes = random_equation(dice)
        # Small whole numbers sum exactly in any order.
        leaves = {
            f"x{number}_{i}": torch.randint(-2, 3, shape).float().requires_grad_()
            for i, shape in enumerate(shapes)
        }
        result = torch.einsum(equation, *leaves.values())
        tangent = torch.randint(-2, 3, result.shape).float()
        result.backward(tangent)
        operands |= {name: ("f32", [*leaf.shape]) for name, leaf in leaves.items()}
        nodes[f"y{number}"] = ("einsum", equation, [f"%{name}" for name in leaves])
        given |= {name: leaf.detach() for name, leaf in leaves.items()} | {f"tangent.y{number}": tangent}
        expected[f"y{number}"] = equation, result.detach()
        expected |= {f"grad.{name}": (equation, leaf.grad) for name, leaf in leaves.items()}

    graph = write_graph(operands, nodes, outputs=[*nodes], differentiate=[*operands])
    safetensors.save_file(given, tmp_path / "in.safetensors")
    cutline("run", graph, "--target", target, "--inputs", "in.safetensors", "--outputs", "out.safetensors")
    results = safetensors.load_file(tmp_path / "out.safetensors")
    for name, (equation, tensor) in expected.items():
        assert torch.equal(results[name], tensor), f"{name} of {equation}"
