// Ops that do arithmetic. KixOps.td includes this file and states the conventions.

def Kix_ElementwiseOp : Kix_WrittenOp<"elementwise"> {
  let summary = "Applies a scalar function to broadcast arguments";
  let description = [{
    Each argument is a tensor or a number: `kix.elementwise clamp(%x, 0, 6)`. `scalars` has an entry
    for each argument, which is its number or, for a tensor, a unit (null in a Graph). In a Graph
    `operands` has one for each argument too, with -1 for a number.

    Arguments are first converted to `dtype` (to f32 if it is f16 or bf16). Unless it is written,
    specialisation sets it by PyTorch's promotion. The result has that type, except where it is said
    to be bool. Conversion to an integer truncates, and to bool tests for non-zero.

    | `fn` | meaning |
    |---|---|
    | `copy(x)` | `x`, which with `dtype` is a conversion |
    | `neg`, `abs`, `sign`, `floor`, `ceil`, `trunc`, `round` | `round` goes to even; `sign(NaN)` is 0 |
    | `exp`, `exp2`, `expm1`, `log`, `log2`, `log1p`, `sqrt`, `rsqrt`, `reciprocal` | floats only |
    | `sin`, `cos`, `tan`, `atan`, `tanh`, `erf`, `sigmoid` | floats only |
    | `relu`, `gelu`, `gelu_tanh`, `silu`, `mish`, `hardsigmoid`, `hardswish`, `log_sigmoid` | as in PyTorch |
    | `add`, `sub`, `mul`, `div`, `pow`, `atan2` | `div` is true division; on bool, `add` is or |
    | `floor_div`, `trunc_div`, `remainder`, `fmod` | the last two have the sign of `b` and of `a`; an integer divided by 0 gives 0 |
    | `maximum`, `minimum`, `clamp(x, low, high)` | NaN propagates, as it does through `relu` |
    | `leaky_relu(x, slope)` | `x > 0 ? x : x * slope`; PReLU with a tensor |
    | `elu(x, alpha, scale, input_scale)` | `scale * (x > 0 ? x : alpha * expm1(x * input_scale))` |
    | `softplus(x, beta, threshold)` | `x * beta > threshold ? x : log1p(exp(x * beta)) / beta` |
    | `eq`, `ne`, `lt`, `le`, `gt`, `ge`, `isnan`, `isinf` | bool results |
    | `and`, `or`, `xor`, `not` | bitwise on integers, logical on bool |
    | `where(condition, a, b)` | `condition` is a bool tensor, and is not converted |
  }];
  let arguments = (ins StrAttr:$fn, Variadic<AnyType>:$inputs, ArrayAttr:$scalars,
                       OptionalAttr<Kix_DType>:$dtype);
}

//===----------------------------------------------------------------------===//
// Contractions, whose operands are floats of one type
//===----------------------------------------------------------------------===//

def Kix_MatmulOp : Kix_WrittenOp<"matmul"> {
  let summary = "`[..., M, K]` times `[..., K, N]`, with the leading dimensions broadcast";
  let description = [{ Both operands have a rank of 2 or more. }];
  let arguments = (ins AnyType:$lhs, AnyType:$rhs);
}

def Kix_LinearOp : Kix_WrittenOp<"linear"> {
  let summary = "`result[..., n] = sum over k of input[..., k] * weight[n, k], plus bias[n]`";
  let arguments = (ins AnyType:$input, AnyType:$weight, Optional<AnyType>:$bias);
}

def Kix_ConvOp : Kix_WrittenOp<"conv"> {
  let summary = "Convolution over 1 to 3 spatial dimensions";
  let description = [{
    `input` is `[N, C, spatial...]`, `weight` is `[O, C / groups, window...]` and `bias` is `[O]`.
    Output position `p` and tap `k` read position `p * stride + k * dilation - padding`, which is
    zero outside the input.
  }];
  let arguments = (ins AnyType:$input, AnyType:$weight, Optional<AnyType>:$bias,
                       Kix_IntsOr<1>:$stride, Kix_IntsOr<0>:$padding, Kix_IntsOr<1>:$dilation,
                       Kix_IntOr<1>:$groups);
}

