// A compiler and a device whose times and faults a test dictates.
#pragma once

#include "kix/Tune/Tuner.h"

namespace kix::tune {

/// x[batch, rows, depth] times w[depth, columns], as two regions "a" and "b" with the knobs `tile`
/// and `stages`. A ring holds at most 512 of tile times stages. The graph has the choice `fuse`.
class FakeCompiler : public Compiler {
public:
  std::string build() override { return buildName; }
  std::string ptxasVersion() override { return ptxas; }
  Axes axes() override { return defaults; }
  Graph graph(const Axes &overrides) override;
  std::map<std::string, AxisUse> axisUses() override { return uses; }
  Schedule complete(const CompileOptions &options, const Schedule &partial) override;
  SearchSpace searchSpace(const CompileOptions &options, const Schedule &partial) override;
  Compiled compile(const CompileOptions &options, const Schedule &schedule,
                   const std::optional<std::string> &region, double seconds) override;

  std::string buildName = "sha256:" + std::string(64, '1');
  std::string ptxas = "release 13.0";
  std::string name = "fake";
  Axes defaults{{"batch", 2}, {"rows", 8}, {"depth", 8}, {"columns", 8}};
  std::map<std::string, AxisUse> uses{{"depth", {true}}};
  DType dtype = DType::F32;
  /// A graph choice that exists at every size but the default one.
  std::string choiceAtOtherSizes;
  /// Whether a batch norm takes statistics over the batch alone.
  bool normalizes = false;
  bool recurrent = false;
  /// Of a tensor that no axis changes.
  int64_t fixedElements = 0;
  bool twinRegions = false;
  bool ignoresStages = false;
  /// Regions with a larger tile spill.
  int largestTile = 1024;
  /// From this many rows on, the program has a `mul.f32`.
  int64_t rowsThatMultiply = INT64_MAX;
  /// Each may throw.
  std::function<void(const CompileOptions &)> onComplete;
  std::function<void(const Schedule &, double seconds)> onCompile;

  std::mutex mutex;
  std::vector<Schedule> compiled;
};

/// What the runners of one test have in common.
struct FakeWorld {
  /// Region "a" is best at tile 128 with 4 stages, and "b" at tile 32 with 3.
  static double estimate(const std::string &region, const Knobs &knobs);

  std::function<double(const std::string &, const Knobs &)> measurement = estimate;
  /// What becomes of a program with this region when it is checked, and when a GPU times it.
  std::function<TrialStatus(const std::string &, const Knobs &)> onCheck, onMeasure;
  std::function<void(const CheckRequest &, TrialResult &)> editCheck;
  /// The made-up time, which each check moves on until its limit.
  std::atomic<double> now = 0;
  double checkSeconds = 0;
  std::string gpuName = "Fake H100";

  std::mutex mutex;
  std::vector<CheckRequest> checks;
  std::vector<TimeRequest> measurements;
  std::set<std::string> gpusUsed;

  Devices devices(int simulators, int gpus = 0);
};

} // namespace kix::tune
