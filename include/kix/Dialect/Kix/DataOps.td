// Ops that make or move elements. KixOps.td includes this file and states the conventions.

//===----------------------------------------------------------------------===//
// Sources
//===----------------------------------------------------------------------===//

def Kix_FillOp : Kix_WrittenOp<"fill"> {
  let summary = "A tensor that is `value` everywhere";
  let arguments = (ins Kix_Ints:$shape, Kix_Real:$value,
                       DefaultValuedStrAttr<Kix_DType, "f32">:$dtype);
}

def Kix_IotaOp : Kix_WrittenOp<"iota"> {
  let summary = "An arithmetic sequence";
  let description = [{ `result[i] = start + i * step`, for `i` below `length`. }];
  let arguments = (ins Kix_Int:$length, Kix_RealOr<"0">:$start, Kix_RealOr<"1">:$step,
                       DefaultValuedStrAttr<Kix_DType, "i64">:$dtype);
}

def Kix_LiteralOp : Kix_WrittenOp<"literal"> {
  let summary = "A small tensor whose `values` are listed in row-major order";
  let arguments = (ins Kix_Ints:$shape, Kix_Reals:$values,
                       DefaultValuedStrAttr<Kix_DType, "f32">:$dtype);
}

def Kix_ConstantOp : Kix_WrittenOp<"constant"> {
  let summary = "Declares a buffer that never changes, by what it holds";
  let description = [{
    The result is `input`, which must depend on no input, parameter or state. PyTorch builds such a
    buffer with the module, so a Graph marks the ops that compute it as `setup`, and has no op for
    this one. The compiler folds it into its readers. `key` is its name in the `state_dict`.

    ```mlir
    %ones = kix.fill(shape = [n, n], value = 1)
    %lower = kix.triangle lower(%ones)
    %mask = kix.constant(%lower, key = "mask")
    ```
  }];
  let arguments = (ins AnyType:$input, OptionalAttr<StrAttr>:$key);
}

def Kix_RandomOp : Kix_WrittenOp<"random"> {
  let summary = "Counter-based random numbers";
  let description = [{
    `seed` is an i64 of rank 0, usually a state that the problem increments. In unsigned 64-bit
    arithmetic, with `mix` the finaliser of SplitMix64
    (`z ^= z >> 30; z *= 0xBF58476D1CE4E5B9; z ^= z >> 27; z *= 0x94D049BB133111EB; z ^= z >> 31`),
    the element at row-major position `i` has
    `bits = mix(mix(mix(seed) + stream) + (i + 1) * 0x9E3779B97F4A7C15)`.
    With `u = (bits >> 40) / 2^24` and `v = (bits mod 2^24) / 2^24`, `uniform` gives `u`, and
    `normal` gives `sqrt(-2 log(1 - u)) * cos(2 pi v)`. The result is f32.
  }];
  let arguments = (ins StrAttr:$fn, AnyType:$seed, Kix_Ints:$shape, Kix_IntOr<0>:$stream);
}

//===----------------------------------------------------------------------===//
// Views, for which eager launches nothing
//===----------------------------------------------------------------------===//

def Kix_ReshapeOp : Kix_WrittenOp<"reshape"> {
  let summary = "The same elements in row-major order under another shape";
  let description = [{
    One extent may be written as -1, which specialisation works out. Eager copies first if the
    operand's strides allow no view.
  }];
  let arguments = (ins AnyType:$input, Kix_Ints:$shape);
}

def Kix_PermuteOp : Kix_WrittenOp<"permute"> {
  let summary = "Reorders dimensions: the result's dimension `i` is the input's `order[i]`";
  let arguments = (ins AnyType:$input, Kix_Ints:$order);
}

def Kix_SliceOp : Kix_WrittenOp<"slice"> {
  let summary = "Every `step`th element of [`start`, `end`) along `axis`";
  let description = [{
    As in Python, a negative bound counts from the end and bounds are clamped. Specialisation leaves
    `0 <= start <= end <= extent`. `step` is positive.
  }];
  let arguments = (ins AnyType:$input, Kix_Int:$axis, Kix_IntOr<0>:$start,
                       DefaultValuedAttr<Kix_Int, "INT64_MAX">:$end, Kix_IntOr<1>:$step);
}

