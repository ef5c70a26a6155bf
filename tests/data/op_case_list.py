"""At least one case for each row of the op table. After a change, run make_op_cases.py."""

import random
from math import inf, nan

import torch
from equations import random_equation
from op_case_kit import (
    BF16,
    BOOL,
    F16,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    U8,
    below,
    bools,
    case,
    chance,
    changed,
    column_major,
    drawn,
    each,
    fixed,
    given,
    ints,
    positive,
    rounded,
    values_only,
    x,
)
from torch.nn import functional

SPECIAL = given([nan, inf, -inf, 0.0, -0.0, -1.5])
KINKS = given([-4.0, -3.0, -1.0, 0.0, 0.5, 1.0, 3.0, 6.0, 7.0])
EXTREME = given([-200.0, -30.0, 30.0, 200.0])
TIES = given([[1.0, 3.0, 3.0], [2.0, 2.0, 4.0]])
WITH_NAN = given([[1.0, nan, 3.0], [-inf, -inf, -inf], [inf, 0.0, 1.0]])


def unary():
    yield from each(
        "neg abs sign square reciprocal exp exp2 expm1 sin cos tan atan sinh cosh tanh asinh", x(5)
    )
    yield from each("erf erfc sigmoid sinc deg2rad rad2deg floor ceil trunc round frac", x(5))
    yield from each("sqrt rsqrt log log1p log2 log10", positive(5))
    yield from each("asin acos atanh logit", chance(5))
    yield case("acosh", x(5, low=1, high=4))
    yield from each("abs sign sinc", given([0.0, 1.5]))
    yield from each(
        "neg abs sign square floor sin reciprocal isinf nan_to_num bitwise_not", ints(4, low=1, dtype=I32)
    )
    yield from each("abs sign bitwise_not", below(200, 4, dtype=U8))
    yield from each("bitwise_not logical_not sign square exp", bools(4))
    yield from each("isnan isinf isfinite isposinf isneginf signbit logical_not", SPECIAL)
    yield from values_only(each("exp log sqrt tanh sigmoid sign abs erf", SPECIAL))
    yield from each("exp tanh", x(5, dtype=BF16))
    yield case("sin", x(5, dtype=F64))
    yield case("round", given([0.5, 1.5, 2.5, -0.5]))
    yield case("round.decimals", x(5), decimals=1)
    yield case("round.decimals", given([123.0, -77.0]), decimals=-1)
    yield case("logit", given([0.0, 0.25, 0.5, 1.0]), 0.125)
    yield case("nan_to_num", SPECIAL, 1.0, 2.0, -2.0)
    yield from rounded(case("nan_to_num", given([nan, inf, -inf, 1.0], F16)))


