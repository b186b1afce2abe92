"""ATen's contractions, reductions, pools and normalisations."""

from typing import Any

import torch

from kix.importer.data_ops import drop_out
from kix.importer.elementwise_ops import binary
from kix.importer.problem import Problem, UnsupportedError, Value
from kix.importer.registry import Call, ranked, translates


def _operands(problem: Problem, call: Call, *keys: str | int) -> list[Any]:
    """Converted to the result's type, which is how autocast shows in a trace."""
    if not call.dtype.is_floating_point:
        raise UnsupportedError(f"the dtype {call.dtype} is not supported here")
    return [call[key] and problem.convert(call[key], call.dtype) for key in keys]


def _multiply(problem: Problem, call: Call, left: Value, right: Value) -> Value:
    if left.rank > 1 and right.rank > 1:
        return problem.add("matmul", left, right)
    left = problem.reshape(left, [1, *left.shape]) if left.rank == 1 else left
    right = problem.reshape(right, [*right.shape, 1]) if right.rank == 1 else right
    return problem.reshape(problem.add("matmul", left, right), call.shape)


@translates("matmul mm bmm mv dot")
def matmul(problem: Problem, call: Call) -> Any:
    if not call.dtype.is_floating_point:
        return NotImplemented
    return _multiply(problem, call, *_operands(problem, call, 0, 1))


@translates("addmm baddbmm addmv")
def addmm(problem: Problem, call: Call) -> Any:
    addend, left, right = _operands(problem, call, 0, 1, 2)
    product = _multiply(problem, call, left, right)
    if call["alpha"] != 1:
        product = problem.apply("mul", product, call["alpha"])
    if call["beta"] not in (0, 1):
        addend = problem.apply("mul", addend, call["beta"])
    return product if call["beta"] == 0 else problem.apply("add", product, addend)


@translates("linear")
def linear(problem: Problem, call: Call) -> Any:
    weight, bias = call["weight"], call["bias"]
    if weight.rank != 2 or (bias and (bias.rank != 1 or bias.shape[0] != weight.shape[0])):
        return NotImplemented
    return problem.add("linear", *_operands(problem, call, 0, "weight", "bias"))


def _unless(values: Any, default: int) -> Any:
    """None for a list of defaults, which the problem need not spell out."""
    return None if values is None or all(value == default for value in values) else values


@translates(f"convolution {ranked('conv{}d conv_transpose{}d')}")
def convolution(problem: Problem, call: Call) -> Any:
    if isinstance(call["padding"], str) or call[0].rank != call["weight"].rank:
        return NotImplemented
    transposed = call.get("transposed", "transpose" in call.name)
    return problem.add(
        "conv_transpose" if transposed else "conv",
        *_operands(problem, call, 0, "weight", "bias"),
        stride=_unless(call["stride"], 1),
        padding=_unless(call["padding"], 0),
        output_padding=_unless(call["output_padding"], 0) if transposed else None,
        dilation=_unless(call["dilation"], 1),
        groups=call["groups"] if call["groups"] != 1 else None,
    )


@translates("scaled_dot_product_attention _scaled_dot_product_flash_attention_for_cpu")
@translates("_scaled_dot_product_flash_attention _scaled_dot_product_efficient_attention")
@translates("_scaled_dot_product_cudnn_attention")
def attention(problem: Problem, call: Call) -> Any:
    inputs = _operands(problem, call, "query", "key", "value")
    mask, rank = call.get("attn_mask", call.get("attn_bias")), len(call.shape)
    if rank < 4 and all(x.rank == rank for x in inputs):
        inputs = [problem.reshape(x, [1] * (4 - rank) + list(x.shape)) for x in inputs]
    query, key, value = inputs
    fits = all(x.rank == 4 and x.shape[0] == query.shape[0] for x in inputs)
    fits = fits and key.shape[1] == value.shape[1] and query.shape[1] % key.shape[1] == 0
    if call["dropout_p"] > 0 or not fits:
        scores, mask = _attention_weights(problem, call, mask), None
        result = problem.add("matmul", scores, _for_each_head(problem, call, "value"))
    else:
        causal = call["is_causal"] or None
        result = problem.add("attention", *inputs, mask, causal=causal, scale=call["scale"])
        result = result if rank == 4 else problem.reshape(result, call.shape)
    return result if isinstance(call.result, torch.Tensor) else [result]


