// What the baseline's host code hands to its plain kernels. Both sides compile this file.
#pragma once

#include <stdint.h>

namespace kix::ref::device {

/// Every kernel takes this many pointers and then one of the structs below, as 64-bit words. The
/// simulator, on which the kernels are tested, passes only scalars.
constexpr int kPointers = 4, kWords = 56;
constexpr int kThreads = 256;

/// Bool is loaded as U8. Storing to it tests for non-zero.
enum class Type : int32_t { F32, F16, BF16, Bool, I8, U8, I16, I32, I64 };

/// An extent, with what turns a division by it into a multiplication.
struct Divisor {
  uint64_t extent, reciprocal;

  static constexpr Divisor of(int64_t extent) {
    return {uint64_t(extent), extent ? UINT64_MAX / uint64_t(extent) : 0};
  }
};

/// Maps a flat index to an offset in each of several tensors. The innermost dimension is first.
template <int Tensors, int MostDimensions>
struct IndexSpace {
  static constexpr int kMostDimensions = MostDimensions;
  int64_t rank;
  Divisor extents[MostDimensions];
  int64_t strides[Tensors][MostDimensions];
};

// clang-format off
#define KIX_CHEAP_FUNCTIONS(X) \
  X(copy) X(neg) X(abs) X(sign) X(floor) X(ceil) X(trunc) X(round) X(relu) X(add) X(sub) X(mul) \
  X(div) X(maximum) X(minimum) X(clamp) X(leaky_relu) X(eq) X(ne) X(lt) X(le) X(gt) X(ge) X(isnan) \
  X(isinf) X(where) X(and) X(or) X(xor) X(not)
#define KIX_COSTLY_FUNCTIONS(X) \
  X(exp) X(exp2) X(expm1) X(log) X(log2) X(log1p) X(sqrt) X(rsqrt) X(reciprocal) X(sin) X(cos) \
  X(tan) X(atan) X(tanh) X(erf) X(sigmoid) X(gelu) X(gelu_tanh) X(silu) X(mish) X(hardsigmoid) \
  X(hardswish) X(log_sigmoid) X(pow) X(atan2) X(floor_div) X(trunc_div) X(remainder) X(fmod) \
  X(elu) X(softplus)
// clang-format on

/// Costly functions have kernels of their own, so that their registers do not slow the cheap ones.
enum Function : int32_t {
#define KIX_ENUMERATE(name) fn_##name,
  KIX_CHEAP_FUNCTIONS(KIX_ENUMERATE) KIX_COSTLY_FUNCTIONS(KIX_ENUMERATE)
#undef KIX_ENUMERATE
};
constexpr Function kFirstCostly = fn_exp;

/// A wide kernel works on groups of this many neighbours, and only on floats and Bool.
constexpr int kWideGroup = 4;

constexpr int groupsPerThread(bool wide, bool costly) { return !wide ? 4 : costly ? 1 : 2; }

enum class Access : int32_t { Number, Vector, Strided };

struct MapOperand {
  Type type;
  Access access;
  int64_t step;   ///< Between the elements of a group.
  int64_t number; ///< An integer, or the bits of a float.
};

/// Pointers: the result and three arguments.
struct MapArguments {
  IndexSpace<4, 6> space;
  MapOperand operands[4];
  uint64_t groups;
  Function function;
  float fourth; ///< A fourth argument is always a number.
};

enum class Combine : int32_t { Sum, Product, Maximum, Minimum };
enum class Term : int32_t { Plain, Magnitude, Square };

enum class RowResult : int32_t {
  Scaled,     ///< The total times `factor`.
  ScaledRoot, ///< The square root of that.
  LogSumExp,
  // These give each element of the row a result, at the input's offset.
  Softmax,
  SoftmaxOrZero, ///< Zero where the row is -inf throughout.
  LogSoftmax,
  Normalize,
  NormalizeRms,
};

/// Few long rows are split across CTAs, and a second launch merges the parts.
enum class Stage : int32_t { Whole, WriteParts, MergeParts };
constexpr int kPartBytes = 16;

/// Pointers: the result, the input, then the parts, or the weight and the bias.
struct RowArguments {
  IndexSpace<2, 4> across; ///< From a row to the result's offset and the input's.
  IndexSpace<1, 3> along;
  uint64_t rows, length;
  /// Element i of row r takes the weight at `r % groups * groupChannels + i / channelRun`.
  Divisor groups, channelRun;
  int64_t groupChannels;
  Type resultType, inputType, weightType, biasType;
  int32_t teamShift;      ///< A row is shared by 2^teamShift threads,
  int32_t teamIsAdjacent; ///< which are neighbours if its elements are.
  int32_t parts;
  Stage stage;
  Combine combine;
  Term term;
  RowResult result;
  float factor, eps;
};

/// Pointers: the result and the input, both dense `[outer, length, inner]`.
struct ScanArguments {
  uint64_t rows, length;
  Divisor inner;
  Type resultType, inputType;
  Combine combine;
};

enum class WindowKind : int32_t { Maximum, Average, Depthwise };

struct WindowDimension {
  Divisor output;
  int32_t input, window, stride, padding, dilation;
  float ratio; ///< For interpolation.
};

/// Pointers: the result, the input, then a weight and a bias. Dimensions are outermost first.
struct WindowArguments {
  WindowDimension dimensions[3];
  uint64_t count;
  Divisor channels, multiplier; ///< Of the result, and its channels for each of the input's.
  Type type;
  WindowKind kind;
  int32_t adaptive, countsPadding, divisor;
  int32_t linear;
  float centre; ///< Interpolation samples at `(o + centre) * ratio`, less `centre` if linear.
};

enum class PadMode : int32_t { Constant, Reflect, Replicate, Circular };

/// Pointers: the result and the input. Dimensions are innermost first.
struct PadArguments {
  IndexSpace<1, 6> space; ///< The result's extents and the input's strides.
  int64_t before[6], inputExtents[6];
  uint64_t count, valueBits;
  int32_t elementBytes;
  PadMode mode;
};

/// Pointers: the result, the input and the indices.
struct GatherArguments {
  IndexSpace<2, 6> space; ///< To the input, off the indexed axis, and to the indices.
  uint64_t count;
  int64_t extent, stride; ///< Of the indexed axis.
  int32_t elementBytes;
  Type indexType;
};

/// Pointers: the result and the input, both dense. Keeps `lowest <= column - row <= highest`.
struct TriangleArguments {
  Divisor rows, columns;
  uint64_t count;
  int64_t lowest, highest;
  int32_t elementBytes;
};

/// Pointers: the result and, for random numbers, the seed.
struct SequenceArguments {
  uint64_t count;
  double start, step;
  int64_t stream;
  Type type;
  int32_t normal;
};

} // namespace kix::ref::device
