// A cuBLAS and a cuDNN for tests, on the stand-in driver. They refuse descriptors that disagree,
// memory that is too small and work on a stream that was never set, and compute from the
// descriptors alone with plain loops. Where TF32 is allowed they use it.
#pragma once

#include "kix/Ref/HostTensor.h"
#include "test/support/StandInDriver/StandInDriver.h"

#include <cstdio>

/// Returns `kRefused`, which each library defines, unless the condition holds.
#define REQUIRE(...)                                                                               \
  do {                                                                                             \
    if (!(__VA_ARGS__)) {                                                                          \
      std::fprintf(stderr, "stand-in %s needs %s\n", __func__, #__VA_ARGS__);                      \
      return kRefused;                                                                             \
    }                                                                                              \
  } while (false)

namespace kix::test {

using ref::Shape;

/// Elements in device memory.
struct Elements {
  const void *data = nullptr;
  DType type = DType::F32;

  bool hold(int64_t count) const { return data && kixStandInHolds(data, count * byteSize(type)); }
  Elements from(int64_t index) const { return {address(index), type}; }

  double operator[](int64_t index) const {
    if (type == DType::F32)
      return static_cast<const float *>(data)[index];
    return ref::HostTensor{type, {}, std::string(address(index), byteSize(type))}.at(0);
  }
  void set(int64_t index, double value) const {
    ref::HostTensor::of(type, {}, {&value, 1}).bytes.copy(address(index), byteSize(type));
  }

private:
  char *address(int64_t index) const {
    return const_cast<char *>(static_cast<const char *>(data)) + index * byteSize(type);
  }
};

/// Rounds to TF32 if asked to.
inline double asOperand(double value, bool tf32) {
  if (!tf32 || !std::isfinite(value))
    return value;
  int exponent = 0;
  double fraction = std::frexp(value, &exponent);
  return std::ldexp(std::round(fraction * 2048), exponent - 11);
}

/// Runs `work` in its turn. It also overwrites the workspace, as the real libraries may.
inline bool enqueue(CUstream stream, void *workspace, size_t bytes, std::function<void()> work) {
  constexpr double kMicroseconds = 10;
  if (!stream || (bytes > 0 && !kixStandInHolds(workspace, bytes)))
    return false;
  if (const char *dry = std::getenv("KIX_STAND_IN_DRY"); dry && *dry == '1')
    work = [] {};
  return kixStandInEnqueue(stream, kMicroseconds, [=, work = std::move(work)] {
           std::fill_n(static_cast<char *>(workspace), bytes, '\xFF');
           work();
         }) == CUDA_SUCCESS;
}

} // namespace kix::test
