// Pooling, depthwise convolution and interpolation.
#include "Ops.h"

namespace kix::ref {
namespace {

using device::Divisor;
using device::WindowKind;

/// Over the last `spatial` dimensions. The kernels always see three.
class WindowLaunch {
public:
  WindowLaunch(const Site &site, int64_t spatial)
      : input(dense(site.planner, site.operand(0))), result(site.allocateResult()),
        planner(site.planner), spatial(spatial) {
    arguments.count = result.elements();
    arguments.type = deviceType(result.dtype);
    std::ranges::fill(arguments.dimensions,
                      device::WindowDimension{Divisor::of(1), 1, 1, 1, 0, 1, 0});
    for (int64_t d = 0; d < spatial; ++d) {
      along(d).input = narrow(input.shape.end()[d - spatial]);
      along(d).output = Divisor::of(narrow(result.shape.end()[d - spatial]));
    }
  }

  device::WindowDimension &along(int64_t d) { return arguments.dimensions[3 - spatial + d]; }

  void place(const Site &site, const Shape &window) {
    for (int64_t d = 0; d < spatial; ++d) {
      along(d).window = narrow(window[d]);
      along(d).stride = narrow(site.integers("stride")[d]);
      along(d).padding = narrow(site.integers("padding")[d]);
      along(d).dilation = narrow(site.integers("dilation")[d]);
    }
  }

  View add(const std::string &kernel, const View &weight = {}, const View &bias = {}) {
    planner.launch(kernel, {result.elements()},
                   {result.data(), input.data(), weight.data(), bias.data()}, arguments);
    return result;
  }

  View input, result;
  device::WindowArguments arguments{};

private:
  static int32_t narrow(int64_t value) {
    if (value >= 1 << 29)
      throw BaselineUnavailable("has a baseline only for windows and extents under 2^29");
    return static_cast<int32_t>(value);
  }

  Planner &planner;
  int64_t spatial;
};

WindowKind poolKind(const Site &site) {
  return site.fn() == "max" ? WindowKind::Maximum : WindowKind::Average;
}

Views pool(const Site &site) {
  WindowLaunch launch(site, site.operand(0).rank() - 2);
  launch.place(site, site.integers("window"));
  launch.arguments.kind = poolKind(site);
  launch.arguments.countsPadding = site.flag("count_include_pad");
  launch.arguments.divisor = static_cast<int32_t>(site.integer("divisor"));
  return {launch.add("window_slide")};
}

Views adaptivePool(const Site &site) {
  const View &input = site.operand(0);
  // Eager runs an average of everything as a mean.
  if (site.fn() == "avg" && elementsOf(site.integers("size")) == 1) {
    Shape axes = axesLast(input.rank(), {});
    axes.erase(axes.begin(), axes.begin() + 2);
    return {converted(site.planner, meanOf(site.planner, input, axes), input.dtype)};
  }
  WindowLaunch launch(site, input.rank() - 2);
  launch.arguments.kind = poolKind(site);
  launch.arguments.adaptive = true;
  return {launch.add("window_slide")};
}

Views interpolate(const Site &site) {
  Shape size = site.integers("size");
  WindowLaunch launch(site, std::ssize(size));
  bool aligned = site.flag("align_corners");
  launch.arguments.linear = site.fn() == "linear";
  launch.arguments.centre = aligned || site.fn() == "nearest" ? 0 : 0.5F;
  for (int64_t d = 0; d < std::ssize(size); ++d) {
    auto n = static_cast<float>(launch.along(d).input), m = static_cast<float>(size[d]);
    if (aligned)
      launch.along(d).ratio = m == 1 ? 0 : (n - 1) / (m - 1);
    else
      launch.along(d).ratio = site.has("scales") ? float(1 / site.reals("scales")[d]) : n / m;
  }
  return {launch.add("window_interpolate")};
}

} // namespace

View depthwiseConvolution(const Site &site) {
  View weight = dense(site.planner, site.operand(1)), bias = dense(site.planner, site.operand(2));
  WindowLaunch launch(site, weight.rank() - 2);
  launch.place(site, {weight.shape.begin() + 2, weight.shape.end()});
  launch.arguments.kind = WindowKind::Depthwise;
  launch.arguments.channels = Divisor::of(weight.shape[0]);
  launch.arguments.multiplier = Divisor::of(weight.shape[0] / site.integer("groups"));
  site.planner.caveats.insert("depthwise convolution runs a plain kernel, not PyTorch's own");
  return launch.add("window_slide", weight, bias);
}

PlanTable windowPlans() {
  return {{"pool", pool}, {"adaptive_pool", adaptivePool}, {"interpolate", interpolate}};
}

} // namespace kix::ref
