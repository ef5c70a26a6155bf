"""The f32 training steps that the CPU benchmarks run under PyTorch."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor, nn
from torch_runs import Workload

Step = tuple[nn.Module, tuple[Tensor, ...]]


class Formula(nn.Module):
    """A function of its layers and then its arguments."""

    def __init__(self, function: Callable[..., Tensor], *layers: nn.Module) -> None:
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *arguments: Tensor) -> Tensor:
        return self.function(*self.layers, *arguments)


class NextTokenLoss(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        # Left to guess the loss, transformers logs a warning, which breaks the graph.
        model.loss_type = "ForCausalLM"
        self.model = model.train()

    def checkpoint_blocks(self) -> None:
        self.model.gradient_checkpointing_enable({"use_reentrant": False})

    def forward(self, tokens: Tensor) -> Any:
        return self.model(input_ids=tokens, labels=tokens, use_cache=False).loss


def activations(*shape: int) -> Tensor:
    return torch.randn(shape, requires_grad=True)


def cross_entropy() -> Step:
    return Formula(F.cross_entropy), (activations(2048, 50257), torch.randint(50257, (2048,)))


def norm_gelu() -> Step:
    model = Formula(lambda norm, x: (x + F.gelu(norm(x))).square().mean(), nn.LayerNorm(768))
    return model, (activations(32768, 768),)


def linear_ce(loss: Callable[..., Tensor] = lambda head, x, labels: F.cross_entropy(head(x), labels)) -> Step:
    return Formula(loss, nn.Linear(256, 50257, bias=False)), (
        activations(2048, 256),
        torch.randint(50257, (2048,)),
    )


def mlp_block() -> Step:
    block = nn.Sequential(
        nn.LayerNorm(128), nn.Linear(128, 512), nn.GELU(), nn.Linear(512, 128, bias=False), nn.Dropout(0.1)
    )
    return Formula(lambda block, x: x + block(x), block), (activations(16384, 128),)


def language_model(kind: str, **sizes: float) -> Step:
    config = transformers.AutoConfig.for_model(kind, bos_token_id=0, eos_token_id=0, **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config)  # type: ignore[no-untyped-call]
    return NextTokenLoss(model), (torch.randint(config.vocab_size, (8, 256)),)


def gpt2() -> Step:
    return language_model(
        "gpt2", n_layer=12, n_embd=256, n_head=4, vocab_size=8192, attn_pdrop=0, resid_pdrop=0, embd_pdrop=0
    )


def llama() -> Step:
    return language_model(
        "llama",
        num_hidden_layers=8,
        hidden_size=256,
        intermediate_size=768,
        num_attention_heads=4,
        num_key_value_heads=2,
        vocab_size=16384,
    )


def image_model(config: Any) -> Step:
    model = transformers.AutoModelForImageClassification.from_config(config)  # type: ignore[no-untyped-call]
    loss = Formula(lambda model, images, labels: F.cross_entropy(model(images).logits, labels), model.train())
    return loss, (torch.randn(16, 3, 128, 128), torch.randint(config.num_labels, (16,)))


def resnet() -> Step:
    return image_model(transformers.AutoConfig.for_model("resnet", depths=[1, 1, 1, 1]))


def mobilenet() -> Step:
    return image_model(transformers.AutoConfig.for_model("mobilenet_v2", classifier_dropout_prob=0.0))


def many_linears() -> Step:
    """64 small layers, each with a weight of its own."""

    def towers(layers: nn.ModuleList, x: Tensor) -> Tensor:
        return (
            torch.stack([layer(part).tanh() for layer, part in zip(layers, x.unbind(), strict=True)])
            .square()
            .mean()
        )

    layers = nn.ModuleList(nn.Linear(32, 32, bias=False) for _ in range(64))
    return Formula(towers, layers), (activations(64, 64, 32),)


STEPS: dict[str, Workload] = {
    step.__name__: step
    for step in (cross_entropy, norm_gelu, linear_ce, mlp_block, gpt2, llama, resnet, mobilenet, many_linears)
}
