// What the baseline's plan for an op is given, and the pieces that plans share.
#pragma once

#include "Planner.h"

namespace kix::ref {

struct Site : OpView {
  Planner &planner;
  std::vector<View> operands;
  /// For each result: the state that it updates, if the op may write straight to it.
  std::vector<View> updates;

  const View &operand(size_t index) const { return operands.at(index); }
  View allocateResult(size_t index = 0) const {
    return planner.allocate(resultType(index).dtype, resultShape(index));
  }
  bool allowsTf32() const;
};

using Views = std::vector<View>;
using PlanTable = std::map<std::string, Views (*)(const Site &)>;

PlanTable mapPlans();
PlanTable movePlans();
PlanTable rowPlans();
PlanTable windowPlans();
PlanTable productPlans();
PlanTable convolutionPlans();
PlanTable layerPlans();

using MapArgument = std::variant<View, double>;

/// Applies an elementwise function in f32, to arguments that broadcast to the result.
void mapInto(Planner &planner, const View &result, const std::string &fn,
             const std::vector<MapArgument> &arguments);
/// The same into a new tensor, with the first tensor argument's shape.
View map(Planner &planner, const std::string &fn, const std::vector<MapArgument> &arguments,
         DType result = DType::F32);
void copyInto(Planner &planner, const View &to, const View &from);

/// Each gives its argument if that will do, and else copies. An absent one stays absent.
View dense(Planner &planner, const View &view);
View reshape(Planner &planner, const View &view, const Shape &shape);
View converted(Planner &planner, const View &view, DType dtype);

/// `start + i * step`.
View iota(Planner &planner, GraphTensor type, double start = 0, double step = 1);
/// In f32, with `axes` kept at an extent of 1.
View meanOf(Planner &planner, const View &input, const Shape &axes);
View biasedVarianceOf(Planner &planner, const View &input, const Shape &axes);
View softmax(Planner &planner, const View &input, int axis, device::RowResult kind);
View depthwiseConvolution(const Site &site);

/// `[C]` as `[1, C, 1...]`.
View perChannel(const View &vector, int rank);

} // namespace kix::ref