def binary():
    pair = x(2, 3), x(3)
    yield from each(
        "add.Tensor sub.Tensor rsub.Tensor mul.Tensor div.Tensor remainder.Tensor fmod.Tensor", *pair
    )
    yield from each("maximum minimum fmax fmin atan2 copysign.Tensor hypot logaddexp", *pair)
    yield from each("add.Tensor sub.Tensor rsub.Tensor", x(3), x(2, 1), alpha=2.5)
    yield from each("add.Scalar rsub.Scalar mul.Scalar div.Scalar remainder.Scalar", ints(4), 2.5)
    yield from each("add.Scalar sub.Scalar", ints(4), 3, 2)
    yield from each("add.Tensor mul.Tensor maximum minimum", bools(6), bools(6))
    for left, right in [(BF16, F16), (BF16, F32), (F64, F32), (F16, F16)]:
        yield case("mul.Tensor", x(4, dtype=left), x(4, dtype=right))
    yield case("add.Tensor", x(4, dtype=BF16), x(dtype=F64))
    yield case("add.Tensor", ints(4, dtype=I32), x(dtype=F64))
    yield case("add.Tensor", ints(4, dtype=I8), below(200, 4, dtype=U8))
    yield case("add.Tensor", ints(4, dtype=I16), ints())
    yield case("add.Tensor", bools(4), 2)
    yield case("add.Tensor", x(0, 3), x(3))
    yield case("mul.Tensor", ints(4), x(4, dtype=BF16))
    yield case("mul.Tensor", ints(4, low=50, high=99, dtype=I8), 7)
    yield case("mul.Tensor", column_major(x(2, 3)), 0.1)
    signs = given([7, -7, 7, -7, 6, 0]), given([2, 2, -2, -2, -3, -5])
    yield from each("div.Tensor floor_divide remainder.Tensor fmod.Tensor", *signs)
    for mode in ["floor", "trunc"]:
        yield case("div.Tensor_mode", *signs, rounding_mode=mode)
        yield case("div.Tensor_mode", *pair, rounding_mode=mode)
    yield from values_only(case("floor_divide", given([1.0, 1.0, -1.0, 0.0]), given([0.1, 0.0, 0.0, 0.0])))
    for exponent in [0, 1, 2, 3, 4, 0.5, -0.5, -1, -2, 1.7]:
        yield case("pow.Tensor_Scalar", positive(3), exponent)
    yield case("pow.Tensor_Scalar", given([0.0, -2.0]), 3.0)
    yield case("pow.Tensor_Scalar", ints(4), 5)
    yield case("pow.Tensor_Tensor", positive(2, 3), x(3))
    yield case("pow.Tensor_Tensor", given([3, -1, 2, 1, -3], I8), given([4, -3, -1, -2, 99], I8))
    yield case("pow.Scalar", 2.5, x(4))
    yield from each("maximum minimum fmax fmin", given([1.0, 2.0, 3.0]), given([1.0, 3.0, 2.0]))
    other = given([1.0, inf, -inf, nan, 0.0, inf])
    yield from values_only(each("maximum minimum fmax fmin hypot logaddexp xlogy.Tensor", SPECIAL, other))
    yield from values_only(case("hypot", given([3e30, 3e-30]), given([4e30, 4e-30])))
    yield case("xlogy.Tensor", given([0.0, 2.0, -1.0]), positive(3))
    for name in ["eq", "ne", "lt", "le", "gt", "ge"]:
        yield case(name + ".Tensor", SPECIAL, other)
        yield from rounded(case(name + ".Scalar", given([0.1, 0.2, 0.05], BF16), 0.1))
    yield case("lt.Scalar", given([1, 2, 3]), 2.5)
    yield from each("logical_and logical_or logical_xor", SPECIAL, below(2, 6))
    yield from each("bitwise_and.Tensor bitwise_or.Tensor bitwise_xor.Tensor", ints(4), ints(4, dtype=I32))
    yield from each("bitwise_and.Tensor bitwise_or.Tensor bitwise_xor.Tensor", bools(6), bools(6))
    yield from each(
        "bitwise_left_shift.Tensor bitwise_right_shift.Tensor", ints(4, dtype=I32), below(6, 4, dtype=I32)
    )
    yield from each("__lshift__.Scalar __rshift__.Scalar", below(256, 4, dtype=U8), 3)
    yield case("where.self", bools(2, 3), x(3), x(2, 1, dtype=BF16))
    yield case("where.ScalarOther", bools(4), x(4), -inf)
    yield case("where.Scalar", bools(4), 1, 0.5)
    yield case("masked_fill.Scalar", x(2, 3), bools(3), -inf)
    yield case("masked_fill.Tensor", x(2, 3), bools(2, 3), x())
    yield case("clamp", KINKS, -1, 3)
    yield case("clamp", KINKS, 2, 1)
    yield case("clamp", ints(5), None, 2.5)
    yield from each("clamp clamp_min clamp_max", KINKS, 0.5)
    yield from values_only([case("clamp", SPECIAL, -1, 1), case("clamp.Tensor", SPECIAL, other)])
    yield case("clamp.Tensor", x(2, 4), x(4, high=0), x(2, 1, low=0))
    yield from each("clamp.Tensor clamp_min.Tensor clamp_max.Tensor", given([1.0, 2.0, 3.0]), given([2.0]))
    yield case("lerp.Scalar", *pair, 0.25)
    yield case("lerp.Tensor", *pair, x(2, 3))
    yield from each("addcmul addcdiv", *pair, x(2, 1), value=0.5)
    yield from changed(case("prims.fma", x(4), x(4), x(4)), reference=lambda a, b, c: a * b + c)


def activations():
    yield from each("relu relu6 hardtanh leaky_relu elu celu selu gelu silu softplus mish", KINKS)
    yield from each("hardsigmoid hardswish log_sigmoid", KINKS)
    yield from each("elu gelu silu softplus mish log_sigmoid", EXTREME)
    yield from values_only(each("relu hardtanh leaky_relu elu softplus hardsigmoid", SPECIAL))
    yield from each("relu gelu silu", x(6, dtype=BF16))
    yield from each("relu hardtanh", ints(5))
    yield case("gelu", KINKS, approximate="tanh")
    yield case("hardtanh", KINKS, -3, 0.5)
    yield case("threshold", KINKS, 0.5, -7)
    yield case("elu", KINKS, 0.5, 2, 1.5)
    yield case("celu", KINKS, 2.0)
    yield case("softplus", KINKS, 2, 5)
    yield case("prelu", x(2, 3, 2), x(3))
    yield case("prelu", KINKS, x(1))
    yield case("glu", x(4, 2), 0)
    yield case("glu_backward", x(2, 2), x(2, 4), -1)
    both = x(9), KINKS
    yield from each(
        "gelu_backward silu_backward mish_backward hardsigmoid_backward hardswish_backward", *both
    )
    yield from each("sigmoid_backward tanh_backward", x(5), chance(5))
    yield case("gelu_backward", *both, approximate="tanh")
    yield from changed(
        case("log_sigmoid_forward", KINKS), reference=lambda value: (functional.logsigmoid(value), None)
    )
    yield from changed(
        case("log_sigmoid_backward", *both, None), reference=lambda g, value, _: g * (-value).sigmoid()
    )
    yield case("threshold_backward", *both, 0)
    yield case("hardtanh_backward", *both, -1, 3)
    yield case("leaky_relu_backward", *both, 0.25, False)
    yield case("softplus_backward", *both, 2, 5)
    for is_result in [False, True]:
        yield case("elu_backward", x(9), 0.5, 2, 1.5, is_result, KINKS)


