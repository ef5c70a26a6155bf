"""Under a tight budget gradients are added in place, and nothing that watches them can tell."""

import copy

import pytest
import torch
from backend_kit import assert_close, compiled, fresh_compiler, profiled  # noqa: F401
from job_kit import LanguageModel
from torch import nn


def twins():
    """Each has gradients already."""
    model = nn.Sequential(*(one for _ in range(8) for one in (nn.Linear(256, 256), nn.Tanh())))
    models = compiled(copy.deepcopy(model), memory="min"), model
    for one in models:
        for _ in range(2):
            loss_of(one).backward()
    return models


def loss_of(model):
    return model(torch.linspace(-1, 1, 1024).view(4, 256)).square().sum()


def gradients(model):
    return [one.grad for one in model.parameters()]


def test_one_gradient_at_a_time_is_alive():
    models = twins()
    places = [one.data_ptr() for one in gradients(models[0])]
    with profiled() as figures:
        loss_of(models[0]).backward()
    loss_of(models[1]).backward()
    assert figures["peak"] < 2 * 256 * 256 * 4
    assert places == [one.data_ptr() for one in gradients(models[0])]
    assert_close(*map(gradients, models))


def on_node(method):
    def register(weight, seen):
        node = torch.autograd.graph.get_gradient_edge(weight).node
        getattr(node, method)(lambda *given: seen.append(given[-1][0].clone()))
        return node

    return register


HOOKS = {
    "tensor": lambda weight, seen: weight.register_hook(lambda one: seen.append(one.clone()) or one * 2),
    "post-accumulate": lambda weight, seen: weight.register_post_accumulate_grad_hook(
        lambda one: seen.append(one.grad.clone())
    ),
    "before the node": on_node("register_prehook"),
    "after the node": on_node("register_hook"),
}


@pytest.mark.parametrize("hook", HOOKS)
@pytest.mark.parametrize("comes_late", [False, True])
def test_hooks_see_what_they_see_in_eager(hook, comes_late):
    results = []
    for model in twins():
        seen, weight = [], [*model.parameters()][2]
        loss = loss_of(model) if comes_late else None
        kept = HOOKS[hook](weight, seen)
        (loss or loss_of(model)).backward()
        results.append([*seen, *gradients(model)])
        del kept
    assert len(results[0]) == 17
    assert_close(*results)


def asks_for_gradients(model):
    return torch.autograd.grad(loss_of(model), [*model.parameters()])


def names_its_inputs(model):
    loss_of(model).backward(inputs=[*model.parameters()][:3])


def clears_them_late(model):
    loss = loss_of(model)
    model.zero_grad()
    loss.backward()


def freezes_one_late(model):
    loss = loss_of(model)
    next(model.parameters()).requires_grad_(False)
    loss.backward()


def goes_under_inference_mode(model):
    loss = loss_of(model)
    with torch.inference_mode():
        loss.backward()


def goes_twice(model):
    loss = loss_of(model) + loss_of(model) + sum(one.square().sum() for one in model.parameters())
    loss.backward(retain_graph=True)
    loss.backward()


@pytest.mark.parametrize(
    "script",
    [
        asks_for_gradients,
        names_its_inputs,
        clears_them_late,
        freezes_one_late,
        goes_under_inference_mode,
        goes_twice,
    ],
)
def test_other_ways_to_call_backward(script):
    assert_close(*([*(script(model) or ()), *gradients(model)] for model in twins()))


def test_a_tied_embedding():
    model = LanguageModel()
    models = compiled(copy.deepcopy(model), memory="min"), model
    for batch in torch.randint(2048, (3, 4, 64)):
        for one in models:
            one(batch)[0].backward()
    assert_close(*map(gradients, models))


def test_a_complex_weight():
    ours, eager = (torch.linspace(1, 2, 8).to(torch.complex64).requires_grad_() for _ in range(2))

    def loss(weight):
        return torch.view_as_real(weight * weight).square().sum()

    for _ in range(3):
        compiled(loss, memory="min")(ours).backward()
        loss(eager).backward()
    assert_close([ours.grad], [eager.grad])
