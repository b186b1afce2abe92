#include "Expectation.h"

#include "kernels/ref/reference/Evaluate.h"
#include "kernels/ref/reference/Parallel.h"

namespace kix::ref {
namespace {

constexpr int64_t kChunk = 1 << 14;
/// Past this relative error of the policy's own, twice as much says little.
constexpr double kWeakRelativeL2 = 1e-2;

double tolerance(double expected) { return 1e-4 + 1e-4 * std::fabs(expected); }

int64_t chunksOf(const HostTensor &tensor) { return (tensor.elements() + kChunk - 1) / kChunk; }

using Values = std::span<double>;

/// Calls `visit(chunk, a's values, b's values)` for each chunk, on all cores.
void forEachChunk(const HostTensor &a, const HostTensor &b,
                  const std::function<void(int64_t, Values, Values)> &visit) {
  int64_t elements = a.elements();
  parallelFor(chunksOf(a), 4 * kChunk, [&](int64_t begin, int64_t end) {
    std::vector<double> left, right;
    for (int64_t chunk = begin; chunk < end; ++chunk) {
      left.resize(std::min(kChunk, elements - chunk * kChunk));
      right.resize(left.size());
      a.load(chunk * kChunk, left);
      b.load(chunk * kChunk, right);
      visit(chunk, left, right);
    }
  });
}

/// The truth in the form that Expected keeps. What `dtype` cannot hold becomes infinite.
HostTensor narrowed(HostTensor truth, DType dtype) {
  if (!isFloat(dtype) || dtype == DType::F64)
    return truth;
  HostTensor narrow = HostTensor::zeros(DType::F32, truth.shape);
  forEachChunk(truth, narrow, [&](int64_t chunk, Values values, Values) {
    for (double &value : values)
      if (std::fabs(value) > 65504 && std::isinf(roundTo(dtype, value)))
        value *= INFINITY;
    narrow.store(chunk * kChunk, values);
  });
  return narrow;
}

/// Marks the elements that `poisoned` shows to be reached by a non-finite operand. Those that are
/// finite once zero terms are skipped may also take that value.
void allowNonFinite(Expected &expected, const HostTensor &poisoned, const HostTensor &skipping) {
  expected.mayBeNonFinite.resize(poisoned.elements());
  for (int64_t i = 0; i < std::ssize(expected.mayBeNonFinite); ++i) {
    if (!std::isnan(poisoned.at(i)))
      continue;
    double withoutZeros = skipping.at(i);
    double truth = expected.truth.at(i);
    expected.mayBeNonFinite[i] = true;
    if (!std::isfinite(truth) && std::isfinite(withoutZeros))
      expected.truth.store(i, {&withoutZeros, 1});
  }
}

/// The policy's result, with the value that skipping zero terms gives wherever it is not finite.
HostTensor finiteWherePossible(HostTensor policy, const HostTensor &skipping) {
  for (int64_t i = 0; i < policy.elements(); ++i)
    if (double value = skipping.at(i); !std::isfinite(policy.at(i)) && std::isfinite(value))
      policy.store(i, {&value, 1});
  return policy;
}

std::string weaknessOf(const Expected &expected) {
  const HostTensor &truth = expected.truth;
  int64_t elements = truth.elements();
  std::optional<double> first;
  bool varies = false;
  for (int64_t i = 0; i < elements && !varies; ++i) {
    double value = truth.at(i);
    if (std::isfinite(value) && !first)
      first = value;
    varies = std::isfinite(value) && value != *first;
  }
  if (elements > 0 && !first)
    return "the truth is nowhere finite";
  if (!varies && first == 0.0)
    return "the truth is zero";
  if (!varies && elements > 1)
    return "the truth is constant";
  if (expected.policyDistance.relativeL2() > kWeakRelativeL2)
    return concat("the policy's own relative error is ", expected.policyDistance.relativeL2());
  return "";
}

} // namespace

double Distance::relativeL2() const {
  return truthSquares > 0 ? std::sqrt(errorSquares / truthSquares) : 0;
}

void Distance::add(const Distance &other) {
  errorSquares += other.errorSquares;
  truthSquares += other.truthSquares;
  worstAbsolute = std::max(worstAbsolute, other.worstAbsolute);
  if (other.worst > worst) {
    worst = other.worst;
    worstIndex = other.worstIndex;
  }
  if (mismatches == 0)
    firstMismatch = other.firstMismatch;
  mismatches += other.mismatches;
}

Distance Expected::distanceOf(const HostTensor &result) const {
  std::vector<Distance> parts(chunksOf(truth));
  bool exact = !isFloat(truth.dtype);
  forEachChunk(truth, result, [&](int64_t chunk, Values wanted, Values got) {
    Distance part;
    for (size_t i = 0; i < wanted.size(); ++i) {
      int64_t index = chunk * kChunk + static_cast<int64_t>(i);
      if (exact || !std::isfinite(wanted[i]) || !std::isfinite(got[i])) {
        bool same = wanted[i] == got[i] || (std::isnan(wanted[i]) && std::isnan(got[i]));
        bool excused = !std::isfinite(got[i]) && !mayBeNonFinite.empty() && mayBeNonFinite[index];
        if (!same && !excused && part.mismatches++ == 0)
          part.firstMismatch = index;
        continue;
      }
      double error = std::fabs(got[i] - wanted[i]);
      part.errorSquares += error * error;
      part.truthSquares += wanted[i] * wanted[i];
      part.worstAbsolute = std::max(part.worstAbsolute, error);
      if (error > part.worst * tolerance(wanted[i])) {
        part.worst = error / tolerance(wanted[i]);
        part.worstIndex = index;
      }
    }
    parts[chunk] = part;
  });

  Distance whole;
  for (const Distance &part : parts)
    whole.add(part);
  return whole;
}

double Expected::kernelBenchErrorOf(const HostTensor &result) const {
  std::vector<double> worst(chunksOf(policy) + 1);
  forEachChunk(policy, result, [&](int64_t chunk, Values eager, Values got) {
    double largest = 0;
    for (size_t i = 0; i < eager.size(); ++i) {
      // KernelBench passes the new result as allclose's second argument, which scales the bound.
      double error = eager[i] == got[i] ? 0 : std::fabs(eager[i] - got[i]) / tolerance(got[i]);
      largest = std::isnan(error) ? INFINITY : std::max(largest, error);
    }
    worst[chunk] = largest;
  });
  return std::ranges::max(worst);
}

int64_t Expectation::bytes() const {
  size_t total = 0;
  for (const auto &[name, input] : inputs)
    total += input.bytes.size();
  for (const auto &[name, expected] : results)
    total += expected.truth.bytes.size() + expected.policy.bytes.size();
  return static_cast<int64_t>(total);
}

Expectation expect(const Graph &graph, HostTensors inputs, Precision precision) {
  Expectation expectation{std::move(inputs), {}};
  auto run = [&](const Semantics &semantics) {
    return evaluate(graph, expectation.inputs, semantics, {});
  };
  for (auto &[name, policy] : run({.policy = precision}))
    expectation.results[name].policy = std::move(policy);
  std::atomic<bool> metNonFinite = false;
  for (auto &[name, truth] : run({.metNonFinite = &metNonFinite})) {
    Expected &expected = expectation.results[name];
    expected.truth = narrowed(std::move(truth), expected.policy.dtype);
  }
  HostTensors policySkipping;
  if (metNonFinite) {
    policySkipping = run({.policy = precision, .nonFinite = NonFinite::ZeroCancels});
    HostTensors poisoned = run({.nonFinite = NonFinite::BecomesNan});
    HostTensors skipping = run({.nonFinite = NonFinite::ZeroCancels});
    for (auto &[name, expected] : expectation.results)
      allowNonFinite(expected, poisoned.at(name), skipping.at(name));
  }
  for (auto &[name, expected] : expectation.results) {
    expected.policyDistance =
        metNonFinite
            ? expected.distanceOf(finiteWherePossible(expected.policy, policySkipping.at(name)))
            : expected.distanceOf(expected.policy);
    expected.weakness = weaknessOf(expected);
  }
  return expectation;
}

} // namespace kix::ref