def _for_each_head(problem: Problem, call: Call, name: str) -> Value:
    shared = _operands(problem, call, name)[0]
    if not call.get("enable_gqa"):
        return shared
    *batch, groups, length, width = shared.shape
    heads = call["query"].shape[-3]
    spread = problem.reshape(shared, [*batch, groups, 1, length, width])
    spread = problem.broadcast(spread, [*batch, groups, heads // groups, length, width])
    return problem.reshape(spread, [*batch, heads, length, width])


def _attention_weights(problem: Problem, call: Call, mask: Value | None) -> Value:
    """For what kix.attention does not take: dropout, and broadcast or further batch dimensions."""
    query, key = _operands(problem, call, "query")[0], _for_each_head(problem, call, "key")
    shape = [*call.shape[:-1], key.shape[-2]]
    key = problem.permute(key, [*range(key.rank - 2), -1, -2])
    scale = call.get("scale", query.shape[-1] ** -0.5)
    scores = problem.apply("mul", problem.add("matmul", query, key), scale)
    if call["is_causal"]:
        everywhere = problem.add("fill", shape=shape[-2:], value=1, dtype=torch.bool)
        mask = problem.add("triangle lower", everywhere).typed(shape[-2:], torch.bool)
    if mask and mask.dtype == torch.bool:
        scores = problem.apply("where", mask, scores, -torch.inf)
    elif mask:
        scores = problem.apply("add", scores, mask, dtype=call.dtype)
    weights = _safe_softmax(problem, scores, -1).typed(shape, call.dtype)
    return drop_out(problem, call, weights, call["dropout_p"])[0] if call["dropout_p"] else weights


@translates("rnn")
def rnn(problem: Problem, call: Call) -> Any:
    """kix::rnn, which stands in for PyTorch's recurrent operators in a trace."""
    if call.dtype == torch.float64:
        raise UnsupportedError("a recurrent layer does not compile for float64")
    kind, states, weights = f"rnn {call['cell']}", call["states"], call["weights"]
    flags = {name: call[name] for name in ("bias", "bidirectional", "batch_first")}
    # Dropout lies between the layers, so with it each is an op of its own.
    stages = call["layers"] if call["dropout"] > 0 else 1
    cells, count = states[0].shape[0] // stages, len(weights) // stages
    sequence, finals = call["sequence"], []
    for stage in range(stages):
        if stage > 0:
            sequence = sequence.typed(call.shape, call.dtype)
            sequence = drop_out(problem, call, sequence, call["dropout"])[0]
        own = [problem.narrow(s, 0, stage * cells, cells) for s in states] if stages > 1 else states
        operands = [sequence, *[*own, None][:2], *weights[stage * count : (stage + 1) * count]]
        sequence, *final = problem.add_several(1 + len(states), kind, *operands, **flags)
        finals.append(final)
    if stages == 1:
        return [sequence, *finals[0]]
    return [sequence, *(problem.add("cat", *parts) for parts in zip(*finals, strict=True))]


def _reduce(problem: Problem, call: Call, function: str, source: Value, **attributes: Any) -> Value:
    axes = call.get("dim", [])
    axes = [axes] if isinstance(axes, int) else list(axes)
    if not axes or source.rank == 0:
        axes = list(range(source.rank))
    keepdim = call.get("keepdim") or None
    return problem.add(f"reduction {function}", source, axes=axes, keepdim=keepdim, **attributes)


def _summand(problem: Problem, call: Call) -> Value:
    """kix widens integers by itself, and sums 16-bit floats in f32."""
    keeps = not call.dtype.is_floating_point and not call[0].dtype.is_floating_point
    return call[0] if keeps else problem.convert(call[0], call.dtype)


def _as_result(problem: Problem, call: Call, total: Value) -> Value:
    is_narrow = not call.dtype.is_floating_point and call.dtype != torch.int64
    return problem.apply("copy", total, dtype=call.dtype) if is_narrow else total


@translates("sum prod mean logsumexp")
def total(problem: Problem, call: Call) -> Any:
    return _as_result(problem, call, _reduce(problem, call, call.name, _summand(problem, call)))


@translates("amax amin argmax argmin")
def extreme(problem: Problem, call: Call) -> Any:
    function = call.name if call.name.startswith("arg") else call.name[1:]
    return _reduce(problem, call, function, call[0])


@translates("max min")
def extreme_and_place(problem: Problem, call: Call) -> Any:
    if "other" in call.arguments:
        call.name += "imum"
        return binary(problem, call)
    if isinstance(call.result, torch.Tensor):
        return _reduce(problem, call, call.name, call[0])
    return [
        lambda: _reduce(problem, call, call.name, call[0]),
        lambda: _reduce(problem, call, f"arg{call.name}", call[0]),
    ]


@translates("any all")
def any_or_all(problem: Problem, call: Call) -> Any:
    # Counted, so that an empty axis is allowed.
    hits = problem.apply("ne" if call.name == "any" else "eq", call[0], 0)
    count = _reduce(problem, call, "sum", hits.typed(call[0].shape, torch.bool))
    verdict = problem.apply("ne" if call.name == "any" else "eq", count, 0)
    return problem.convert(verdict.typed(call.shape, torch.bool), call.dtype)


@translates("linalg_vector_norm norm")
def norm(problem: Problem, call: Call) -> Any:
    return _reduce(problem, call, "norm", _summand(problem, call), p=call.get("ord", call.get("p")))


@translates("var std var_mean std_mean")
def spread(problem: Problem, call: Call) -> Any:
    correction = call.get("correction", int(call.get("unbiased", True)))
    result = _reduce(problem, call, call.name[:3], call[0], correction=correction)
    if call.name.endswith("_mean"):
        return [result, lambda: _reduce(problem, call, "mean", call[0])]
    return result


@translates("cumsum cumprod cummax cummin")
def cumulative(problem: Problem, call: Call) -> Any:
    selects = call.name in ("cummax", "cummin")
    if call[0].rank == 0:
        result = problem.convert(call[0], call.dtype)
    else:
        result = problem.add(f"cumulative {call.name[3:]}", _summand(problem, call), axis=call[1])
    if selects:
        return [result, lambda: _latest_match(problem, call[0], result, call[1])]
    return _as_result(problem, call, result)


def _latest_match(problem: Problem, source: Value, running: Value, axis: int) -> Value:
    if source.rank == 0:
        return problem.add("fill", shape=[], value=0, dtype=torch.int64)
    extent, trailing = source.shape[axis], source.rank - axis % source.rank - 1
    places = problem.reshape(problem.add("iota", length=extent), [extent] + [1] * trailing)
    is_equal, is_nan = problem.apply("eq", source, running), problem.apply("isnan", source)
    matches = problem.apply("where", problem.apply("or", is_equal, is_nan), places, 0)
    return problem.add("cumulative max", matches, axis=axis)


def _pool(problem: Problem, call: Call, kind: str, **attributes: Any) -> Any:
    source = _operands(problem, call, 0)[0]
    if source.rank == next(int(c) for c in call.name if c.isdigit()) + 1:
        batched = problem.reshape(source, [1, *source.shape])
        result = problem.reshape(problem.add(kind, batched, **attributes), call.shape)
    else:
        result = problem.add(kind, source, **attributes)
    return result if isinstance(call.result, torch.Tensor) else [result]


@translates(ranked("max_pool{}d avg_pool{}d"))
def pool(problem: Problem, call: Call) -> Any:
    return _pool(
        problem,
        call,
        f"pool {call.name[:3]}",
        window=call["kernel_size"],
        stride=call["stride"] or None,
        padding=_unless(call["padding"], 0),
        dilation=_unless(call.get("dilation"), 1),
        ceil_mode=call["ceil_mode"] or None,
        count_include_pad=None if call.get("count_include_pad", True) else False,
        divisor=call.get("divisor_override"),
    )


@translates(ranked("adaptive_avg_pool{}d _adaptive_avg_pool{}d adaptive_max_pool{}d"))
def adaptive_pool(problem: Problem, call: Call) -> Any:
    function = "avg" if "avg" in call.name else "max"
    return _pool(problem, call, f"adaptive_pool {function}", size=call["output_size"])


def _safe_softmax(problem: Problem, scores: Value, axis: int) -> Value:
    peaks = problem.add("reduction max", scores, axes=[axis], keepdim=True)
    masked = problem.apply("eq", peaks, -torch.inf)
    return problem.apply("where", masked, 0, problem.add("softmax", scores, axis=axis))


@translates("softmax _softmax log_softmax _log_softmax _safe_softmax")
def softmax(problem: Problem, call: Call) -> Any:
    source = _operands(problem, call, 0)[0]
    if call.name == "_safe_softmax":
        return _safe_softmax(problem, source, call["dim"])
    rows = source if source.rank else problem.reshape(source, [1])
    result = problem.add("softmax", rows, axis=call["dim"], log="log" in call.name or None)
    return result if source.rank else problem.reshape(result, [])


def _normalized(call: Call, result: Value) -> Any:
    """The native forms also give statistics, which only a backward pass reads."""
    return result if isinstance(call.result, torch.Tensor) else [result]


@translates("batch_norm native_batch_norm cudnn_batch_norm _native_batch_norm_legit")
@translates("_native_batch_norm_legit_no_training _native_batch_norm_legit_functional")
def batch_norm(problem: Problem, call: Call) -> Any:
    mean, variance = call.get("running_mean"), call.get("running_var")
    training = call.get("training", False)
    updates = training and mean is not None
    result, *statistics = problem.add_several(
        3 if updates else 1,
        "batch_norm",
        *[_operands(problem, call, 0)[0], call["weight"], call["bias"], mean, variance],
        training=training,
        momentum=call.get("momentum", call.get("exponential_average_factor")),
        eps=call.get("eps", call.get("epsilon")),
    )
    if call.name.endswith("functional"):
        return [result, None, None, *(statistics or [mean, variance])]
    call.changed.update(zip(("running_mean", "running_var"), statistics, strict=False))
    return _normalized(call, result)


@translates("layer_norm native_layer_norm rms_norm _fused_rms_norm")
def layer_norm(problem: Problem, call: Call) -> Any:
    wide = torch.promote_types(call.dtype, torch.float32)
    result = problem.add(
        "layer_norm",
        *[_operands(problem, call, 0)[0], call["weight"], call.get("bias")],
        axis=-len(call["normalized_shape"]),
        eps=call.get("eps", torch.finfo(wide).eps),
        rms="rms" in call.name or None,
    )
    return _normalized(call, result)


@translates("group_norm native_group_norm instance_norm")
def group_norm(problem: Problem, call: Call) -> Any:
    if call.get("running_mean"):
        return NotImplemented
    source = _operands(problem, call, 0)[0]
    groups = call.get("num_groups", call.get("group", source.shape[1]))
    result = problem.add(
        "group_norm", source, call["weight"], call["bias"], groups=groups, eps=call["eps"]
    )
    return _normalized(call, result)
