// Reductions, softmax, normalisations and scans. A team of threads shares each row.
#pragma once

#include "Common.cuh"

namespace kix::ref::device {

template <typename Value>
DEVICE Value combine(Combine how, Value a, Value b) {
  if (how == Combine::Sum)
    return a + b;
  return how == Combine::Product ? a * b : how == Combine::Maximum ? maximum(a, b) : minimum(a, b);
}

template <typename Value>
DEVICE Value identityOf(Combine how) {
  if (how == Combine::Sum || how == Combine::Product)
    return how == Combine::Product;
  if constexpr (__is_same(Value, float))
    return how == Combine::Maximum ? -kInfinity : kInfinity;
  else
    return how == Combine::Maximum ? INT64_MIN : INT64_MAX;
}

// A summary stands for some of a row's elements. It is made by `none`, `of` and `merge`; `result`
// gives the row's one result and, if it has kMapsElements, `map` gives one for each element.

template <typename Number>
struct Total {
  using Value = Number;
  static constexpr bool kMapsElements = false;
  Value total;

  static DEVICE Total none(const RowArguments &row) { return {identityOf<Value>(row.combine)}; }
  static DEVICE Total of(const RowArguments &row, Value x, int64_t) {
    return {row.term == Term::Square ? x * x : row.term == Term::Magnitude && x < 0 ? -x : x};
  }
  DEVICE void merge(const RowArguments &row, Total other) {
    total = combine(row.combine, total, other.total);
  }
  DEVICE Value result(const RowArguments &row) const {
    if constexpr (__is_same(Value, float))
      return row.result == RowResult::ScaledRoot ? __builtin_sqrtf(total) : total * row.factor;
    else
      return total;
  }
};

template <typename Number>
struct Position {
  using Value = Number;
  static constexpr bool kMapsElements = false;
  Value value;
  int64_t index;

  static DEVICE Position none(const RowArguments &row) {
    return {identityOf<Value>(row.combine), INT64_MAX};
  }
  static DEVICE Position of(const RowArguments &, Value x, int64_t index) { return {x, index}; }
  DEVICE void merge(const RowArguments &row, Position other) {
    bool mine = value != value, theirs = other.value != other.value;
    bool tied = value == other.value || (mine && theirs);
    bool beaten =
        theirs || (row.combine == Combine::Maximum ? other.value > value : other.value < value);
    if (tied ? other.index < index : beaten)
      *this = other;
  }
  DEVICE int64_t result(const RowArguments &) const { return index; }
};

struct Moments {
  using Value = float;
  static constexpr bool kMapsElements = true;
  float count, mean, squares;

  static DEVICE Moments none(const RowArguments &) { return {}; }
  static DEVICE Moments of(const RowArguments &row, float x, int64_t) {
    return row.result == RowResult::NormalizeRms ? Moments{1, 0, x * x} : Moments{1, x, x - x};
  }
  DEVICE void merge(const RowArguments &, Moments other) {
    float share = __nv_fast_fdividef(other.count, maximum(count + other.count, 1.0F));
    float gap = other.mean - mean;
    squares += other.squares + gap * count * (gap * share);
    mean = count == 0 ? other.mean : mean + gap * share;
    count += other.count;
  }
  DEVICE float result(const RowArguments &row) const {
    float variance = squares * row.factor;
    return row.result == RowResult::ScaledRoot ? __builtin_sqrtf(variance) : variance;
  }
  DEVICE float map(const RowArguments &row, Pointers pointers, float x, uint64_t rowIndex,
                   uint64_t index) const {
    float y = (x - mean) * __nv_rsqrtf(squares * row.factor + row.eps);
    if (row.channelRun.extent != 1)
      divide(index, row.channelRun);
    int64_t channel = divide(rowIndex, row.groups) * row.groupChannels + index;
    if (pointers[2])
      y *= load<float>(pointers[2], row.weightType, channel);
    return pointers[3] ? y + load<float>(pointers[3], row.biasType, channel) : y;
  }
};

/// The sum of exponentials is `sum * exp(top)`.
struct Exponentials {
  using Value = float;
  static constexpr bool kMapsElements = true;
  float top, sum;

  static DEVICE Exponentials none(const RowArguments &) { return {-kInfinity, 0}; }
  static DEVICE Exponentials of(const RowArguments &, float x, int64_t) { return {x, 1}; }
  DEVICE void merge(const RowArguments &, Exponentials other) {
    float ratio = top == other.top ? 1 : __nv_expf(-__builtin_fabsf(top - other.top));
    sum = top > other.top ? sum + other.sum * ratio : sum * ratio + other.sum;
    top = maximum(top, other.top);
  }
  DEVICE float result(const RowArguments &) const { return top + __nv_logf(sum); }
  DEVICE float map(const RowArguments &row, Pointers, float x, uint64_t, uint64_t) const {
    if (row.result == RowResult::SoftmaxOrZero && top == -kInfinity)
      return 0;
    float total = sum + (top - top); // NaN if the row holds +inf.
    return row.result == RowResult::LogSoftmax ? x - top - __nv_logf(total)
                                               : __nv_expf(x - top) * (1 / total);
  }
};

template <typename Summary>
struct Rows {
  using Value = typename Summary::Value;
  static_assert(sizeof(Summary) <= kPartBytes);
  static constexpr int kLoads = 4;

