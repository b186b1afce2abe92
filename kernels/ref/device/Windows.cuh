// Pooling, depthwise convolution and interpolation, with a thread for each output.
#pragma once

#include "Common.cuh"

namespace kix::ref::device {

/// The taps [begin, end) of a window whose tap 0 is at `origin` lie inside the input.
struct Taps {
  int origin, begin, end;
  int counted; ///< Its factor of an average's divisor.
};

DEVICE Taps tapsAt(const WindowArguments &window, const WindowDimension &along, int position) {
  if (window.adaptive) {
    uint64_t first = uint64_t(position) * along.input;
    uint64_t end = first + along.input + along.output.extent - 1;
    divide(first, along.output);
    divide(end, along.output);
    return {int(first), 0, int(end - first), int(end - first)};
  }
  int origin = position * along.stride - along.padding;
  int begin = maximum(-origin, 0), end = along.input - origin;
  if (along.dilation != 1) {
    begin = (begin + along.dilation - 1) / along.dilation;
    end = (end + along.dilation - 1) / along.dilation;
  }
  int padded = minimum(along.window, end + along.padding);
  end = minimum(along.window, end);
  return {origin, begin, end, window.countsPadding ? padded : end - begin};
}

DEVICE void slideWindow(const WindowArguments &window, Pointers pointers) {
  uint64_t plane = globalIndex();
  if (plane >= window.count)
    return;
  const WindowDimension &depth = window.dimensions[0], &height = window.dimensions[1],
                        &width = window.dimensions[2];
  Taps x = tapsAt(window, width, divide(plane, width.output));
  Taps y = tapsAt(window, height, divide(plane, height.output));
  Taps z = tapsAt(window, depth, depth.output.extent == 1 ? 0 : divide(plane, depth.output));
  int64_t channel = 0;
  if (window.kind == WindowKind::Depthwise) {
    uint64_t sample = plane;
    channel = divide(sample, window.channels);
    divide(plane, window.multiplier);
  }
  withFloat(window.type, [&]<typename Element>(Element) {
    const auto *input = reinterpret_cast<const Element *>(pointers[1]);
    const auto *weight = reinterpret_cast<const Element *>(pointers[2]);
    float result = window.kind == WindowKind::Maximum ? -kInfinity : 0;
    for (int i = z.begin; i < z.end; ++i) {
      for (int j = y.begin; j < y.end; ++j) {
        int64_t slab = plane * depth.input + z.origin + i * depth.dilation;
        int64_t row =
            (slab * height.input + y.origin + j * height.dilation) * width.input + x.origin;
        int64_t taps = ((channel * depth.window + i) * height.window + j) * width.window;
#pragma unroll 2
        for (int k = x.begin; k < x.end; ++k) {
          float value = input[row + k * width.dilation];
          if (window.kind == WindowKind::Depthwise)
            result = __builtin_fmaf(value, weight[taps + k], result);
          else
            result = window.kind == WindowKind::Maximum ? maximum(result, value) : result + value;
        }
      }
    }
    if (window.kind == WindowKind::Average)
      result /= window.divisor ? window.divisor : float(z.counted) * y.counted * x.counted;
    if (pointers[3])
      result += float(reinterpret_cast<const Element *>(pointers[3])[channel]);
    reinterpret_cast<Element *>(pointers[0])[globalIndex()] = Element(result);
  });
}

DEVICE void interpolate(const WindowArguments &window, Pointers pointers) {
  uint64_t plane = globalIndex();
  if (plane >= window.count)
    return;
  int64_t offset = 0, stride = 1, steps[3];
  float weights[3];
#pragma unroll
  for (int d = 2; d >= 0; --d) {
    const WindowDimension &along = window.dimensions[d];
    float position = (float(int(divide(plane, along.output))) + window.centre) * along.ratio;
    if (window.linear)
      position = maximum(position - window.centre, 0.0F);
    int low = minimum(int(position), along.input - 1);
    offset += low * stride;
    steps[d] = window.linear && low + 1 < along.input ? stride : 0;
    weights[d] = minimum(position - low, 1.0F);
    stride *= along.input;
  }
  auto blend = [&](int d, int64_t at, auto read) {
    return steps[d] ? (1 - weights[d]) * read(at) + weights[d] * read(at + steps[d]) : read(at);
  };
  withFloat(window.type, [&]<typename Element>(Element) {
    const Element *input = reinterpret_cast<const Element *>(pointers[1]) + plane * stride;
    auto element = [&](int64_t at) { return float(input[at]); };
    auto row = [&](int64_t at) { return blend(2, at, element); };
    auto slab = [&](int64_t at) { return blend(1, at, row); };
    reinterpret_cast<Element *>(pointers[0])[globalIndex()] = Element(blend(0, offset, slab));
  });
}

KERNEL(window_slide, WindowArguments, slideWindow)
KERNEL(window_interpolate, WindowArguments, interpolate)

} // namespace kix::ref::device
