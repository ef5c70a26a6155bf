"""Attention's kernel follows from what its mask is proven to be."""

import copy
import json
import math
import warnings

import pytest
import torch
import torch.nn.functional as F
import transformers
from backend_kit import assert_close, check, compiled, fresh_compiler, leaf, step  # noqa: F401
from cutline import UserError
from cutline.torch.backend.attention_kernels import Call
from cutline.torch.backend.masked_attention import attend
from cutline.torch.backend.masks import MaskProver, Structure
from cutline.torch.backend.writes import Writes
from torch.utils.checkpoint import checkpoint

LENGTH = 24
CAUSAL, PADDED = Structure(is_causal=True), Structure(is_causal=True, hides_keys=True)
PACKED = Structure(is_causal=True, has_documents=True)


def distance(n):
    return torch.arange(n)[:, None] - torch.arange(n)


def with_a_write(n, shown):
    mask = distance(n) >= 0
    mask[:, -1] = True
    return mask


def with_a_write_to_its_positions(n, shown):
    keys = torch.arange(n)
    keys[2:].zero_()
    return torch.arange(n)[:, None] >= keys


def with_a_write_to_its_data(n, shown):
    mask = distance(n) >= 0
    mask.data[:, -1] = True
    return mask


def from_shifted_floats(n, shown):
    positive = F.pad(shown[0].float(), (0, 1)) > 0
    return (distance(n) >= 0) & (positive[1:] | ~positive[:-1])


def doubled_often(n, shown):
    mask = distance(n) >= 0
    for _ in range(18):
        mask = mask & mask.clone()
    return mask


def in_documents(positions):
    documents = (torch.diff(positions, prepend=positions[:, :1] - 1) != 1).cumsum(1)
    rows, at = torch.arange(positions.shape[0])[:, None, None, None], torch.arange(positions.shape[1])
    return (documents[rows, at[:, None]] == documents[rows, at]) & (at <= at[:, None])


def same_as(labels):
    return labels[:, None, :, None] == labels[:, None, None]


MASKS = {
    "distance": (lambda n, _: distance(n) >= 0, CAUSAL),
    "tril": (lambda n, _: torch.ones(n, n, dtype=torch.bool).tril(), CAUSAL),
    "tril of floats": (lambda n, _: torch.ones(n, n).tril().bool(), CAUSAL),
    "not triu": (lambda n, _: ~torch.ones(n, n, dtype=torch.bool).triu(1), CAUSAL),
    "transposed": (lambda n, _: torch.ones(n, n, dtype=torch.bool).triu().T, CAUSAL),
    "additive": (lambda n, _: torch.full((n, n), -math.inf).triu(1), CAUSAL),
    "filled": (lambda n, _: torch.zeros(n, n).masked_fill(distance(n) < 0, -math.inf), CAUSAL),
    "one document": (lambda n, _: in_documents(torch.arange(n).expand(2, -1)), CAUSAL),
    "wide window": (lambda n, _: (distance(n) >= 0) & (distance(n) < LENGTH), CAUSAL),
    "window": (lambda n, _: (distance(n) >= 0) & (distance(n) < LENGTH - 1), Structure(True, LENGTH - 1)),
    "everything": (lambda n, _: torch.ones(n, n, dtype=torch.bool), Structure()),
    "keys": (lambda n, shown: shown[:, None, None].expand(-1, 1, n, n), Structure(hides_keys=True)),
    "padded": (lambda n, shown: (distance(n) >= 0) & shown[:, None, None], PADDED),
    "padded and additive": (
        lambda n, shown: torch.where((distance(n) >= 0) & shown[:, None, None], 0.0, -math.inf),
        PADDED,
    ),
    "shifted floats": (from_shifted_floats, PADDED),
    "doubled often": (doubled_often, CAUSAL),
    "written data": (with_a_write_to_its_data, None),
    "strictly causal": (lambda n, _: distance(n) > 0, None),
    "one ahead": (lambda n, _: distance(n) >= -1, None),
    "the future": (lambda n, _: distance(n) <= 0, None),
    "strided": (lambda n, _: torch.arange(n)[:, None] * 2 >= torch.arange(n), None),
    "prefix": (lambda n, _: (distance(n) >= 0) | (torch.arange(n) < 4), None),
    "queries": (lambda n, shown: (distance(n) >= 0) & shown[:, None, :, None], None),
    "wrapping": (lambda n, _: (distance(n) * 16).to(torch.int8) >= 0, None),
    "from the end": (lambda n, _: torch.arange(n)[torch.arange(n) - 1] <= torch.arange(n)[:, None], None),
    "a finite bias": (lambda n, _: torch.ones(n, n).tril(), None),
    "documents": (lambda n, shown: in_documents(shown.cumsum(1)), PACKED),
    "documents by their ends": (
        lambda n, shown: same_as(shown.long().cumsum(-1)) & (distance(n) >= 0),
        PACKED,
    ),
    "documents in a window": (
        lambda n, shown: in_documents(shown.cumsum(1)) & (distance(n) < 7),
        Structure(True, 7, has_documents=True),
    ),
    "padded documents": (
        lambda n, shown: in_documents(shown.cumsum(1)) & shown[:, None, None],
        Structure(True, hides_keys=True, has_documents=True),
    ),
    "padded window": (
        lambda n, shown: (distance(n) >= 0) & (distance(n) < 3) & shown[:, None, None],
        Structure(True, 3, hides_keys=True),
    ),
    "documents that look ahead": (lambda n, shown: same_as(shown.cumsum(1)), None),
    "labels that may return": (
        lambda n, shown: same_as((shown * 2 - 1).cumsum(1)) & (distance(n) >= 0),
        None,
    ),
    "labels counted across rows": (lambda n, shown: same_as(shown.cumsum(0)) & (distance(n) >= 0), None),
    "written": (with_a_write, None),
    "written positions": (with_a_write_to_its_positions, None),
}


