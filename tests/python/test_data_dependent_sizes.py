import copy

import pytest
import torch
import transformers
from backend_kit import assert_close, compiled, fresh_compiler, leaf, step  # noqa: F401
from torch import nn


class Experts(nn.Module):
    def __init__(self, width=16, count=3):
        super().__init__()
        self.norm, self.router = nn.LayerNorm(width), nn.Linear(width, count)
        self.mix = nn.Sequential(
            nn.RMSNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, width)
        )
        self.experts = nn.ModuleList(nn.Sequential(nn.Linear(width, width), nn.SiLU()) for _ in range(count))

    def forward(self, x):
        x = x + self.mix(x)
        hidden = self.norm(x)
        weights, chosen = self.router(hidden).softmax(-1).topk(2)
        total = torch.zeros_like(x)
        for number, expert in enumerate(self.experts):
            rows, ranks = torch.where(chosen == number)
            total.index_add_(0, rows, expert(hidden[rows]) * weights[rows, ranks, None])
        return x + total


@pytest.mark.parametrize("memory", [None, "min"])
def test_only_the_experts_are_left_to_pytorch(memory):
    model, plans = nn.Sequential(Experts(), Experts(), nn.Linear(16, 5)), []
    fast = compiled(copy.deepcopy(model), on_plan=plans.append, memory=memory)
    for rows in (12, 12, 2, 31):
        x = leaf(rows, 16)
        assert_close(step(fast, x), step(model, x), 1e-4)
    graphs = [plan.graph.to_json() for plan in plans]
    assert ["gelu" in one for one in graphs[:3]] == [True, True, False]
    assert not any("nonzero" in one or "silu" in one for one in graphs)


@pytest.mark.parametrize("dynamic", [False, True])
def test_modes_and_updates_hold_across_a_region(dynamic):
    def function(x, w, seen):
        with torch.autocast("cpu"):
            first, second = (x @ w).chunk(2, 1)
            with torch.no_grad():
                keep = first[:, 0] > 0
                seen += keep.nonzero().shape[0]
                scale = x.abs().max()
            picked = first[keep].sum(0)
            return (second @ w[:2] * scale).float() * picked.sum(), seen.clone()

    x, w = leaf(9, 6), leaf(6, 4)
    ours = step(compiled(function, dynamic=dynamic), x, w, torch.zeros(()))
    assert_close(ours, step(function, x, w, torch.zeros(())), 2e-2)


@pytest.mark.parametrize("fullgraph", [False, True])
def test_experts_whose_backward_reads_their_offsets(fullgraph):
    sizes = {
        "hidden_size": 32,
        "moe_intermediate_size": 16,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
    }
    config = transformers.Qwen3MoeConfig(
        num_hidden_layers=2, vocab_size=64, num_experts=4, num_experts_per_tok=2, **sizes
    )
    model, plans = transformers.AutoModelForCausalLM.from_config(config).train(), []
    fast = compiled(copy.deepcopy(model), fullgraph=fullgraph, on_plan=plans.append)
    tokens = torch.randint(64, (2, 9))
    ours, theirs = (
        torch.autograd.grad(one(input_ids=tokens, labels=tokens, use_cache=False).loss, [*one.parameters()])
        for one in (fast, model)
    )
    assert_close(ours, theirs, 1e-4)
    assert len(plans) == 3
