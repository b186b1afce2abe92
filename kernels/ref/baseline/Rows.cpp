// Reductions, scans, softmax, and the normalisations that eager runs without cuDNN.
#include "Ops.h"

namespace kix::ref {
namespace {

using device::Combine;
using device::Divisor;
using device::kThreads;
using device::RowArguments;
using device::RowResult;
using device::Term;

/// About what an H100 holds at once.
constexpr int64_t kResidentThreads = 132 * 1024;
/// A thread with fewer elements spends its time merging.
constexpr int64_t kElementsPerThread = 16;

int chooseTeam(int64_t rows, int64_t length, bool adjacent) {
  constexpr int kSector = 8, kWarp = 32;
  int team = 1;
  for (; team < kThreads && team < length; team *= 2) {
    bool busy = 2 * team * kElementsPerThread <= length;
    int teams = kThreads / team;
    bool grows =
        adjacent ? busy || team < kSector
                 : busy && (teams >= 2 * rows || (teams > kWarp && rows * team < kResidentThreads));
    if (!grows)
      break;
  }
  return team;
}

struct RowLaunch {
  std::string kernel;
  RowArguments arguments{.factor = 1};
  View weight, bias;

  /// `result` has the input's rank. Unless it has an element for each of the input's, its extents
  /// on `axes` are 1.
  void add(Planner &planner, const View &result, const View &input, const Shape &axes) {
    if (result.elements() == 0)
      return;
    Shape order = axesLast(input.rank(), axes), kept(order.begin(), order.end() - std::ssize(axes));
    Dimensions across = Dimensions{input.shape, {result.strides, input.strides}}.picked(kept);
    Dimensions along = Dimensions{input.shape, {input.strides}}.picked(axes);
    across = across.sortedBy(1).merged();
    along = (kernel.starts_with("rows_position") ? along : along.sortedBy(0)).merged();
    if (std::ssize(along.extents) > arguments.along.kMostDimensions && input.elements() > 0) {
      Shape last(axes.size());
      std::iota(last.begin(), last.end(), kept.size());
      return add(planner, result.permuted(order), dense(planner, input.permuted(order)), last);
    }
    int64_t rows = elementsOf(across.extents), length = elementsOf(along.extents);
    across.describe(arguments.across);
    if (length > 0)
      along.describe(arguments.along);
    bool adjacent =
        rows == 1 || std::abs(along.strides[0].back()) <= std::abs(across.strides[1].back());
    int team = chooseTeam(rows, length, adjacent);
    arguments.rows = rows;
    arguments.length = length;
    arguments.resultType = deviceType(result.dtype);
    arguments.inputType = deviceType(input.dtype);
    arguments.weightType = deviceType(weight.dtype);
    arguments.biasType = deviceType(bias.dtype);
    arguments.teamShift = std::countr_zero(unsigned(team));
    arguments.teamIsAdjacent = adjacent;
    arguments.parts = static_cast<int>(std::clamp<int64_t>(
        std::min(2 * kResidentThreads / (rows * team), length / (team * kElementsPerThread)), 1,
        1024));
    if (arguments.parts < 4 || arguments.result >= RowResult::Softmax) {
      arguments.parts = 1;
      return planner.launch(kernel, {rows * team},
                            {result.data(), input.data(), weight.data(), bias.data()}, arguments);
    }
    View parts = planner.allocate(DType::U8, {rows, arguments.parts, device::kPartBytes});
    Planner::Pointers pointers{result.data(), input.data(), parts.data()};
    arguments.stage = device::Stage::WriteParts;
    planner.launch(kernel, {rows * team, arguments.parts}, pointers, arguments);
    arguments.stage = device::Stage::MergeParts;
    planner.launch(kernel, {rows * team}, pointers, arguments);
  }