def padding(side, length=LENGTH):
    shown = torch.ones(2, length, dtype=torch.bool)
    shown[1, {"left": slice(5), "right": slice(-5, None), "none": slice(0)}[side]] = False
    return shown


def operands(length=LENGTH):
    return leaf(2, 4, length, 8), leaf(2, 2, length, 8), leaf(2, 2, length, 8), padding("left", length)


def attention_under(make_mask):
    def attention(q, k, v, shown):
        k, v = k.repeat_interleave(2, 1), v[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2)
        return F.scaled_dot_product_attention(q, k, v, make_mask(q.shape[2], shown))

    return attention


def holds_a_square(plan, length):
    """Whether a pass writes a tensor of queries by keys."""
    stored = {*plan.stored("forward"), *plan.stored("backward")}
    return any(
        node["name"] in stored
        and node.get("shape", [])[-2:] == [length, length]
        and not node["op"].removeprefix("aten.").startswith(("expand", "as_strided"))
        for node in json.loads(plan.graph.to_json())["nodes"]
    )


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", MASKS)
def test_a_mask_is_proven_or_left_alone(name, dynamic):
    make_mask, structure = MASKS[name]
    found = []

    def backend(module, _):
        found.append(MaskProver(Writes(module)).structure_of(module.graph.output_node().all_input_nodes[0]))
        return module

    torch.compile(lambda shown: make_mask(shown.shape[1], shown), backend=backend, dynamic=dynamic)(
        padding("left")
    )
    assert found == [structure]


@pytest.mark.parametrize(
    "name",
    [
        "additive",
        "window",
        "everything",
        "keys",
        "padded",
        "padded and additive",
        "prefix",
        "documents",
        "documents by their ends",
        "documents in a window",
        "padded documents",
        "padded window",
    ],
)
def test_each_structure_matches_eager(name):
    make_mask, structure = MASKS[name]
    plan = check(attention_under(make_mask), *operands(LENGTH + 1))
    assert holds_a_square(plan, LENGTH + 1) == (not structure)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ["window", "padded window", "padded documents"])
def test_no_allocation_is_as_large_as_the_mask(name, dtype):
    fast = compiled(attention_under(MASKS[name][0]), dynamic=True)

    def run_at(length):
        *floats, shown = operands(length)
        step(fast, *(one.detach().to(dtype).requires_grad_() for one in floats), shown)

    run_at(50)
    with torch.compiler.set_stance("fail_on_recompile"), torch.profiler.profile(profile_memory=True) as run:
        run_at(3000)
    sizes = [one.nbytes() for one in run.profiler.kineto_results.events() if one.name() == "[memory]"]
    assert 3000 < max(sizes) < 3000 * 3000


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", ["window", "padded window", "documents in a window"])
def test_a_window_that_no_kernel_takes_runs_in_bands(name, dynamic):
    def attention(q, k, v, shown):
        return attention_under(MASKS[name][0])(q, k, v[..., :4], shown)

    plans = []
    fast = compiled(attention, dynamic=dynamic, on_plan=plans.append)
    for length in (1664, 1600, 1793) if dynamic else (1600,):
        arguments = operands(length)
        with torch.compiler.set_stance("fail_on_recompile" if plans else "default"):
            assert_close(step(fast, *arguments), step(attention, *arguments))
        assert not holds_a_square(plans[-1], length)


def test_bands_are_not_used_where_they_take_more_memory_than_a_shared_mask():
    def attention(q):
        return F.scaled_dot_product_attention(q, q, q[..., :4], MASKS["window"][0](600, None))

    assert holds_a_square(check(attention, leaf(4, 2, 600, 8)), 600)


