#include "Fakes.h"

namespace kix::tune {
namespace {

constexpr const char *kPtx = R"(.version 8.7
.target sm_90a
.address_size 64
.visible .entry k() {
  .reg .f32 %f;
  .reg .b32 %r;
  add.f32 %f, %f, %f;
  add.s32 %r, %r, 1;
  ret;
}
)";

class FakeRunner : public Runner {
public:
  FakeRunner(FakeWorld &world, DeviceFacts facts) : world(world), own(std::move(facts)) {}

  const DeviceFacts &facts() const override { return own; }

  TrialResult check(const CheckRequest &request, double seconds) override {
    std::lock_guard lock(world.mutex);
    world.now += std::min(seconds + 1e-9, world.checkSeconds);
    if (seconds < world.checkSeconds)
      return {TrialStatus::Timeout, "it was still running"};
    world.checks.push_back(request);
    TrialResult result = outcome(request.program, world.onCheck);
    result.check = {{"summary", "as dictated"}, {"share_of_limit", 0.1}, {"kernelbench", "passed"}};
    result.executedForms = {"add.f32", "ret"};
    if (world.editCheck)
      world.editCheck(request, result);
    return result;
  }

  TimeResults time(const TimeRequest &request, double) override {
    TimeResults results;
    for (const Program &program : request.programs)
      results.programs.push_back(timeOne(program));
    if (request.baselines)
      results.baselines["eager"] = {.status = TrialStatus::Passed,
                                    .timing = Timing{.microseconds = {990, 1000, 1010}}};
    if (!own.simulated) {
      // Long enough for another GPU to take the next trial.
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
      std::lock_guard lock(world.mutex);
      world.measurements.push_back(request);
      world.gpusUsed.insert(own.device);
    }
    return results;
  }

private:
  static TrialResult outcome(const Program &program, const decltype(FakeWorld::onCheck) &rule) {
    for (const auto &[region, knobs] : scheduleFromJson(program.notes, "").regions)
      if (TrialStatus status = rule ? rule(region, knobs) : TrialStatus::Passed;
          status != TrialStatus::Passed)
        return {status, "planted in " + region};
    return {TrialStatus::Passed};
  }

  TrialResult timeOne(const Program &program) const {
    TrialResult result = outcome(program, own.simulated ? nullptr : world.onMeasure);
    if (!result.passed())
      return result;
    Schedule schedule = scheduleFromJson(program.notes, "");
    Timing timing{.estimated = own.simulated};
    double total = schedule.graph["fuse"] == true ? 0 : 50;
    for (const auto &[region, knobs] : schedule.regions) {
      double time = (own.simulated ? FakeWorld::estimate : world.measurement)(region, knobs);
      timing.launchMicroseconds.push_back(time);
      total += time;
    }
    timing.microseconds =
        own.simulated ? std::vector{total} : std::vector{total - 1, total, total + 1};
    result.timing = timing;
    return result;
  }

  FakeWorld &world;
  DeviceFacts own;
};

} // namespace

Graph FakeCompiler::graph(const Axes &overrides) {
  Axes axes = overrides;
  axes.insert(defaults.begin(), defaults.end());
  Graph graph{name, axes};
  graph.tensors = {{dtype, {axes["batch"], axes["rows"], axes["depth"]}},
                   {dtype, {axes["depth"], axes["columns"]}},
                   {dtype, {axes["batch"], axes["rows"], axes["columns"]}}};
  graph.ports = {{"input_1", Role::Input, 0}, {"w", Role::Parameter, 1}, {"out", Role::Output, 2}};
  graph.ops = {{"matmul", {0, 1}, {2}}};
  if (fixedElements > 0)
    graph.tensors.push_back({dtype, {fixedElements}});
  else if (normalizes) {
    graph.tensors.push_back({dtype, {axes["batch"], axes["columns"]}});
    graph.ops.push_back({"batch_norm", {3}, {3}, {{"training", true}}});
  }
  if (recurrent)
    graph.ops.push_back({.kind = "rnn", .setup = true});
  return graph;
}

Schedule FakeCompiler::complete(const CompileOptions &options, const Schedule &partial) {
  if (onComplete)
    onComplete(options);
  Schedule schedule = partial;
  if (!choiceAtOtherSizes.empty() && graph(options.axes).axes != defaults)
    schedule.graph.emplace(choiceAtOtherSizes, false);
  schedule.graph.emplace("fuse", false);
  for (const char *key : {"a", "b"}) {
    Knobs &knobs = schedule.regions[key];
    int tile = knobs.emplace("tile", 64).first->second;
    int stages = knobs.emplace("stages", 2).first->second;
    if (tile * stages > 512)
      throw IllegalSchedule("the ring does not fit");
  }
  return schedule;
}

SearchSpace FakeCompiler::searchSpace(const CompileOptions &options, const Schedule &) {
  std::vector<Knob> knobs{{"tile", {16, 32, 64, 128, 256}}, {"stages", {1, 2, 3, 4, 5}}};
  Graph problem = graph(options.axes);
  std::string shape = concat(Json(problem.axes).dump(), nameOf(dtype));
  return {
      {{"fuse", {false, true}}},
      {{"a", "fake", knobs, "a" + shape}, {"b", "fake", knobs, (twinRegions ? "a" : "b") + shape}}};
}

Compiled FakeCompiler::compile(const CompileOptions &options, const Schedule &partial,
                               const std::optional<std::string> &region, double seconds) {
  Compiled result{{.ptx = kPtx}, complete(options, partial)};
  if (std::string &ptx = result.program.ptx; graph(options.axes).axes["rows"] >= rowsThatMultiply)
    ptx.insert(ptx.find("ret;"), "mul.f32 %f, %f, %f;\n");
  Schedule part = result.schedule;
  std::erase_if(part.regions, [&](const auto &entry) { return region && entry.first != *region; });
  {
    std::lock_guard lock(mutex);
    compiled.push_back(part);
  }
  if (onCompile)
    onCompile(part, seconds);
  result.program.notes = toJson(part);
  if (ignoresStages)
    for (Json &knobs : result.program.notes["regions"])
      knobs["stages"] = 2;
  for (const auto &[key, knobs] : part.regions) {
    result.program.launches.push_back(
        {.kernel = "k", .localBytes = knobs.at("tile") > largestTile ? 8 : 0});
    result.launchRegions.push_back(key);
  }
  return result;
}

double FakeWorld::estimate(const std::string &region, const Knobs &knobs) {
  bool first = region == "a";
  return (first ? 300 : 100) *
         (1 + 0.2 * std::abs(std::log2(knobs.at("tile").get<double>() / (first ? 128 : 32))) +
          0.05 * std::abs(knobs.at("stages").get<int>() - (first ? 4 : 3)));
}

Devices FakeWorld::devices(int simulators, int gpus) {
  Devices devices;
  for (int i = 0; i < simulators; ++i)
    devices.simulators.push_back(
        std::make_unique<FakeRunner>(*this, DeviceFacts{"sim", true, "h100-sxm", "h100-sxm", 132}));
  for (int i = 0; i < gpus; ++i)
    devices.gpus.push_back(std::make_unique<FakeRunner>(
        *this, DeviceFacts{concat("cuda:", i), false, gpuName, "h100-sxm", 132, 1 << 30, 700,
                           "580.65", "13.0", "9.19.0", "13.1.0"}));
  return devices;
}

} // namespace kix::tune