  View reduce(Planner &planner, const View &input, const Shape &axes, DType dtype) {
    Shape shape = input.shape;
    for (int64_t axis : axes)
      shape[axis] = 1;
    View result = planner.allocate(dtype, shape);
    add(planner, result, input, axes);
    return result;
  }
};

double countAlong(const View &input, const Shape &axes) {
  double count = 1;
  for (int64_t axis : axes)
    count *= static_cast<double>(input.shape[axis]);
  return count;
}

Combine combineOf(const std::string &fn) {
  if (fn.ends_with("max") || fn.ends_with("min"))
    return fn.ends_with("max") ? Combine::Maximum : Combine::Minimum;
  return fn == "prod" ? Combine::Product : Combine::Sum;
}

View normOf(Planner &planner, const View &input, const Shape &axes, double p) {
  RowLaunch launch{"rows_total"};
  launch.arguments.term = p == 2 ? Term::Square : Term::Magnitude;
  launch.arguments.result = p == 2 ? RowResult::ScaledRoot : RowResult::Scaled;
  if (std::isinf(p))
    launch.arguments.combine = p > 0 ? Combine::Maximum : Combine::Minimum;
  if (p == 1 || p == 2 || std::isinf(p))
    return launch.reduce(planner, input, axes, input.dtype);
  planner.caveats.insert("a norm of an unusual order takes several passes, and eager's one");
  if (p == 0)
    return launch.reduce(planner, map(planner, "ne", {input, 0.0}), axes, input.dtype);
  View powers = map(planner, "pow", {map(planner, "abs", {input}), p});
  return map(planner, "pow", {launch.reduce(planner, powers, axes, DType::F32), 1 / p},
             input.dtype);
}

Views reduction(const Site &site) {
  const View &input = site.operand(0);
  std::string fn = site.fn();
  Shape axes = site.integers("axes");
  if (fn == "norm")
    return {reshape(site.planner, normOf(site.planner, input, axes, site.real("p")),
                    site.resultShape())};
  RowLaunch launch{fn.starts_with("arg") ? "rows_position" : "rows_total"};
  launch.arguments.combine = combineOf(fn);
  if (!isFloat(input.dtype)) {
    launch.kernel += "_integers";
  } else if (fn == "mean") {
    launch.arguments.factor = static_cast<float>(1 / countAlong(input, axes));
  } else if (fn == "logsumexp") {
    launch.kernel = "rows_exponentials";
    launch.arguments.result = RowResult::LogSumExp;
  } else if (fn == "var" || fn == "std") {
    launch.kernel = "rows_moments";
    launch.arguments.result = fn == "std" ? RowResult::ScaledRoot : RowResult::Scaled;
    launch.arguments.factor =
        static_cast<float>(1 / std::max(0.0, countAlong(input, axes) - site.real("correction")));
  }
  return {*launch.reduce(site.planner, input, axes, site.resultType().dtype)
               .viewedAs(site.resultShape())};
}

Views cumulative(const Site &site) {
  View input = dense(site.planner, site.operand(0)), result = site.allocateResult();
  int64_t length = input.shape[site.axis()];
  int64_t inner = elementsOf(input.shape, site.axis() + 1, input.rank());
  int64_t rows = length ? input.elements() / length : 0;
  site.planner.launch(isFloat(input.dtype) ? "scan_floats" : "scan_integers",
                      {inner == 1 ? 32 * rows : rows}, {result.data(), input.data()},
                      device::ScanArguments{uint64_t(rows), uint64_t(length), Divisor::of(inner),
                                            deviceType(result.dtype), deviceType(input.dtype),
                                            combineOf(site.fn())});
  return {result};
}

Views planSoftmax(const Site &site) {
  return {softmax(site.planner, site.operand(0), site.axis(),
                  site.flag("log") ? RowResult::LogSoftmax : RowResult::Softmax)};
}

/// Normalises rows of `channels * channelRun` elements. `groups` rows in turn share the weights.
Views normalize(const Site &site, RowResult kind, int64_t groups, int64_t channels,
                int64_t channelRun) {
  Planner &planner = site.planner;
  View input = dense(planner, site.operand(0)), result = site.allocateResult();
  if (result.elements() == 0)
    return {result};
  Shape shape{result.elements() / (channels * channelRun), channels * channelRun};
  RowLaunch launch{"rows_moments",
                   {.groups = Divisor::of(groups),
                    .channelRun = Divisor::of(channelRun),
                    .groupChannels = channels,
                    .result = kind,
                    .factor = static_cast<float>(1.0 / static_cast<double>(shape[1])),
                    .eps = static_cast<float>(site.real("eps"))},
                   dense(planner, site.operand(1)),
                   dense(planner, site.operand(2))};
  launch.add(planner, *result.viewedAs(shape), *input.viewedAs(shape), {1});
  return {result};
}

Views layerNorm(const Site &site) {
  const Shape &shape = site.resultShape();
  return normalize(site, site.flag("rms") ? RowResult::NormalizeRms : RowResult::Normalize, 1,
                   elementsOf(shape, site.axis(), shape.size()), 1);
}

Views groupNorm(const Site &site) {
  const Shape &shape = site.resultShape();
  int64_t groups = site.integer("groups");
  return normalize(site, RowResult::Normalize, groups, shape[1] / groups,
                   elementsOf(shape, 2, shape.size()));
}

} // namespace

View meanOf(Planner &planner, const View &input, const Shape &axes) {
  RowLaunch launch{"rows_total", {.factor = static_cast<float>(1 / countAlong(input, axes))}};
  return launch.reduce(planner, input, axes, DType::F32);
}

View biasedVarianceOf(Planner &planner, const View &input, const Shape &axes) {
  RowLaunch launch{"rows_moments", {.factor = static_cast<float>(1 / countAlong(input, axes))}};
  return launch.reduce(planner, input, axes, DType::F32);
}

View softmax(Planner &planner, const View &input, int axis, RowResult kind) {
  View source = dense(planner, input), result = planner.allocate(input.dtype, input.shape);
  RowLaunch{"rows_exponentials", {.result = kind}}.add(planner, result, source, {axis});
  return result;
}

PlanTable rowPlans() {
  return {{"reduction", reduction},
          {"cumulative", cumulative},
          {"softmax", planSoftmax},
          {"layer_norm", layerNorm},
          {"group_norm", groupNorm}};
}

} // namespace kix::ref