@pytest.mark.parametrize("width", [8, 4])
@pytest.mark.parametrize("least", [2, 1600])
def test_a_window_splits_no_marked_range(least, width):
    def attention(q, k, v, shown):
        return attention_under(MASKS["window"][0])(q, k, v[..., :width], shown)

    fast = compiled(attention)
    for length in (1700, least + 3):
        arguments = operands(length)
        for one in arguments:
            torch._dynamo.mark_dynamic(one, min(2, one.dim() - 1), min=least, max=2048)
        assert_close(step(fast, *arguments), step(attention, *arguments))


@pytest.mark.parametrize("of_values", [None, {"min": 4, "max": 99}])
def test_keys_and_values_may_be_marked_differently(of_values):
    def attention(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, enable_gqa=True)

    q, k, v, _ = operands()
    torch._dynamo.mark_dynamic(k, 2)
    if of_values:
        torch._dynamo.mark_dynamic(v, 2, **of_values)
    with torch.no_grad():
        assert_close([compiled(attention)(q, k, v)], [attention(q, k, v)])


def test_attention_in_f64_matches_eager():
    def attention(q, k, v, _):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)

    warnings.filterwarnings("ignore", "Cutline leaves.*other types")
    given = [one.detach().double().requires_grad_() for one in operands()[:3]]
    assert_close(step(compiled(attention), *given, None), step(attention, *given, None), 1e-12)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ["distance", "padded", "prefix"])
