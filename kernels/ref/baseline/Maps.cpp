// Elementwise ops and copies.
#include "Ops.h"
#include "kernels/ref/reference/Evaluate.h"

namespace kix::ref {
namespace {

using device::Access;
using device::kWideGroup;
using Arguments = std::vector<MapArgument>;

device::Function functionNamed(const std::string &name) {
#define KIX_ENTRY(name) {#name, device::fn_##name},
  static const std::map<std::string, device::Function> functions = {
      KIX_CHEAP_FUNCTIONS(KIX_ENTRY) KIX_COSTLY_FUNCTIONS(KIX_ENTRY)};
#undef KIX_ENTRY
  return functions.at(name);
}

/// One elementwise launch, over dimensions in the result's order of memory.
struct MapLaunch {
  device::Function function;
  bool onFloats;
  Views tensors; ///< The result, then each argument; absent for a number.
  std::array<double, 5> numbers{};
  Dimensions dimensions;

  bool isVector(size_t t) const {
    const Shape &strides = dimensions.strides[t];
    return strides.back() == 1 && tensors[t].isAligned(kWideGroup * byteSize(tensors[t].dtype)) &&
           std::all_of(strides.begin(), strides.end() - 1,
                       [](int64_t stride) { return stride % kWideGroup == 0; });
  }

  bool suitsWideKernel() const {
    return onFloats && isVector(0) && std::ranges::all_of(tensors, [](const View &tensor) {
             return isFloat(tensor.dtype) || tensor.dtype == DType::Bool;
           });
  }

  void add(Planner &planner) const {
    bool wide = suitsWideKernel() && dimensions.extents.back() % kWideGroup == 0;
    bool costly = onFloats && function >= device::kFirstCostly;
    int width = wide ? kWideGroup : 1;
    device::MapArguments arguments{.function = function, .fourth = static_cast<float>(numbers[4])};
    Planner::Pointers pointers{};
    Dimensions groups = dimensions;
    groups.extents.back() /= width;
    for (size_t t = 0; t < pointers.size(); ++t) {
      pointers[t] = tensors[t].data();
      Access access = !tensors[t] ? Access::Number : isVector(t) ? Access::Vector : Access::Strided;
      int64_t number = onFloats ? std::bit_cast<uint32_t>(static_cast<float>(numbers[t]))
                                : heldInteger(numbers[t]);
      arguments.operands[t] = {deviceType(tensors[t].dtype), access, groups.strides[t].back(),
                               number};
      groups.strides[t].back() *= width;
    }
    groups.describe(arguments.space);
    int64_t count = elementsOf(groups.extents), each = device::groupsPerThread(wide, costly);
    arguments.groups = count;
    int64_t ctas = (count + each * device::kThreads - 1) / (each * device::kThreads);
    std::string kernel = !onFloats ? "map_integers" : costly ? "map_costly" : "map_cheap";
    planner.launch(wide ? kernel + "_wide" : kernel, {ctas * device::kThreads}, pointers,
                   arguments);
  }

