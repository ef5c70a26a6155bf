"""Unmodified Hugging Face models with random weights."""

from typing import Any

import torch
import transformers
from torch import nn

LLAMA_1B = {
    "num_hidden_layers": 16,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "tie_word_embeddings": True,
}
LLAMA_8B = LLAMA_1B | {
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "tie_word_embeddings": False,
}
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "gpt2": ("gpt2", {}),
    "llama1b": ("llama", LLAMA_1B),
    "llama8b_lora": ("llama", LLAMA_8B | {"use_cache": False}),
}
_RANK = 16


class LowRank(nn.Module):
    def __init__(self, frozen: nn.Linear) -> None:
        super().__init__()
        self.frozen = frozen
        self.down = nn.Linear(frozen.in_features, _RANK, bias=False, dtype=frozen.weight.dtype)
        self.up = nn.Linear(_RANK, frozen.out_features, bias=False, dtype=frozen.weight.dtype)

    def forward(self, x: torch.Tensor) -> Any:
        return self.frozen(x) + self.up(self.down(x))


def on_card(name: str, layers: int | None = None) -> Any:
    """Weights are f32, for autocast, but under LoRA they are bf16."""
    kind, settings = MODELS[name]
    config, has_lora = transformers.AutoConfig.for_model(kind, **settings), name.endswith("lora")
    config.num_hidden_layers = layers or config.num_hidden_layers
    torch.manual_seed(0)
    with torch.device("cuda"):
        dtype = torch.bfloat16 if has_lora else torch.float32
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)  # type: ignore[no-untyped-call]
        for parent in [*model.requires_grad_(False).model.layers.modules()] if has_lora else ():
            for key, child in parent.named_children():
                if isinstance(child, nn.Linear):
                    setattr(parent, key, LowRank(child))
    return model.train()