  /// Calls `visit(value, index, offset)` for the elements `first`, `first + step` and so on.
  template <typename Visit>
  static DEVICE void forEach(const RowArguments &row, const char *input, int64_t base,
                             uint64_t first, uint64_t step, Visit visit) {
    for (; first < row.length; first += kLoads * step) {
      int64_t offsets[kLoads];
      Value values[kLoads];
#pragma unroll
      for (int i = 0; i < kLoads; ++i)
        offsets[i] =
            base + locate(row.along, first + (first + i * step < row.length ? i * step : 0)).of[0];
      withTypeOf<Value>(row.inputType, [&]<typename Element>(Element) {
#pragma unroll
        for (int i = 0; i < kLoads; ++i)
          values[i] = convert<Value>(reinterpret_cast<const Element *>(input)[offsets[i]]);
      });
#pragma unroll
      for (int i = 0; i < kLoads; ++i)
        if (first + i * step < row.length)
          visit(values[i], first + i * step, offsets[i]);
    }
  }

  /// Leaves each member with the whole team's summary. Members are `spacing` threads apart.
  static DEVICE void mergeTeam(const RowArguments &row, Summary &summary, int member, int spacing) {
    SHARED static Summary summaries[kThreads];
    int self = threadIndex();
    summaries[self] = summary;
    for (int half = 1 << row.teamShift >> 1; half > 0; half /= 2) {
      __syncthreads();
      if (member < half) {
        summary.merge(row, summaries[self + half * spacing]);
        summaries[self] = summary;
      }
    }
    __syncthreads();
    summary = summaries[self - member * spacing];
  }

  static DEVICE void run(const RowArguments &row, Pointers pointers) {
    int team = 1 << row.teamShift, teams = kThreads >> row.teamShift;
    int member = row.teamIsAdjacent ? threadIndex() & (team - 1) : threadIndex() / teams;
    int local = row.teamIsAdjacent ? threadIndex() >> row.teamShift : threadIndex() & (teams - 1);
    uint64_t index = blockIndex() * teams + local, part = __nvvm_read_ptx_sreg_ctaid_y();
    bool present = index < row.rows;
    Offsets<2> base = locate(row.across, index);
    Summary *parts = reinterpret_cast<Summary *>(pointers[2]) + index * row.parts;

    Summary summary = Summary::none(row);
    if (present && row.stage == Stage::MergeParts) {
#pragma nounroll
      for (int i = member; i < row.parts; i += team)
        summary.merge(row, parts[i]);
    } else if (present) {
      forEach(row, pointers[1], base.of[1], part * team + member, uint64_t(row.parts) * team,
              [&](Value x, uint64_t i, int64_t) { summary.merge(row, Summary::of(row, x, i)); });
    }
    if (team > 1)
      mergeTeam(row, summary, member, row.teamIsAdjacent ? 1 : teams);
    if (!present)
      return;

    if constexpr (Summary::kMapsElements) {
      if (row.result >= RowResult::Softmax)
        return forEach(
            row, pointers[1], base.of[1], member, team, [&](float x, uint64_t i, int64_t offset) {
              store(pointers[0], row.resultType, offset, summary.map(row, pointers, x, index, i));
            });
    }
    if (member == 0 && row.stage == Stage::WriteParts)
      parts[part] = summary;
    else if (member == 0)
      store(pointers[0], row.resultType, base.of[0], summary.result(row));
  }
};

KERNEL(rows_total, RowArguments, Rows<Total<float>>::run)
KERNEL(rows_total_integers, RowArguments, Rows<Total<int64_t>>::run)
KERNEL(rows_position, RowArguments, Rows<Position<float>>::run)
KERNEL(rows_position_integers, RowArguments, Rows<Position<int64_t>>::run)
KERNEL(rows_moments, RowArguments, Rows<Moments>::run)
KERNEL(rows_exponentials, RowArguments, Rows<Exponentials>::run)

template <typename Value>
DEVICE Value fromLane(Value value, int lane) {
  int words[sizeof(Value) / 4];
  __builtin_memcpy(words, &value, sizeof value);
#pragma unroll
  for (int &word : words)
    word = __nvvm_shfl_sync_idx_i32(~0U, word, lane, 31);
  __builtin_memcpy(&value, words, sizeof value);
  return value;
}

/// A warp takes each row whose elements are neighbours; a thread takes any other.
template <typename Value>
DEVICE void scan(const ScanArguments &scan, Pointers pointers) {
  constexpr int kLoads = 4;
  int team = scan.inner.extent == 1 ? 32 : 1, member = threadIndex() & (team - 1);
  uint64_t row = team == 1 ? globalIndex() : globalIndex() / 32;
  if (row >= scan.rows)
    return;
  int64_t base = divide(row, scan.inner);
  base += row * scan.length * scan.inner.extent;
  Value none = identityOf<Value>(scan.combine), carried = none;
  for (uint64_t first = 0; first < scan.length; first += kLoads * team) {
    Value values[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      uint64_t at = first + i * team + member;
      values[i] = at < scan.length
                      ? load<Value>(pointers[1], scan.inputType, base + at * scan.inner.extent)
                      : none;
    }
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      Value value = values[i];
      for (int reach = 1; reach < team; reach *= 2) {
        Value earlier = fromLane(value, (member - reach) & 31);
        value = member >= reach ? combine(scan.combine, earlier, value) : value;
      }
      value = combine(scan.combine, carried, value);
      carried = team == 1 ? value : fromLane(value, 31);
      if (uint64_t at = first + i * team + member; at < scan.length)
        store(pointers[0], scan.resultType, base + at * scan.inner.extent, value);
    }
  }
}

KERNEL(scan_floats, ScanArguments, scan<float>)
KERNEL(scan_integers, ScanArguments, scan<int64_t>)

} // namespace kix::ref::device