def views():
    cube, matrix = x(2, 3, 2), x(3, 4)
    yield from each("alias detach t t_copy squeeze", x(3, 1))
    yield from each("view _unsafe_view reshape", cube, [-1, 4])
    yield case("view", x(0, 3), [3, 0, 2])
    yield case("view_as", cube, fixed(matrix))
    yield case("flatten.using_ints", cube, 1)
    yield case("flatten.using_ints", x())
    yield case("unflatten.int", matrix, -1, [2, -1])
    yield case("squeeze.dim", x(1, 3, 1), -1)
    yield case("squeeze.dim", x(), 0)
    yield case("squeeze.dims", x(1, 3, 1), [0, 1])
    yield case("squeeze.dims", x(1, 3), [])
    yield case("unsqueeze", x(3), -1)
    yield case("expand", x(3, 1), [2, -1, 2])
    yield case("expand_as", x(4), fixed(matrix))
    yield case("permute", cube, [2, 0, -2])
    yield case("transpose.int", cube, -1, 0)
    yield case("transpose.int", x(), 0, -1)
    yield case("movedim.int", cube, 0, -1)
    yield case("movedim.intlist", x(1, 2, 3, 2), [3, 0], [1, 2])
    yield case("select.int", cube, 1, -1)
    for bounds in [(1, 2**63 - 1, 2), (-3, -1, 1), (3, 1, 1), (None, None, 3), (-9, 9, 2**40)]:
        yield case("slice.Tensor", x(2, 5), 1, *bounds)
    yield case("narrow", matrix, 1, -3, 2)
    yield from each("split.Tensor chunk", x(2, 5), 2, 1)
    yield case("split.Tensor", x(3), 4)
    yield from each("split_with_sizes split.sizes", x(5), [1, 0, 4])
    yield case("unbind.int", x(2, 3), 1)
    yield case("diagonal", matrix, 1)
    yield case("diagonal", cube, -1, 2, 1)
    yield case("diagonal", matrix, 9)
    yield case("unfold", x(5, 2), 0, 3, 2)
    yield case("as_strided", matrix, [2, 3], [1, 2], 1)
    yield case("as_strided", column_major(matrix), [2, 2], [3, 1])
    yield case("flip", cube, [1, -1])
    yield from values_only(
        [case("prims.rev", matrix, [0]), case("prims.broadcast_in_dim", x(2, 1), [2, 2, 3], [0, 2])]
    )
    yield case("repeat", x(2, 2), [2, 1, 2])
    yield case("repeat_interleave.self_int", x(2, 2), 3, 0)
    yield case("repeat_interleave.self_int", x(2, 2), 2)


def copies():
    matrix = x(3, 4)
    yield case("clone", column_major(x(2, 3)))
    yield from values_only(case("lift_fresh_copy", x(3)))
    for dtype in [I32, BOOL, F64]:
        yield case("_to_copy", x(5), dtype=dtype)
    yield from rounded(case("_to_copy", given([1.00390625, 1.01171875, 1e-3, 3.3e38]), dtype=BF16))
    yield case("to.dtype", ints(4), F16)
    yield case("type_as", ints(4), fixed(x(1)))
    yield from changed(case("prims.convert_element_type", x(4, dtype=BF16), F32), reference=torch.Tensor.to)
    yield from values_only([case("copy", x(2, 3), ints(3)), case("fill.Tensor", x(2, 3), x())])
    yield case("fill.Scalar", ints(3), 2.5)
    yield case("cat", [x(2, 1), x(2, 0), x(0), x(2, 2, dtype=BF16)], -1)
    yield case("cat", [ints(2), x(3)])
    yield case("cat", [x(3)])
    yield case("stack", [x(2, 2), x(2, 2), x(2, 2)], -2)
    yield case("roll", matrix, [1, -5], [0, 1])
    yield case("roll", x(2, 3), [2])
    yield case("roll", x(3, 2, 17), [-1, 1], [0, 1])
    yield case("constant_pad_nd", x(2, 3), [1, -1, 0, 2], -100.0)
    yield from each("reflection_pad1d replication_pad1d", x(1, 4), [3, 2])
    yield from each("reflection_pad2d replication_pad2d", x(1, 3, 4), [-1, 2, 1, 0])
    for mode in ["constant", "reflect", "replicate", "circular"]:
        yield case("pad", x(1, 1, 4), [2, 1], mode)
    yield case("slice_scatter", x(2, 5), x(2, 2), 1, 1, 2**63 - 1, 2)
    yield case("slice_backward", x(2, 2), [2, 5], 1, -3, 5, 2)
    yield from each("reflection_pad1d_backward replication_pad1d_backward", x(2, 6), x(2, 3), [2, 1])
    yield case("unfold_backward", x(2, 2, 3), [5, 2], 0, 3, 2)
    yield case("select_scatter", matrix, x(3), 1, -2)
    yield case("select_backward", x(4), [3, 4], 0, 1)
    yield case("diagonal_scatter", matrix, x(2), -1)
    yield case("diagonal_scatter", x(2, 2, 3), x(2, 2), -1, 2, 0)
    yield case("diagonal_backward", x(2), [3, 4], 2, 0, 1)
    yield case("diag_embed", x(2, 2), 1)
    yield case("diag_embed", x(2, 2), -1, 2, 0)
    yield from values_only(case("as_strided_scatter", matrix, x(2, 2), [2, 2], [1, 4], 2))
    yield from each("tril triu", matrix)
    yield from each("tril triu", bools(2, 2, 3), 1)


