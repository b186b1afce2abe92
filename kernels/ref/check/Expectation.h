// What one run must give, and how far a result is from it.
#pragma once

#include "kix/Ref/Check.h"

namespace kix::ref {

struct Distance {
  double errorSquares = 0;
  double truthSquares = 0;
  double worst = 0; ///< In KernelBench tolerances.
  double worstAbsolute = 0;
  int64_t worstIndex = 0;
  /// Unequal integers, or a NaN or an infinity on one side only. The errors leave these out.
  int64_t mismatches = 0;
  int64_t firstMismatch = 0;

  /// 0 where the truth is zero everywhere.
  double relativeL2() const;
  /// Makes this the distance of both sets of elements together.
  void add(const Distance &other);
};

/// One output or updated state.
struct Expected {
  /// Floats narrower than F64 are kept as F32, which is 300 times finer than the tightest limit.
  HostTensor truth;
  HostTensor policy;
  /// Empty, or for each element whether a non-finite value reaches it through a contraction. Such
  /// an element may be any non-finite value.
  std::vector<bool> mayBeNonFinite;
  Distance policyDistance;
  std::string weakness;

  Distance distanceOf(const HostTensor &result) const;
  /// The worst error against `policy`, in tolerances; infinite where `torch.allclose` meets NaN.
  double kernelBenchErrorOf(const HostTensor &result) const;
};

struct Expectation {
  HostTensors inputs;
  std::map<std::string, Expected> results;

  int64_t bytes() const;
};

/// Runs the reference in float64 and in the policy's arithmetic.
Expectation expect(const Graph &graph, HostTensors inputs, Precision precision);

} // namespace kix::ref