def Kix_BroadcastOp : Kix_WrittenOp<"broadcast"> {
  let summary = "Repeats the input along new leading dimensions and those of extent 1";
  let arguments = (ins AnyType:$input, Kix_Ints:$shape);
}

def Kix_UnfoldOp : Kix_WrittenOp<"unfold"> {
  let summary = "Sliding windows along `axis`, as a new last dimension";
  let description = [{
    `result[..., i, ..., j] = input[..., i * step + j, ...]` for `j` below `size`, as in
    `Tensor.unfold`.
  }];
  let arguments = (ins AnyType:$input, Kix_Int:$axis, Kix_Int:$size, Kix_IntOr<1>:$step);
}

//===----------------------------------------------------------------------===//
// Copies
//===----------------------------------------------------------------------===//

def Kix_CatOp : Kix_WrittenOp<"cat"> {
  let summary = "Joins tensors of one element type along `axis`";
  let arguments = (ins Variadic<AnyType>:$inputs, Kix_IntOr<0>:$axis);
}

def Kix_PadOp : Kix_WrittenOp<"pad"> {
  let summary = "Adds `before[d]` and `after[d]` elements at the ends of each dimension `d`";
  let description = [{
    `fn` is `constant` (`value`), `reflect` (about the end element, which is not repeated),
    `replicate` or `circular`. Amounts are not negative. A list shorter than the rank covers the
    last dimensions, and specialisation extends it with zeros.
  }];
  let arguments = (ins StrAttr:$fn, AnyType:$input, Kix_Ints:$before, Kix_Ints:$after,
                       Kix_RealOr<"0">:$value);
}

def Kix_FlipOp : Kix_WrittenOp<"flip"> {
  let summary = "Reverses each of `axes`";
  let arguments = (ins AnyType:$input, Kix_Ints:$axes);
}

def Kix_TriangleOp : Kix_WrittenOp<"triangle"> {
  let summary = "Zeroes all but a triangle of the last two dimensions";
  let description = [{
    `lower` keeps `column - row <= diagonal`, and `upper` keeps `column - row >= diagonal`.
  }];
  let arguments = (ins StrAttr:$fn, AnyType:$input, Kix_IntOr<0>:$diagonal);
}

def Kix_TakeOp : Kix_WrittenOp<"take"> {
  let summary = "Picks whole slices along `axis`, as embedding and index_select do";
  let description = [{
    `result[a..., i..., b...] = input[a..., indices[i...], b...]`, where `a` has `axis` dimensions.
    A negative index counts from the end. One that is still out of range is clamped.
  }];
  let arguments = (ins AnyType:$input, AnyType:$indices, Kix_IntOr<0>:$axis);
}

def Kix_GatherOp : Kix_WrittenOp<"gather"> {
  let summary = "Picks an element along `axis` for each index";
  let description = [{
    `result[a..., i, b...] = input[a..., indices[a..., i, b...], b...]`. `indices` has the input's
    rank and, off `axis`, extents no larger. Indices out of range are treated as in `kix.take`.
  }];
  let arguments = (ins AnyType:$input, AnyType:$indices, Kix_Int:$axis);
}

def Kix_InterpolateOp : Kix_WrittenOp<"interpolate"> {
  let summary = "Resamples the last dimensions to `size`";
  let description = [{
    Along a dimension that goes from `n` to `m` elements, let the f32 `ratio` be `1 / scales[d]`, or
    `n / m` without the optional `scales`. Output `o` reads, with positions worked out in f32 and
    indices clamped to `n - 1`:
    - `nearest`: `floor(o * ratio)`;
    - `nearest_exact`: `floor((o + 0.5) * ratio)`;
    - `linear`: the two elements around `max(0, (o + 0.5) * ratio - 0.5)`, or with `align_corners`
      around `o * ((n - 1) / (m - 1))` (0 if `m` is 1), weighted by nearness.
  }];
  let arguments = (ins StrAttr:$fn, AnyType:$input, Kix_Ints:$size,
                       OptionalAttr<Kix_Reals>:$scales, Kix_Flag:$align_corners);
}