def factories():
    for values in [[[1.5, -inf], [2, 3]], [1, 2], [True, False], 2.5]:
        yield from changed(case("constant", values), reference=torch.tensor)
    yield case("scalar_tensor", 3)
    yield case("scalar_tensor", -inf, dtype=BF16)
    for fill in [True, 2**60, 2.5]:
        yield case("full", [2], fill)
    yield case("full_like", ints(2), 2.5)
    yield case("new_full", x(1, dtype=F16), [2], 3)
    yield from each("zeros ones", [2, 1])
    yield from each("zeros_like ones_like", ints(2), dtype=F64)
    yield from each("new_zeros new_ones", ints(1, dtype=I32), [3])
    empties = [case("empty_strided", [2, 3], [1, 2]), case("empty_permuted", [2, 3], [1, 0])]
    yield from changed(empties, reference=lambda size, layout: torch.zeros(size))
    yield from changed(
        case("new_empty_strided", x(1), [2], [1]), reference=lambda like, size, _: like.new_zeros(size)
    )
    yield case("arange", 4)
    yield case("arange", 2.5)
    yield case("arange.start", 2, 2)
    yield case("arange.start_step", 7, -2, -3, dtype=I32)
    yield case("arange.start_step", 0, 1, 0.1)
    iota = case("prims.iota", 4, start=2, step=-3, dtype=I32)
    yield from changed(
        iota, reference=lambda n, start, step, dtype: torch.arange(n, dtype=dtype) * step + start
    )
    yield case("linspace", -1, 2.5, 6)
    yield case("linspace", 3, 9, 1)
    yield case("linspace", 0, 10, 4, dtype=I64)
    yield case("eye", 2)
    yield case("eye.m", 2, 3, dtype=BOOL)
    yield case("one_hot", below(3, 2, 2), 3)


def random_numbers():
    yield from drawn(each("rand randn", [2, 5]) + each("rand randn", [7], dtype=BF16))
    yield from drawn(each("rand_like randn_like uniform normal_functional exponential", x(6, dtype=F64)))
    yield from drawn([case("randint", 5, [6]), case("randint.low", -3, 4, [6], dtype=I32)])
    yield from drawn([case("randint_like", x(6), 5), case("randint_like.low_dtype", ints(6), -5, 5)])
    yield from drawn([case("normal.Tensor_float", x(6), 2.0), case("bernoulli", chance(6))])
    yield from drawn([case("bernoulli.p", x(6), 0.25), case("dropout", x(9, dtype=BF16), 0.25, True)])
    yield from drawn(case("native_dropout", x(9), 0.5, True))
    yield from each("dropout native_dropout", x(4), 0.5, False)
    yield from each("dropout native_dropout", x(4), 1.0, True)
    yield case("native_dropout_backward", x(6), bools(6), 1.25)


