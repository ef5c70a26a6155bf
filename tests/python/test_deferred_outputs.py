"""Logits that are made on first use behave as eager's do."""

import copy
import functools
import gc
import io
import weakref

import pytest
import torch
import transformers
from backend_kit import assert_close, compiled, fresh_compiler, profiled  # noqa: F401
from cutline.torch.backend import menu
from cutline.torch.backend.deferred import DeferredTensor
from job_kit import LanguageModel
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts


def twins(memory="min", layers=1, **shape):
    model = LanguageModel(layers, **shape)
    return compiled(copy.deepcopy(model), memory=memory), model


def tokens(length=64):
    return torch.randint(2048, (4, length), generator=torch.Generator().manual_seed(length))


def gradients(model):
    return [one.grad for one in model.parameters()]


def test_only_a_tight_budget_defers():
    assert type(twins(None)[0](tokens())[1]) is torch.Tensor
    assert type(twins()[0](tokens())[1]) is DeferredTensor


def test_logits_that_are_not_read_take_no_memory():
    ours, eager = twins()
    ours(tokens(256))[0].backward()
    ours.zero_grad()
    with profiled() as figures:
        loss, logits, _ = ours(tokens(256))
        assert (logits.shape, logits.dtype, logits.requires_grad) == ((4, 256, 2048), torch.float32, True)
        assert logits.double().dtype == torch.float64
        loss.backward()
    assert figures["peak"] < 4 * 256 * 2048 * 4 / 2
    eager(tokens(256))[0].backward()
    assert_close(gradients(ours), gradients(eager))


@pytest.mark.parametrize(
    ("shape", "uses_loss"),
    [({}, True), ({"tied": False, "bias": True}, False), ({"cap": 3.0}, True)],
    ids=str,
)
def test_a_second_loss_on_the_logits(shape, uses_loss):
    models = twins(**shape)
    for model in models:
        for length in 64, 48:
            loss, logits, _ = model(tokens(length))
            assert (type(logits) is DeferredTensor) == (model is models[0])
            second = logits.logsumexp(-1).square().mean() + logits[:, -1].mean()
            (second + loss if uses_loss else second).backward()
    assert_close(*map(gradients, models))


@pytest.mark.parametrize("autocast", [False, True])
def test_they_outlive_changes_to_what_they_are_made_from(autocast):
    results = []
    for model in twins():
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            loss, logits, hidden = model(tokens())
        loss.backward()
        torch.optim.SGD(model.parameters(), 10.0).step()
        hidden.detach().zero_()
        with torch.autocast("cpu", torch.float16):
            results.append([logits.clone()])
    assert_close(*results, 3e-2 if autocast else 1e-5)


def saved_and_loaded(tensor):
    torch.save(tensor, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


class Doubled(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x * 2)
    backward = staticmethod(lambda _, gradient: gradient * 2)


def changed_in_place(logits):
    logits[:, 0] = 1
    logits /= 2
    return logits + 0


def differentiated(logits):
    return torch.autograd.grad(Doubled.apply(logits).sum(), logits)[0]


def first_read_under_a_policy(logits):
    policy = functools.partial(create_selective_checkpoint_contexts, [torch.ops.aten.mm.default])
    weight = torch.linspace(-1, 1, 2048 * 8).view(2048, 8)
    return checkpoint(lambda x: (x @ weight).sin(), logits, use_reentrant=False, context_fn=policy)


USES = {
    "numpy": lambda x: torch.tensor(x.detach().numpy()),
    "tolist": lambda x: torch.tensor(x.tolist()),
    "saved": saved_and_loaded,
    "data": lambda x: x.data,
    "listed": lambda x: torch.cat([x, x]),
    "keyword": lambda x: torch.add(torch.ones(()), other=x),
    "function": Doubled.apply,
    "in place": changed_in_place,
    "printed": lambda x: torch.tensor(repr(x).startswith("tensor([[[")),
    "as_tensor": lambda x: torch.as_tensor(x) + 0,
    "compiled": lambda x: torch.compile(lambda y: y.sin() * 2, backend="cutline", fullgraph=True)(x),
    "asarray": lambda x: torch.asarray(x, copy=True, requires_grad=False),
    "cast": lambda x: x.double().float(),
    "changed, then a function": lambda x: Doubled.apply(x.div_(4)),
    "reshaped in place": lambda x: x.transpose_(0, 1)[1],
    "differentiated": differentiated,
    "selective checkpoint": first_read_under_a_policy,
}


@pytest.mark.parametrize("use", USES)
def test_any_use_gives_eagers_values_and_gradients(use):
    results = []
    for model in twins(layers=0):
        loss, logits, _ = model(tokens(32))
        result = USES[use](logits)
        (loss + result.float().square().mean()).backward()
        results.append([result, *gradients(model)])
    assert_close(*results)


def test_hooks_on_them_see_their_gradient():
    seen = []
    for model in twins():
        logits = model(tokens())[1]
        logits.register_hook(seen.append)
        logits.retain_grad()
        logits.square().sum().backward()
        seen.append(logits.grad)
    assert_close(seen[:2], seen[2:])


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_evaluation(mode):
    with mode():
        ours, eager = (model(tokens()) for model in twins())
        assert type(ours[1]) is DeferredTensor
        assert_close([one + 0 for one in ours], eager)
    assert not ours[1].requires_grad


def test_they_are_freed_without_the_collector():
    ours, _ = twins()
    ours(tokens())
    gc.disable()
    try:
        logits = ours(tokens())[1]
        logits.sum()
        gone = weakref.ref(logits)
        del logits
        assert gone() is None
    finally:
        gc.enable()


def test_a_hugging_face_models_logits_and_cache_after_the_optimizers_step():
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "vocab_size": 2048}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(num_hidden_layers=2, **sizes)).train()
    results = []
    for run in compiled(copy.deepcopy(model), memory="min"), model:
        optimizer = torch.optim.SGD(run.parameters(), 1.0)
        for _ in range(2):
            output = run(input_ids=tokens(), labels=tokens())
            assert (type(output.logits) is DeferredTensor) == (run is not model)
            layers = output.past_key_values.layers
            (output.loss + layers[0].keys.square().mean()).backward()
            optimizer.step()
            optimizer.zero_grad()
        results.append([output.logits + 0, *(one.keys for one in layers), *(one.values for one in layers)])
    assert_close(*results, 1e-4)


def test_logits_little_larger_than_what_they_keep_are_deferred_if_that_is_leaner():
    model = LanguageModel(0, width=128, vocabulary=4096, tied=False).requires_grad_(False)

    def scaled(gain, given):
        loss, logits, _ = model(given)
        return loss * gain, logits

    _, logits = compiled(scaled, memory="min")(torch.ones((), requires_grad=True), tokens(40))
    assert type(logits) is DeferredTensor


def test_logits_that_are_small_beside_the_fastest_plan_are_deferred_if_that_is_leaner(monkeypatch):
    # As in a deep model, whose fastest plan saves far more than the logits.
    monkeypatch.setattr(menu, "_SURE_SHARE", 1)
    assert type(twins()[0](tokens())[1]) is DeferredTensor