  /// Gives the last few elements of one long run a launch of their own, so the rest can go wide.
  void addWithTail(Planner &planner) {
    constexpr int64_t kWorthASecondLaunch = 1 << 14;
    int64_t length = dimensions.extents[0], tail = length % kWideGroup;
    if (dimensions.extents.size() == 1 && length > kWorthASecondLaunch && tail &&
        suitsWideKernel()) {
      dimensions.extents[0] = length - tail;
      add(planner);
      for (size_t t = 0; t < tensors.size(); ++t)
        tensors[t].offset += (length - tail) * dimensions.strides[t][0];
      dimensions.extents[0] = tail;
    }
    add(planner);
  }
};

void launchMap(Planner &planner, const View &result, const std::string &fn, bool onFloats,
               const Arguments &arguments) {
  if (result.elements() == 0)
    return;
  MapLaunch launch{functionNamed(fn), onFloats, Views(device::kPointers)};
  launch.tensors[0] = result;
  Dimensions all{result.shape, std::vector(device::kPointers, Shape(result.rank()))};
  all.strides[0] = result.strides;
  for (size_t t = 1; t <= arguments.size(); ++t) {
    if (const auto *number = std::get_if<double>(&arguments[t - 1])) {
      launch.numbers.at(t) = *number;
      continue;
    }
    if (t == device::kPointers)
      throw BaselineUnavailable("has a baseline only if its last argument is a number");
    launch.tensors[t] = std::get<View>(arguments[t - 1]).broadcastTo(result.shape);
    all.strides[t] = launch.tensors[t].strides;
  }
  launch.dimensions = all.sortedBy(0).merged();
  launch.addWithTail(planner);
}

/// Eager lays a result out as its arguments are, the first that tells two dimensions apart
/// deciding.
View allocateLike(Planner &planner, const GraphTensor &type, const Arguments &arguments) {
  std::vector<Shape> layouts;
  for (const MapArgument &argument : arguments)
    if (const auto *view = std::get_if<View>(&argument))
      layouts.push_back(view->broadcastTo(type.shape).strides);
  auto compare = [&](int64_t a, int64_t b) {
    for (const Shape &strides : layouts)
      if (strides[a] != 0 && strides[b] != 0 && strides[a] != strides[b])
        return strides[a] <=> strides[b];
    return std::strong_ordering::equal;
  };
  // An insertion sort, since broadcast dimensions leave the order partial.
  int rank = static_cast<int>(type.shape.size());
  Shape order = axesLast(rank, {});
  for (int next = rank - 2; next >= 0; --next)
    for (int moving = next, inner = next + 1; inner < rank; ++inner) {
      std::strong_ordering relation = compare(order[moving], order[inner]);
      if (relation > 0)
        break;
      if (relation < 0)
        std::swap(order[std::exchange(moving, inner)], order[inner]);
    }
  View result = planner.allocate(type.dtype, type.shape);
  for (int64_t stride = 1, d = rank; d-- > 0; stride *= type.shape[order[d]])
    result.strides[order[d]] = stride;
  return result;
}

Views elementwise(const Site &site) {
  std::string fn = site.elementwiseFn();
  DType type = site.argumentType();
  Arguments arguments;
  for (size_t i = 0; i < site.operands.size(); ++i) {
    View tensor = site.operand(i);
    // The integer kernel widens what it loads, and does nothing else to it.
    bool widens = tensor.dtype == DType::Bool ||
                  (!isFloat(tensor.dtype) && byteSize(tensor.dtype) < byteSize(type));
    if (!isFloat(type) && !widens && fn != "copy")
      tensor = converted(site.planner, tensor, type);
    arguments.push_back(tensor ? MapArgument(tensor) : MapArgument(site.scalar(i)));
  }
  View result =
      site.updates[0] ? site.updates[0] : allocateLike(site.planner, site.resultType(), arguments);
  if (fn == "copy")
    copyInto(site.planner, result, site.operand(0));
  else if (fn == "not" && type == DType::Bool)
    launchMap(site.planner, result, "eq", true, {arguments[0], 0.0});
  else
    launchMap(site.planner, result, fn, isFloat(type), arguments);
  return {result};
}

Views fill(const Site &site) {
  View result = site.allocateResult();
  launchMap(site.planner, result, "copy", isFloat(result.dtype),
            {roundTo(result.dtype, site.real("value"))});
  return {result};
}

} // namespace

bool Site::allowsTf32() const {
  return operand(0).dtype == DType::F32 && ref::allowsTf32(planner.precision, op.kind);
}

void mapInto(Planner &planner, const View &result, const std::string &fn,
             const Arguments &arguments) {
  launchMap(planner, result, fn, true, arguments);
}

View map(Planner &planner, const std::string &fn, const Arguments &arguments, DType result) {
  auto first = std::ranges::find_if(arguments, [](const MapArgument &argument) {
    return std::holds_alternative<View>(argument);
  });
  View view = allocateLike(planner, {result, std::get<View>(*first).shape}, arguments);
  mapInto(planner, view, fn, arguments);
  return view;
}

void copyInto(Planner &planner, const View &to, const View &from) {
  bool plain = to.dtype == from.dtype && to.shape == from.shape && to.isDense() && from.isDense();
  if (plain && to.elements() > 0)
    planner.steps.push_back(planner.copyStep(to.data(), from.data(), to.bytes()));
  else
    launchMap(planner, to, "copy", isFloat(from.dtype) || from.dtype == DType::Bool, {from});
}

View dense(Planner &planner, const View &view) {
  if (!view)
    return view;
  if (view.isDense())
    return *view.viewedAs(view.shape);
  View copy = planner.allocate(view.dtype, view.shape);
  copyInto(planner, copy, view);
  return copy;
}

View reshape(Planner &planner, const View &view, const Shape &shape) {
  std::optional<View> free = view.viewedAs(shape);
  return free ? *free : *dense(planner, view).viewedAs(shape);
}

View converted(Planner &planner, const View &view, DType dtype) {
  if (!view || view.dtype == dtype)
    return view;
  View copy = planner.allocate(dtype, view.shape);
  copyInto(planner, copy, view);
  return copy;
}

View perChannel(const View &vector, int rank) {
  Shape shape(rank, 1);
  shape[1] = vector.elements();
  return *vector.viewedAs(shape);
}

PlanTable mapPlans() { return {{"elementwise", elementwise}, {"fill", fill}}; }

} // namespace kix::ref
