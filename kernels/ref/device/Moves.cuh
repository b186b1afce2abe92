// Kernels that make elements or move them without arithmetic, with a thread for each output.
#pragma once

#include "../reference/SplitMix.h"
#include "Common.cuh"

namespace kix::ref::device {

/// Gives this thread's output the input's element at `offset` if `copies`, else `bits`.
DEVICE void move(Pointers pointers, int bytes, bool copies, int64_t offset, uint64_t bits = 0) {
  auto as = [&]<typename Bits>(Bits fallback) {
    reinterpret_cast<Bits *>(pointers[0])[globalIndex()] =
        copies ? reinterpret_cast<const Bits *>(pointers[1])[offset] : fallback;
  };
  if (bytes == 4)
    as(uint32_t(bits));
  else if (bytes == 2)
    as(uint16_t(bits));
  else if (bytes == 1)
    as(uint8_t(bits));
  else
    as(bits);
}

DEVICE void pad(const PadArguments &pad, Pointers pointers) {
  uint64_t index = globalIndex();
  if (index >= pad.count)
    return;
  int64_t offset = 0;
  bool inside = true;
#pragma unroll
  for (int d = 0; d < pad.space.kMostDimensions; ++d) {
    if (d == pad.space.rank)
      break;
    int64_t position = divide(index, pad.space.extents[d]) - pad.before[d];
    int64_t extent = pad.inputExtents[d];
    if (position < 0 || position >= extent) {
      inside = false;
      if (pad.mode == PadMode::Reflect)
        position = position < 0 ? -position : 2 * extent - 2 - position;
      else if (pad.mode == PadMode::Circular)
        position += position < 0 ? extent : -extent;
      else
        position = position < 0 ? 0 : extent - 1;
    }
    offset += position * pad.space.strides[0][d];
  }
  move(pointers, pad.elementBytes, inside || pad.mode != PadMode::Constant, offset, pad.valueBits);
}

DEVICE void gather(const GatherArguments &gather, Pointers pointers) {
  if (globalIndex() >= gather.count)
    return;
  Offsets<2> at = locate(gather.space, globalIndex());
  int64_t position = load<int64_t>(pointers[2], gather.indexType, at.of[1]);
  position += position < 0 ? gather.extent : 0;
  position = minimum(maximum<int64_t>(position, 0), gather.extent - 1);
  move(pointers, gather.elementBytes, true, at.of[0] + position * gather.stride);
}

DEVICE void triangle(const TriangleArguments &triangle, Pointers pointers) {
  uint64_t index = globalIndex();
  if (index >= triangle.count)
    return;
  int64_t column = divide(index, triangle.columns);
  int64_t diagonal = column - divide(index, triangle.rows);
  move(pointers, triangle.elementBytes, diagonal >= triangle.lowest && diagonal <= triangle.highest,
       globalIndex());
}

DEVICE void iota(const SequenceArguments &sequence, Pointers pointers) {
  if (globalIndex() >= sequence.count)
    return;
  double value = sequence.start + double(globalIndex()) * sequence.step;
  if (sequence.type <= Type::BF16)
    store(pointers[0], sequence.type, globalIndex(), float(value));
  else
    store(pointers[0], sequence.type, globalIndex(), int64_t(value));
}

DEVICE void random(const SequenceArguments &sequence, Pointers pointers) {
  if (globalIndex() >= sequence.count)
    return;
  uint64_t key = splitMix(splitMix(*reinterpret_cast<uint64_t *>(pointers[1])) + sequence.stream);
  uint64_t bits = splitMix(key + (globalIndex() + 1) * kSplitMixStep);
  float u = float(int(bits >> 40)) * 0x1p-24F, v = float(int(bits & 0xFFFFFF)) * 0x1p-24F;
  reinterpret_cast<float *>(pointers[0])[globalIndex()] =
      sequence.normal ? __builtin_sqrtf(-2 * __nv_logf(1 - u)) * __nv_cospif(2 * v) : u;
}

KERNEL(move_pad, PadArguments, pad)
KERNEL(move_gather, GatherArguments, gather)
KERNEL(move_triangle, TriangleArguments, triangle)
KERNEL(make_iota, SequenceArguments, iota)
KERNEL(make_random, SequenceArguments, random)

} // namespace kix::ref::device
