#pragma once

#include <cstdint>

namespace kix::ref {

/// The n-th value of SplitMix64 is `splitMix(key + n * kSplitMixStep)`.
constexpr uint64_t kSplitMixStep = 0x9E3779B97F4A7C15;

constexpr uint64_t splitMix(uint64_t z) {
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
  return z ^ (z >> 31);
}

} // namespace kix::ref