def reductions():
    cube, matrix = x(2, 3, 2), x(2, 4)
    yield from each("sum mean prod max min argmax argmin var std var_mean std_mean norm.Scalar", matrix)
    yield from each("sum.dim_IntList mean.dim amax amin logsumexp", cube, [-1, 0], True)
    yield from each("sum.dim_IntList mean.dim amax", cube, [])
    yield from each("sum.dim_IntList mean.dim amax logsumexp", x(), [0])
    yield from each("sum.dim_IntList mean.dim logsumexp", x(2, 0), [1])
    yield from each("sum.dim_IntList mean.dim logsumexp var.dim", x(2, 5, dtype=BF16), [1])
    yield from each("sum prod amax count_nonzero any all", ints(2, 3, dtype=I8))
    yield from each("sum amin any all", bools(5))
    yield from values_only(case("sum", x(4), dtype=I64))
    yield case("sum", x(4, dtype=BF16), dtype=F32)
    yield case("mean", ints(4), dtype=F64)
    yield from values_only(case("prims.sum", cube, [0, 2]))
    yield case("nansum", given([[1.0, nan], [nan, nan]]), [1])
    yield case("prod.dim_int", given([[2.0, 0.0, 3.0], [0.0, 0.0, 2.0], [1.5, 2.0, -1.0]]), 1)
    yield case("count_nonzero.dim_IntList", WITH_NAN, [1])
    yield from each("amax amin", TIES, [1])
    yield from each("max.dim min.dim argmax argmin", TIES, 1)
    yield from each("max.dim argmin cumsum any.dim", x(), 0)
    yield from values_only(each("max.dim min.dim argmax argmin cumsum", WITH_NAN, -1))
    yield from values_only(each("amax amin logsumexp", WITH_NAN, [1]))
    yield from values_only(case("aminmax", matrix, dim=0, keepdim=True))
    yield case("argmax", cube, None, True)
    yield from each("any.dim all.dim", below(2, 3, 2, dtype=U8), 1)
    yield from each("any.dims all.dims", bools(2, 2), [])
    corrected = "var.correction std.correction var_mean.correction std_mean.correction"
    yield from each(corrected, cube, [0, 1], correction=0, keepdim=True)
    yield from each("var.dim std.dim var_mean.dim std_mean.dim", matrix, [1], True)
    yield from each("var std var_mean std_mean", matrix, False)
    yield from values_only(case("var.correction", x(2, 1), [1]))
    yield case("var.correction", given([4096.0, 4097.0, 4101.0]))
    yield case("std.dim", given([[2.0, 2.0], [1.0, 3.0]]), [1])
    for order in [0, 1, 2, 3, 0.5, -1, inf, -inf]:
        yield case("linalg_vector_norm", matrix, order, [1])
    for order in [1, 2, 3]:
        yield case("linalg_vector_norm", given([[0.0, 0.0], [0.0, 2.0]]), order, [1], True)
    yield from each("cumsum cumprod", cube, 1)
    yield from each("cumsum cumprod", ints(4, dtype=I32), 0)
    yield case("cumsum", bools(2, 4), -1)
    yield case("cumprod", given([2.0, 0.0, 3.0, 0.0, 1.5]), 0)


def normalization():
    rows, cube = x(2, 4), x(2, 2, 3)
    yield from each("softmax.int log_softmax.int _safe_softmax", cube, 1)
    yield from each("_softmax _log_softmax", rows, -1, False)
    yield from each("softmax.int log_softmax.int", x(2, 4, dtype=BF16), -1)
    yield case("softmax.int", x(2, 3, dtype=BF16), 0, F32)
    yield case("softmax.int", x(), 0)
    yield from each("softmax.int log_softmax.int", EXTREME, 0)
    yield from values_only(each("softmax.int log_softmax.int _safe_softmax", WITH_NAN, 1))
    yield case("_safe_softmax", given([[-inf, -inf], [1.0, -inf], [1.0, 2.0]]), 1)
    yield from each("_softmax_backward_data _log_softmax_backward_data", rows, chance(2, 4), 1, F32)
    yield case("layer_norm", cube, [2, 3], x(2, 3), x(2, 3))
    yield case("layer_norm", rows, [4])
    yield case("layer_norm", x(2, 8, dtype=BF16), [8], x(8, dtype=BF16), x(8, dtype=BF16))
    yield case("native_layer_norm", rows, [4], x(4), None, 0.01)
    yield case("rms_norm", rows, [4], x(4), 1e-6)
    yield from rounded(case("rms_norm", given([[0.001, 0.002]], BF16), [2]))
    yield from values_only(case("_fused_rms_norm", cube, [3], x(3), 0.01))
    statistics = x(2, 1), positive(2, 1)
    yield case("native_layer_norm_backward", rows, rows, [4], *statistics, x(4), x(4), [True, True, True])
    yield case("native_layer_norm_backward", rows, rows, [4], *statistics, None, None, [True, False, False])
    backward = case("_fused_rms_norm_backward", rows, rows, [4], positive(2, 1), x(4), [True, True])
    yield from changed(backward, reference=rms_norm_backward)
    image = x(2, 4, 2)
    yield case("group_norm", image, 2, x(4), x(4))
    yield from values_only(case("native_group_norm", image, x(4), None, 2, 4, 2, 2, 0.01))
    yield case(
        "native_group_norm_backward", image, image, x(2, 2), positive(2, 2), x(4), 2, 4, 2, 2, [True] * 3
    )
    affine, running, legit = (x(4), x(4)), (fixed(x(4)), fixed(positive(4))), "_native_batch_norm_legit"
    yield case("batch_norm", image, *affine, None, None, True, 0.1, 0.01, False)
    yield case("batch_norm", rows, *affine, *running, False, 0.1, 0.01, False)
    yield from values_only(case("native_batch_norm", image, None, None, None, None, True, 0.1, 0.01))
    yield from values_only(case(legit + ".no_stats", image, *affine, True, 0.1, 0.01))
    yield case(legit + "_no_training", image, *affine, *running, 0.1, 0.01)
    for training in [True, False]:
        yield from values_only(case(legit + "_functional", image, *affine, *running, training, 0.25, 0.01))
        yield case(
            "native_batch_norm_backward", image, image, x(4), *running, *running, training, 0.01, [True] * 3
        )


