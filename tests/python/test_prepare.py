"""`prepare` leaves a model what it was to a trainer, and compiles each kind of block once."""

import copy
import inspect
import pickle

import cutline
import pytest
import torch
import transformers
from backend_kit import assert_close, fresh_compiler, profiled  # noqa: F401
from cutline.torch import prepare
from cutline.torch.backend.deferred import DeferredTensor
from job_kit import LanguageModel

TOKENS = torch.randint(2048, (4, 64), generator=torch.Generator().manual_seed(0))


def llama():
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "vocab_size": 2048}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(num_hidden_layers=4, **sizes)).train()


def trained(model):
    model.zero_grad()
    output = model(input_ids=TOKENS, labels=TOKENS)
    output.loss.backward()
    return [output.loss, *(one.grad for one in model.parameters())]


def test_the_blocks_share_a_graph_and_the_loss_runs_in_chunks():
    eager, plans, calls = llama(), [], []
    model = prepare(copy.deepcopy(eager), memory="min", on_plan=plans.append)
    model.model.layers[2].register_forward_hook(lambda *_: calls.append(1))
    assert_close(trained(model), trained(eager), 1e-4)
    assert (len(plans), calls) == (2, [1])
    assert type(model(input_ids=TOKENS, labels=TOKENS).logits) is DeferredTensor


def test_a_trainer_sees_the_same_model():
    eager = llama()
    model = copy.deepcopy(eager)
    assert prepare(model) is model
    assert type(model) is type(eager)
    assert inspect.signature(model.forward) == inspect.signature(eager.forward)
    assert [*model.state_dict()] == [*eager.state_dict()]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda one: pickle.loads(pickle.dumps(one)), prepare])
def test_a_copy_has_its_own_weights(duplicate):
    eager = llama()
    model = prepare(copy.deepcopy(eager))
    trained(model)
    other = duplicate(model)
    for one in other, eager:
        one.model.layers[1].mlp.up_proj.weight.detach().mul_(8)
    assert_close(trained(other), trained(eager), 1e-4)


def test_with_room_to_spare_a_trainers_checkpointing_recomputes_nothing():
    def matmuls(model):
        trained(model)
        with profiled() as figures:
            trained(model)
        return figures["matmuls"]

    model = prepare(llama())
    plain = matmuls(model)
    model.gradient_checkpointing_enable()
    assert matmuls(model) == plain
    assert model.is_gradient_checkpointing


def test_a_trainer_may_call_the_trunk_by_itself():
    eager, plans = llama(), []
    model = prepare(copy.deepcopy(eager), on_plan=plans.append)
    assert_close(*([one.model(input_ids=TOKENS).last_hidden_state] for one in (model, eager)), 1e-4)
    assert len(plans) == 1


def test_decoding_compiles_nothing():
    eager, plans = llama().eval(), []
    model = prepare(copy.deepcopy(eager), on_plan=plans.append)
    ours, theirs = (one.generate(TOKENS[:1, :8], max_new_tokens=6, do_sample=False) for one in (model, eager))
    assert (ours.tolist(), plans) == (theirs.tolist(), [])


def test_a_model_that_loops_over_its_own_blocks_is_one_graph():
    eager, plans = LanguageModel(), []
    model = prepare(copy.deepcopy(eager), on_plan=plans.append)
    assert_close(model(TOKENS), eager(TOKENS))
    assert len(plans) == 1


def test_bad_arguments_are_refused_at_once():
    with pytest.raises(cutline.UserError, match="no option 'memry'"):
        prepare(llama(), memry="1GiB")
    with pytest.raises(cutline.UserError, match="not function"):
        prepare(llama)


def test_blocks_that_are_pytorchs_own_modules_are_compiled():
    layer, plans = torch.nn.TransformerEncoderLayer(16, 2, 32, dropout=0), []
    trunk = torch.nn.TransformerEncoder(layer, 3, enable_nested_tensor=False)
    model, x = torch.nn.Sequential(trunk), torch.randn(5, 2, 16, requires_grad=True)
    want = model(x)
    assert_close([prepare(model, on_plan=plans.append)(x)], [want])
    assert len(plans) == 1