def test_attention_runs_no_python(name, dtype, python_calls):
    *floats, shown = operands()
    floats = [one.detach().to(dtype).requires_grad_() for one in floats]
    check(attention_under(MASKS[name][0]), *floats, shown, tolerance=max(1e-5, 2 * torch.finfo(dtype).eps))
    assert python_calls == []


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("window", [None, 2, 7])
@pytest.mark.parametrize(("hides_keys", "has_documents"), [(True, False), (False, True), (True, True)])
def test_padding_and_documents_may_lie_anywhere(hides_keys, has_documents, window, dtype):
    structure = Structure(True, window, hides_keys, has_documents)
    floats = [leaf(40, heads, LENGTH, 8).detach().to(dtype).requires_grad_() for heads in (4, 2, 2)]
    shown, starts = (torch.rand(40, LENGTH) < torch.rand(40, 1) for _ in range(2))
    mask = (distance(LENGTH) >= 0) & (distance(LENGTH) < (window or LENGTH))
    if hides_keys:
        mask = mask & shown[:, None, None]
    if has_documents:
        mask = mask & same_as(starts.cumsum(1))
    got = step(
        lambda *qkv: attend(Call(*qkv, 0.0, None), mask, structure),
        *floats,
    )
    want = step(lambda *qkv: F.scaled_dot_product_attention(*qkv, mask, enable_gqa=True), *floats)
    assert_close(got, want, 8 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("shape", [(3, 16), (16,), (3, 4, 16, 16), (1, 1, 1, 16, 16)])
def test_a_kernels_mask_of_the_wrong_shape_is_refused(shape):
    kernel = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    fast = compiled(lambda q, mask: kernel(q, q, q, 0.0, True, attn_mask=mask)[0] * 2)
    with pytest.raises(RuntimeError, match=r"mask dim|size"):
        fast(leaf(2, 4, 16, 8), torch.zeros(shape))


def test_documents_keep_eagers_strides_and_a_marked_range_of_lengths():
    def attention(q, shown):
        q = q.transpose(1, 2)
        mask = MASKS["documents by their ends"][0](q.shape[2], shown)
        return F.scaled_dot_product_attention(q * 100, q * 100, q, mask).transpose(1, 2).view(2, -1)

    fast = compiled(attention)
    for length in (9, 2, 30):
        q, shown = torch.randn(2, length, 4, 8), torch.rand(2, length) < 0.3
        for one in (q, shown):
            torch._dynamo.mark_dynamic(one, 1, min=2, max=1 << 20)
        assert_close([fast(q, shown)], [attention(q, shown)])


def test_a_window_that_a_longer_batch_reaches():
    attention = attention_under(MASKS["wide window"][0])
    fast = compiled(attention, dynamic=True)
    for length in (LENGTH - 3, LENGTH, LENGTH + 3):
        arguments = operands(length)
        assert_close(step(fast, *arguments), step(attention, *arguments))


def test_operands_whose_lengths_have_symbols_of_their_own():
    def attention(q, k, v, shown):
        return F.scaled_dot_product_attention(q, k, v, MASKS["padded"][0](q.shape[2], shown), enable_gqa=True)

    plans, arguments = [], operands()
    for one in arguments:
        torch._dynamo.mark_dynamic(one, one.shape.index(LENGTH))
    assert_close(step(compiled(attention, on_plan=plans.append), *arguments), step(attention, *arguments))
    assert not holds_a_square(plans[-1], LENGTH)


def test_a_mask_is_followed_into_a_checkpoint():
    def attention(q, k, v, shown):
        mask = MASKS["padded"][0](LENGTH, shown)
        return checkpoint(attention_under(lambda *_: mask), q, k, v, shown, use_reentrant=False)

    assert not holds_a_square(check(attention, *operands()), LENGTH)


def test_keys_that_are_tiled_or_changed_stay_as_they_are():
    def attention(q, k, v, _):
        tiled = [one[:, None].expand(-1, 2, -1, -1, -1).reshape(q.shape) for one in (k, v)]
        changed = [one.repeat_interleave(2, 1) for one in (k, v)]
        changed[0][:, 0] *= 2
        return F.scaled_dot_product_attention(q, *tiled) + F.scaled_dot_product_attention(q, *changed)

    check(attention, *operands())


def test_a_repeat_under_no_grad_still_stops_the_gradient():
    def attention(q, k, v):
        with torch.no_grad():
            k, v = k.repeat_interleave(2, 1), v.repeat_interleave(2, 1)
        return F.scaled_dot_product_attention(q, k, v)

    q, k, v, _ = operands()
    compiled(attention)(q, k, v).sum().backward()
    assert (k.grad, v.grad) == (None, None)


def test_one_query_head_is_broadcast():
    def attention(q, k, v, shown):
        return F.scaled_dot_product_attention(q[:, :1], k, v, MASKS["padded"][0](LENGTH, shown))

    check(attention, *operands())


def test_an_index_beyond_a_table_of_masks_is_refused():
    def from_table(n, _):
        return torch.ones(4, 4, dtype=torch.bool).tril()[torch.arange(n)[:, None], torch.arange(n)]

    with pytest.raises(UserError, match="out of range"):
        compiled(attention_under(from_table))(*operands())


SIZES = {"num_hidden_layers": 1, "hidden_size": 32, "num_attention_heads": 4, "vocab_size": 50}
GROUPED = SIZES | {"intermediate_size": 48, "num_key_value_heads": 2}
MODELS = {
    "llama": GROUPED | {"use_cache": False},
    "mistral": GROUPED | {"sliding_window": 7},
    "gemma2": GROUPED | {"num_hidden_layers": 2, "sliding_window": 7, "head_dim": 8},
    "gpt2": SIZES | {"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0},
    "bert": SIZES | {"intermediate_size": 48, "attention_probs_dropout_prob": 0, "hidden_dropout_prob": 0},
}


def results_of(run, tangent, **batch):
    output = run(**batch).last_hidden_state
    gradients = torch.autograd.grad(output, [*run.parameters()], tangent, materialize_grads=True)
    # Some gradients are zero but for rounding, so all are judged on one scale.
    return output, torch.cat([one.flatten() for one in gradients])


@pytest.mark.parametrize(
    "kind", ["llama", *(pytest.param(kind, marks=pytest.mark.slow) for kind in [*MODELS][1:])]
)
def test_a_model_matches_eager_under_any_padding(kind):
    config = transformers.AutoConfig.for_model(kind, **MODELS[kind])
    model, plans = transformers.AutoModel.from_config(config, attn_implementation="sdpa").train(), []
    twin, tokens, tangent = copy.deepcopy(model), torch.randint(50, (2, LENGTH)), torch.randn(2, LENGTH, 32)
    fast = compiled(model, on_plan=plans.append)

    for shown in (*(padding(side).long() for side in ("left", "right", "none")), None):
        assert_close(
            *(results_of(run, tangent, input_ids=tokens, attention_mask=shown) for run in (fast, twin))
        )
    assert not any(holds_a_square(plan, LENGTH) for plan in plans)


def test_a_packed_llama_matches_eager_at_changing_lengths():
    config = transformers.AutoConfig.for_model("llama", **MODELS["llama"])
    model, plans = transformers.AutoModel.from_config(config, attn_implementation="sdpa").train(), []
    fast = compiled(model, on_plan=plans.append)
    for lengths in ([5, 1, 14], [1] * 37, [20, 7]):
        batch = {
            "input_ids": torch.randint(50, (1, sum(lengths))),
            "position_ids": torch.cat([*map(torch.arange, lengths)])[None],
        }
        tangent = torch.randn(1, sum(lengths), 32)
        assert_close(*(results_of(run, tangent, **batch) for run in (fast, model)))
        assert not holds_a_square(plans[-1], sum(lengths))