def rms_norm_backward(gradient, value, shape, rstd, weight, mask):
    """Autograd's answer, with each row's epsilon chosen so that the norm has the given `rstd`."""
    value, weight = value.requires_grad_(), weight.requires_grad_()
    eps = rstd**-2 - value.detach().square().mean(-1, keepdim=True)
    output = value * (value.square().mean(-1, keepdim=True) + eps).rsqrt() * weight
    return torch.autograd.grad(output, [value, weight], gradient)


def losses():
    scores, labels, weight = x(4, 3), given([2, -100, 0, 2]), fixed(positive(3))
    for reduction in [0, 1, 2]:
        yield case("cross_entropy_loss", scores, labels, None, reduction)
        yield case("cross_entropy_loss", scores, labels, weight, reduction, -100, 0.25)
        yield case("cross_entropy_loss", scores, chance(4, 3), weight, reduction, -100, 0.25)
        yield case("nll_loss_forward", scores, labels, weight, reduction, -100)
        gradient = x() if reduction else x(4)
        yield case("nll_loss_backward", gradient, scores, labels, weight, reduction, -100, positive())
        yield case("mse_loss", x(2, 2), x(2, 2), reduction)
    yield from changed(
        case("cross_entropy", scores, below(3, 4), reduction="sum"), reference=functional.cross_entropy
    )
    yield from each("cross_entropy_loss nll_loss_nd", x(2, 3, 2), below(3, 2, 2), weight, 1, 1)
    yield from each("cross_entropy_loss nll_loss", x(3), given(1))
    yield case("cross_entropy_loss", x(2, 3), given([-100, -100]))
    yield case("cross_entropy_loss", given([[1.0, -inf, 2.0]]), given([2]))
    yield case("cross_entropy_loss", x(4, 5, dtype=BF16), below(5, 4))
    yield case("nll_loss2d_backward", x(), x(1, 3, 2, 2), below(3, 1, 2, 2), None, 1, 1, positive())
    yield from each("l1_loss smooth_l1_loss huber_loss", x(6), x(6))
    yield from each("smooth_l1_loss huber_loss", x(6), x(6), 0, 1.5)
    yield case("mse_loss_backward", x(), x(4), x(4), 1)
    yield from each("smooth_l1_loss_backward huber_loss_backward", x(6), x(6), x(6), 0, 1.5)
    yield case("binary_cross_entropy_backward", x(), chance(4), chance(4), positive(4))
    yield case("binary_cross_entropy", chance(4), chance(4), fixed(positive(4)))
    yield from values_only(case("binary_cross_entropy", given([0.0, 1.0]), given([1.0, 1.0]), None, 0))
    yield case("binary_cross_entropy_with_logits", KINKS, chance(9))
    yield case(
        "binary_cross_entropy_with_logits", EXTREME, chance(4), fixed(positive(4)), fixed(positive(4)), 0
    )
    yield case("kl_div", x(3), fixed(given([0.0, 0.25, 0.75])), 2)
    yield case("kl_div", x(3), x(3), log_target=True)