def Kix_ConvTransposeOp : Kix_WrittenOp<"conv_transpose"> {
  let summary = "Transposed convolution over 1 to 3 spatial dimensions";
  let description = [{
    `input` is `[N, C, spatial...]`, `weight` is `[C, O / groups, window...]` and `bias` is `[O]`.
    Input position `p` and tap `k` add to output position `p * stride + k * dilation - padding`.
    An extent `n` becomes
    `(n - 1) * stride - 2 * padding + dilation * (window - 1) + output_padding + 1`.
  }];
  let arguments = (ins AnyType:$input, AnyType:$weight, Optional<AnyType>:$bias,
                       Kix_IntsOr<1>:$stride, Kix_IntsOr<0>:$padding,
                       Kix_IntsOr<0>:$output_padding, Kix_IntsOr<1>:$dilation,
                       Kix_IntOr<1>:$groups);
}

def Kix_AttentionOp : Kix_WrittenOp<"attention"> {
  let summary = "Scaled dot-product attention";
  let description = [{
    `query` is `[B, H, L, E]`, `key` is `[B, G, S, E]` and `value` is `[B, G, S, F]`. Head `h` uses
    group `h / (H / G)`. The result, `[B, H, L, F]`, is `softmax(scale * query key^T + mask) value`.
    `mask` broadcasts to `[B, H, L, S]`; a bool one stands for 0 where it is true and -inf elsewhere.
    `causal` masks `s > l`. A row that is masked throughout gives zeros. `scale` is `1 / sqrt(E)`
    unless written. Both products follow the precision policy for matmuls. On f16 and bf16 the
    scores stay in f32 and the weights are rounded to the operands' type.
  }];
  let arguments = (ins AnyType:$query, AnyType:$key, AnyType:$value, Optional<AnyType>:$mask,
                       Kix_Flag:$causal, OptionalAttr<Kix_Real>:$scale);
}

def Kix_RnnOp : Kix_WrittenOp<"rnn", 4> {
  let summary = "A stack of recurrent layers";
  let description = [{
    `fn` is `gru`, `lstm`, `tanh` or `relu`, with PyTorch's cells and gate order. `input` is
    `[T, B, I]`, or `[B, T, I]` with `batch_first`. With D directions, `hidden` and, for `lstm`
    alone, `cell` are `[layers * D, B, H]`. `weights` lists for each layer and then each direction
    `weight_ih`, `weight_hh` and, with `bias`, `bias_ih` and `bias_hh`.

    The results are the last layer's sequence (`[T, B, D * H]`, or batch first), every layer's last
    hidden state and, for `lstm`, every layer's last cell.

    ```mlir
    %sequence, %last = kix.rnn gru(%x, %h0, none, %w_ih, %w_hh, %b_ih, %b_hh)
    ```
  }];
  let arguments = (ins StrAttr:$fn, AnyType:$input, AnyType:$hidden, Optional<AnyType>:$cell,
                       Variadic<AnyType>:$weights, Kix_FlagOr<"true">:$bias,
                       Kix_Flag:$bidirectional, Kix_Flag:$batch_first);
  let results = (outs Variadic<AnyType>:$outputs);
}

//===----------------------------------------------------------------------===//
// Reductions and scans
//===----------------------------------------------------------------------===//

def Kix_ReductionOp : Kix_WrittenOp<"reduction"> {
  let summary = "Reduces along `axes`, which `keepdim` leaves with an extent of 1";
  let description = [{
    | `fn` | meaning |
    |---|---|
    | `sum`, `prod` | integers and bool give i64 |
    | `mean`, `logsumexp` | floats only; the mean of nothing is NaN |
    | `max`, `min` | NaN propagates; on bool they are any and all; an extent of 0 is an error |
    | `argmax`, `argmin` | the i64 row-major position within `axes` of the first extreme, or of the first NaN |
    | `norm` | the vector norm of order `p`, which may be 0, `inf` or `-inf` |
    | `var`, `std` | the sum of squared deviations is divided by `max(0, count - correction)` |
  }];
  let arguments = (ins StrAttr:$fn, AnyType:$input, Kix_Ints:$axes, Kix_Flag:$keepdim,
                       Kix_RealOr<"2">:$p, Kix_RealOr<"1">:$correction);
}

