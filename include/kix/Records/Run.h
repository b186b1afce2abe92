#pragma once

#include "kix/Records/Manifest.h"

#include <optional>
#include <vector>

namespace kix::records {

/// The timer of a protocol whose times come from the timing model.
inline constexpr const char *kEstimateTimer = "kix_timing_model";

struct Interval {
  int64_t low = 0;
  int64_t high = 0;
};

/// Times in nanoseconds.
struct Statistics {
  int64_t count = 0;
  double mean = 0;
  double deviation = 0;
  double minimum = 0;
  double maximum = 0;

  static Statistics of(const std::vector<double> &samples);
  /// The mean's 95% interval, which starts no lower than the minimum.
  Interval interval() const;
  /// Sets `timing` and `measurements` in a run's spec.
  void writeTo(Json &spec) const;
};

/// A BenchmarkRun with the manifests that it refers to.
struct Run {
  Manifest run;
  Manifest protocol;
  Manifest environment;
  /// A run page comes without these.
  std::optional<Manifest> operation;
  std::optional<Manifest> workload;
  std::optional<Manifest> implementation;
  /// What kix knows of its own runs beyond the schema; see docs/records.md.
  Json details = Json::object();
  /// The two parts of the comparison key that the workload supplies. Empty while unknown.
  std::string operationDigest;
  std::string correctnessDigest;

  /// Reads a run file. Throws InputError if a manifest is not the one that another refers to, or
  /// if a digest under `expected` is not reproduced.
  static Run fromJson(const Json &document, const std::string &origin);
  Json toJson() const;
  void setWorkload(const Manifest &manifest);

  const std::string &digest() const { return run.digest(); }
  std::string workloadDigest() const { return run.spec().at("workloadDigest"); }
  std::string status() const { return run.spec().at("status"); }
  std::string observedAt() const { return run.spec().at("observedAt"); }
  bool estimated() const;
  /// Taken over from another benchmark, whose own order it keeps.
  bool sourceNative() const { return run.spec().contains("sourceNative"); }
  /// Has its source and its raw samples or logs.
  bool reproducible() const;

  /// The primary statistic.
  std::optional<int64_t> latencyNs() const;
  std::optional<Interval> interval() const;
  std::optional<double> deviationNs() const;

  /// What ran, and on which problem, for people.
  std::string label() const;
  std::string problem() const;
  /// "estimated", "published" or "measured".
  std::string basis() const;

  /// KernelIndex's key where `hasWorkload`; else a stand-in that groups the same runs.
  std::string comparisonKey() const;
  bool hasWorkload() const { return !operationDigest.empty(); }
};

} // namespace kix::records