def indexing():
    matrix, cube = x(3, 4), x(2, 3, 2)
    yield case("gather", matrix, 1, below(4, 3, 1))
    yield case("gather", matrix, 0, below(3, 5, 2))
    yield case("gather", x(), 0, given(0))
    yield case("gather", matrix, 1, below(4, 3, 0))
    yield case("take_along_dim", matrix, below(4, 1, 2), 1)
    yield case("take", matrix, given([[-1, 5], [5, 0]]))
    yield case("index_select", cube, 1, given([2, 0, 2], I32))
    yield case("index_select", matrix, 0, given(1))
    yield case("embedding", matrix, below(3, 2, 2))
    yield case("embedding", x(3, 2, dtype=BF16), given([1, 2, 1, 0, 0]), 1)
    for by_frequency in [False, True]:
        yield case("embedding_dense_backward", x(2, 2, 2), given([[1, 2], [2, 0]]), 4, 1, by_frequency)
    for indices in [
        [given([-1, 0])],
        [None, below(3, 2, 1), below(2, 2)],
        [below(2, 3), None, below(2, 3)],
        [None, given(1)],
    ]:
        yield case("index.Tensor", cube, indices)
    wild = given([[True], [False], [True]]), [given([1, 77, 1])]
    yield case("_unsafe_masked_index", matrix, *wild, -3.0)
    yield case("_unsafe_masked_index_put_accumulate", matrix, *wild, x(3, 4))
    yield case("index_put", matrix, [given([2, -3])], x(4))
    yield case("index_put", cube, [given([1, 1, 0]), None, given([0, 0, 1])], x(3, 3), True)
    yield case("index_put", cube, [None, given([2]), given([0])], x(2, 1), True)
    yield case("index_put", x(4, dtype=BF16), [below(4, 8)], x(8, dtype=BF16), True)
    yield case("index_put", matrix, [bools(3, 4)], x())
    yield case("index_put", cube, [None, given([True, False, True])], x(2), True)
    yield case("scatter.src", matrix, 1, given([[3, 0], [1, 2]]), x(2, 2))
    yield case("scatter.value", matrix, 1, below(4, 3, 1), -1.0)
    yield case("scatter.value", matrix, 0, below(3, 1, 2), 5)
    yield from values_only(case("scatter.reduce", matrix, 1, below(4, 2, 3), x(3, 4), reduce="multiply"))
    yield case("scatter_add", matrix, 0, below(3, 4, 2), x(4, 2))
    yield case("scatter_add", matrix, 1, below(4, 3, 1), x(3, 1))
    yield case("scatter_add", bools(4), 0, below(4, 3), bools(3))
    places = given([0, 2, 0, 0])
    for how in ["sum", "prod", "mean", "amax", "amin"]:
        for include_self in [False, True]:
            yield case("scatter_reduce.two", x(3), 0, places, x(4), how, include_self=include_self)
        yield case(
            "scatter_reduce.two", ints(3, dtype=I32), 0, places, ints(4, dtype=I32), how, include_self=False
        )
    yield case("index_add", matrix, 1, given([3, 0, 3]), x(3, 3), alpha=2)
    yield case("index_copy", matrix, 0, given([2, 0]), x(2, 4))
    yield case("index_fill.int_Scalar", matrix, 1, given([-1, 1]), 9)
    yield case("index_fill.int_Tensor", matrix, 0, given([2, 2, 0]), x())
    yield case("index_reduce", x(3, 2), 0, places, x(4, 2), "mean", include_self=False)
    yield case("masked_scatter", x(2, 3), given([True, False, True]), x(5))


def random_equations(count):
    dice = random.Random(0)
    for _ in range(count):
        equation, shapes = random_equation(dice, lengths=(1, 2, 2, 3))
        yield case("einsum", equation, [x(*shape) for shape in shapes])


def products():
    left, right, lefts, rights = x(2, 3), x(3, 2), x(2, 2, 3), x(2, 3, 2)
    yield case("mm", left, right)
    yield case("mm", column_major(x(2, 3, dtype=BF16)), x(3, 2, dtype=BF16))
    yield case("mm", x(2, 0), x(0, 2))
    yield case("mm", ints(2, 3), ints(3, 2))
    yield case("_int_mm", ints(2, 3, low=99, high=127, dtype=I8), ints(3, 2, dtype=I8))
    yield case("bmm", lefts, rights)
    yield case("mv", left, x(3))
    yield from each("dot vdot outer", x(3), x(3))
    for bias in [x(2), x(1, 2), x(2, 1), x()]:
        yield case("addmm", bias, left, right)
    yield case("addmm", x(2, 2), left, right, beta=0.5, alpha=2)
    yield from values_only(case("addmm", given([nan, inf]), left, right, beta=0))
    yield case("addmm", ints(2), ints(2, 3), ints(3, 2))
    yield from each("baddbmm addbmm", x(2), lefts, rights)
    yield from each("baddbmm addbmm", x(2, 1), lefts, rights, alpha=-1)
    yield case("addmv", x(2), left, x(3), beta=2)
    for shapes in [[(3,), (3,)], [(3,), (3, 2)], [(2, 2, 3), (3,)], [(2, 2, 3), (3, 2)], [(3,), (2, 3, 2)]]:
        yield case("matmul", *(x(*shape) for shape in shapes))
    yield case("matmul", x(2, 1, 1, 3), rights)
    yield case("matmul", ints(2, 2), ints(2, 2, 3))
    yield case("linear", lefts, x(2, 3), x(2))
    yield case("linear", x(3), x(2, 3), x(2))
    yield case("linear", left, x(3))
    yield case("bilinear", left, x(2, 2), x(2, 3, 2), x(2))
    yield case("tensordot", lefts, rights, [0, -1], [2, 1])
    yield case("einsum", "ij,jk->ki", [x(6, 18), x(18, 5)])
    yield case("einsum", "jbi,kjb->ibk", [x(15, 2, 6, dtype=BF16), x(6, 15, 2, dtype=BF16)])
    yield case("einsum", "ii", [x(3, 3)])
    yield case("einsum", "ij->i", [ints(2, 3, dtype=I32)])
    yield case("einsum", "inf", [x(2, 1, 3)])
    yield case("einsum", "ij,jk", [x(2, 0), x(0, 2)])
    yield case("einsum", "ij, j -> i", [ints(2, 3), ints(3)])
    yield case("einsum", "ab,bc,cd,de,ef,fg,gh,hi,ij,jk,kl,lm->am", [x(2, 2, low=-1, high=1)] * 12)
    yield from random_equations(30)


