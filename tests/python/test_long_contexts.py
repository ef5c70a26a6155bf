"""Sublayers in chunks of rows, and attention by groups of heads, on the CPU."""

import copy
import json

import pytest
import torch
import transformers
from backend_kit import assert_close, compiled, fresh_compiler, profiled  # noqa: F401
from torch import nn

SIZES = {"num_hidden_layers": 2, "hidden_size": 64, "num_attention_heads": 8, "vocab_size": 64}
LLAMA = SIZES | {"intermediate_size": 192, "num_key_value_heads": 4, "max_position_embeddings": 1 << 15}
MODELS = {
    "llama": ("llama", LLAMA),
    # Three groups do not divide evenly, and each head has a norm.
    "qwen3": ("qwen3", LLAMA | {"num_attention_heads": 22, "num_key_value_heads": 11, "head_dim": 4}),
    "gpt2": ("gpt2", SIZES | {"n_positions": 1024, "attn_pdrop": 0, "resid_pdrop": 0, "embd_pdrop": 0}),
    "gpt_neox": ("gpt_neox", SIZES | {"intermediate_size": 192}),
}


class LowRank(nn.Module):
    def __init__(self, frozen):
        super().__init__()
        self.frozen = frozen.requires_grad_(False)
        self.down, self.up = (
            nn.Linear(frozen.in_features, 4, bias=False),
            nn.Linear(4, frozen.out_features, bias=False),
        )

    def forward(self, x):
        return self.frozen(x) + self.up(self.down(x))


def model_of(name, lora=False):
    kind, settings = MODELS[name]
    config = transformers.AutoConfig.for_model(kind, use_cache=False, **settings)
    model = transformers.AutoModelForCausalLM.from_config(config).train()
    model.loss_type = "ForCausalLM"
    for parent in [*model.model.layers.modules()] if lora else ():
        for key, child in parent.named_children():
            if isinstance(child, nn.Linear):
                setattr(parent, key, LowRank(child))
    return model


def train(model, run, batch):
    loss = run(**batch, labels=batch["input_ids"]).loss
    loss.backward()
    return [loss.detach(), *(one.grad for one in model.parameters() if one.requires_grad)]


def leanest(model, batch):
    plans = []
    results = train(model, compiled(model, memory="min", on_plan=plans.append, dynamic=False), batch)
    return results, plans[-1]


@pytest.mark.parametrize(
    ("name", "lora", "rows"),
    [
        ("llama", False, 1),
        ("llama", True, 1),
        ("qwen3", False, 2),
        ("gpt2", False, 2),
        ("gpt_neox", False, 1),
    ],
)
def test_rows_and_heads_match_eager(name, lora, rows):
    model, batch = model_of(name, lora), {"input_ids": torch.randint(64, (rows, 1000))}
    if rows > 1:
        batch["attention_mask"] = (torch.arange(1000) < torch.tensor([[1000], [700]])).long()
    exact = copy.deepcopy(model).double()
    got, plan = leanest(model, batch)
    assert_close([one.double() for one in got], [one.double() for one in train(exact, exact, batch)], 2e-5)
    assert len(plan.summary["in_pieces"]) == 4, json.dumps(plan.summary["chunked"])
    assert len(plan.summary["chunked"]) >= (2 if name == "gpt_neox" else 4)


@pytest.mark.slow
def test_the_peak_is_a_few_hidden_tensors_at_any_length():
    model, peaks = model_of("llama"), []
    for length in (2048, 20480):
        batch, run = (
            {"input_ids": torch.randint(64, (1, length))},
            compiled(model, memory="min", dynamic=False),
        )
        train(model, run, batch)
        model.zero_grad()
        with profiled() as figures:
            train(model, run, batch)
        model.zero_grad()
        peaks.append(figures["peak"])
    assert peaks[1] <= 10 * peaks[0]
    assert peaks[1] < 11 * 20480 * 64 * 4