def Kix_CumulativeOp : Kix_WrittenOp<"cumulative"> {
  let summary = "An inclusive scan along `axis`";
  let description = [{
    `fn` is `sum`, `prod`, `max` or `min`, with the result types of `kix.reduction`.
  }];
  let arguments = (ins StrAttr:$fn, AnyType:$input, Kix_Int:$axis);
}

def Kix_PoolOp : Kix_WrittenOp<"pool"> {
  let summary = "The `max` or `avg` of windows over the last 1 to 3 dimensions";
  let description = [{
    `input` is `[N, C, spatial...]`. Windows are placed as in `kix.conv`, and `stride` is `window`
    unless written. With `ceil_mode` a last window may overhang, if it starts before the padding
    that follows the input. `max` ignores padding and propagates NaN. `avg` has no dilation, and
    divides by `divisor` if that is not 0, else by the number of taps inside the input and, with
    `count_include_pad`, inside its padding. Overhang never counts.
  }];
  let arguments = (ins StrAttr:$fn, AnyType:$input, Kix_Ints:$window,
                       OptionalAttr<Kix_Ints>:$stride, Kix_IntsOr<0>:$padding,
                       Kix_IntsOr<1>:$dilation, Kix_Flag:$ceil_mode,
                       Kix_FlagOr<"true">:$count_include_pad, Kix_IntOr<0>:$divisor);
}

def Kix_AdaptivePoolOp : Kix_WrittenOp<"adaptive_pool"> {
  let summary = "Pools `[N, C, spatial...]` to the spatial extents `size`, by `max` or `avg`";
  let description = [{
    Where `n` elements become `m`, output `o` covers `[floor(o * n / m), ceil((o + 1) * n / m))`.
  }];
  let arguments = (ins StrAttr:$fn, AnyType:$input, Kix_Ints:$size);
}

//===----------------------------------------------------------------------===//
// Normalisations. Weights and statistics may be of another float type than the input.
//===----------------------------------------------------------------------===//

def Kix_SoftmaxOp : Kix_WrittenOp<"softmax"> {
  let summary = "Softmax along `axis`, or with `log` its logarithm";
  let description = [{ A row that is -inf throughout gives NaN. }];
  let arguments = (ins AnyType:$input, Kix_Int:$axis, Kix_Flag:$log);
}

def Kix_BatchNormOp : Kix_WrittenOp<"batch_norm", 5> {
  let summary = "Normalises each channel of `[N, C, ...]`";
  let description = [{
    `result = (input - mean) / sqrt(variance + eps) * weight + bias`, where all but `input` are `[C]`.
    Without `training`, the statistics are the running ones. With it they are the batch's own, the
    variance biased; and if running statistics are given, two more results are their next values:
    `(1 - momentum) * running + momentum * batch`, with the unbiased variance.

    ```mlir
    %y, %next_mean, %next_var = kix.batch_norm(%x, %weight, %bias, %mean, %var)
    ```
  }];
  let arguments = (ins AnyType:$input, Optional<AnyType>:$weight, Optional<AnyType>:$bias,
                       Optional<AnyType>:$running_mean, Optional<AnyType>:$running_var,
                       Kix_FlagOr<"true">:$training, Kix_RealOr<"0.1">:$momentum,
                       Kix_RealOr<"1e-5">:$eps);
  let results = (outs Variadic<AnyType>:$outputs);
}

def Kix_LayerNormOp : Kix_WrittenOp<"layer_norm", 3> {
  let summary = "Normalises over the dimensions from `axis` to the last";
  let description = [{
    `weight` and `bias` have the shape of those dimensions. With `rms` no mean is taken off:
    `result = input / sqrt(mean(input^2) + eps) * weight + bias`.
  }];
  let arguments = (ins AnyType:$input, Optional<AnyType>:$weight, Optional<AnyType>:$bias,
                       Kix_IntOr<-1>:$axis, Kix_RealOr<"1e-5">:$eps, Kix_Flag:$rms);
}

def Kix_GroupNormOp : Kix_WrittenOp<"group_norm", 3> {
  let summary = "Normalises each of `groups` runs of channels in each sample of `[N, C, ...]`";
  let description = [{ `weight` and `bias` are `[C]`. Instance norm has a group for each channel. }];
  let arguments = (ins AnyType:$input, Optional<AnyType>:$weight, Optional<AnyType>:$bias,
                       Kix_Int:$groups, Kix_RealOr<"1e-5">:$eps);
}