CPU_FORWARD = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
CPU_BACKWARD = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward


def last_aligned(q, k):
    """The flash kernel's causal mask."""
    allowed = torch.ones(q.shape[2], k.shape[2], dtype=BOOL).tril(k.shape[2] - q.shape[2])
    return torch.zeros(allowed.shape, dtype=q.dtype).masked_fill(~allowed, -inf)


def flash_forward(q, k, v, dropout, causal):
    return CPU_FORWARD(q, k, v, attn_mask=last_aligned(q, k))


def flash_backward(gradient, q, k, v, out, log_sum_exp, *options):
    return CPU_BACKWARD(gradient, q, k, v, out, log_sum_exp, 0.0, False, attn_mask=last_aligned(q, k))


def biased_forward(q, k, v, bias, *options):
    return CPU_FORWARD(q, k, v, attn_mask=bias)[0]


def efficient_backward(gradient, q, k, v, bias, out, log_sum_exp, *options):
    return CPU_BACKWARD(gradient, q, k, v, out, log_sum_exp[..., :2].contiguous(), 0.0, False, attn_mask=bias)


def cudnn_backward(gradient, q, k, v, out, log_sum_exp, *options):
    return CPU_BACKWARD(gradient, q, k, v, out, log_sum_exp.squeeze(3), 0.0, True)


def attention():
    sdpa, traced = "scaled_dot_product_attention", "_scaled_dot_product_"
    q, kv, bias = x(1, 2, 2, 2), x(1, 2, 3, 2), fixed(x(1, 2, 2, 3))
    yield case(sdpa, q, kv, x(1, 2, 3, 1))
    yield case(sdpa, q, kv, kv, None, 0.0, True, scale=0.5)
    yield case(sdpa, q, kv, kv, x(2, 1, 3))
    yield case(sdpa, q, kv, kv, given([[True, False, True], [False, False, False]]))
    yield case(sdpa, x(1, 4, 2, 2), kv, kv, enable_gqa=True)
    yield case(sdpa, x(2, 2), x(3, 2), x(3, 2))
    yield case(sdpa, x(2, 2, 2), x(1, 3, 2), x(1, 3, 2))
    yield case(sdpa, x(2, 1, 2, 1, 2), x(2, 1, 2, 2), x(2, 1, 2, 2), x(2, 1, 1, 1, 2))
    yield case(sdpa, *[x(1, 1, 3, 4, dtype=BF16)] * 3, is_causal=True)
    yield from drawn(case(sdpa, q, kv, kv, None, 0.5))
    yield case(
        traced + "flash_attention_for_cpu", q, kv, kv, attn_mask=fixed(given([[0.0, -inf, 1.0], [-inf] * 3]))
    )
    saved, seed = (q, q, kv, kv, q), given(0)
    yield case(traced + "flash_attention_for_cpu_backward", *saved, positive(1, 2, 2), 0.0, True, scale=0.5)

    def on_gpu(reference, name, *args):
        return changed(case(traced + name, *args), reference=reference, on_meta=True)

    yield from on_gpu(flash_forward, "flash_attention", q, kv, kv, 0.0, True)
    yield from on_gpu(biased_forward, "efficient_attention", q, kv, kv, bias, True)
    yield from on_gpu(biased_forward, "cudnn_attention", q, kv, kv, bias, True)
    lengths, seeds = (None, None, 2, 3), (seed, seed)
    options = positive(1, 2, 2), *lengths, 0.0, True, *seeds
    yield from on_gpu(flash_backward, "flash_attention_backward", *saved, *options)
    options = bias, q, positive(1, 2, 32), *seeds, 0.0, [True, True, True, False]
    yield from on_gpu(efficient_backward, "efficient_attention_backward", q, q, kv, kv, *options)
    options = positive(1, 2, 2, 1), *seeds, None, *lengths, 0.0, True
    yield from on_gpu(cudnn_backward, "cudnn_attention_backward", *saved, *options)


FAMILIES = [unary, binary, activations, views, copies, factories, random_numbers, reductions, normalization]
FAMILIES += [losses, indexing, products, attention]
CASES = [one for family in FAMILIES for one in family()]
