#include "Planner.h"

namespace kix::ref {

char *View::data() const {
  return memory ? static_cast<char *>(memory->pointer()) + offset * byteSize(dtype) : nullptr;
}

bool View::isDense() const {
  Dimensions runs = Dimensions{shape, {strides}}.merged();
  return elements() <= 1 || runs.strides[0] == Shape{1};
}

View View::permuted(const Shape &order) const {
  Dimensions reordered = Dimensions{shape, {strides}}.picked(order);
  return {memory, dtype, reordered.extents, reordered.strides[0], offset};
}

View View::transposed() const { return permuted(axesLast(rank(), {rank() - 2})); }

View View::broadcastTo(const Shape &to) const {
  return {memory, dtype, to, broadcastStrides(shape, strides, to), offset};
}

View View::narrowed(int axis, int64_t first, int64_t count, int64_t step) const {
  View part = *this;
  part.offset += first * strides[axis];
  part.shape[axis] = count;
  part.strides[axis] *= count > 1 ? step : 1;
  return part;
}

std::optional<View> View::viewedAs(const Shape &to) const {
  View view{memory, dtype, to, denseStrides(to), offset};
  if (isDense())
    return view;
  // Each run of evenly spaced elements must split into whole new dimensions.
  Dimensions runs = Dimensions{shape, {strides}}.merged();
  size_t run = runs.extents.size() - 1;
  int64_t taken = 1;
  for (size_t d = to.size(); d-- > 0;) {
    if (taken == runs.extents[run] && to[d] != 1) {
      --run;
      taken = 1;
    }
    view.strides[d] = runs.strides[0][run] * taken;
    taken *= to[d];
    if (runs.extents[run] % taken != 0)
      return std::nullopt;
  }
  return view;
}

Dimensions Dimensions::picked(const Shape &order) const {
  Dimensions result{{}, std::vector<Shape>(strides.size())};
  for (int64_t d : order) {
    result.extents.push_back(extents[d]);
    for (size_t t = 0; t < strides.size(); ++t)
      result.strides[t].push_back(strides[t][d]);
  }
  return result;
}

Dimensions Dimensions::sortedBy(size_t tensor) const {
  Shape order = axesLast(std::ssize(extents), {});
  std::ranges::sort(order, {},
                    [&](int64_t d) { return std::pair(-std::abs(strides[tensor][d]), d); });
  return picked(order);
}

Dimensions Dimensions::merged() const {
  Dimensions result{{1}, std::vector(strides.size(), Shape{0})};
  for (size_t d = 0; d < extents.size(); ++d) {
    if (extents[d] == 1)
      continue;
    bool continues = true;
    for (size_t t = 0; t < strides.size(); ++t)
      continues &= result.strides[t].back() == strides[t][d] * extents[d];
    if (!continues && result.extents.back() != 1) {
      result.extents.push_back(1);
      for (Shape &list : result.strides)
        list.push_back(0);
    }
    result.extents.back() *= extents[d];
    for (size_t t = 0; t < strides.size(); ++t)
      result.strides[t].back() = strides[t][d];
  }
  return result;
}

device::Type deviceType(DType type) {
  using device::Type;
  static const std::map<DType, Type> types = {
      {DType::F32, Type::F32},   {DType::F16, Type::F16}, {DType::BF16, Type::BF16},
      {DType::Bool, Type::Bool}, {DType::I8, Type::I8},   {DType::U8, Type::U8},
      {DType::I16, Type::I16},   {DType::I32, Type::I32}, {DType::I64, Type::I64}};
  if (!types.contains(type))
    throw BaselineUnavailable("has no baseline in ", nameOf(type));
  return types.at(type);
}

Planner::~Planner() {
  // Nothing may be unloaded or freed under running work. A fault here was reported before.
  device.driver().cuStreamSynchronize(device.stream());
  steps.clear();
  blas.reset();
  dnn.reset();
  for (CUmodule module : modules)
    device.driver().cuModuleUnload(module);
}

View Planner::allocate(DType dtype, const Shape &shape) {
  if (!reusesMemory)
    return allocateForGood(dtype, shape);
  View view{nullptr, dtype, shape, denseStrides(shape)};
  // Steps run in order on one stream, so memory that no view holds is free for the next.
  for (const auto &memory : reusable) {
    bool fits = memory->bytes() >= view.bytes() && memory->bytes() <= 2 * view.bytes();
    if (fits && memory.use_count() == 1 && (!view || memory->bytes() < view.memory->bytes()))
      view.memory = memory;
  }
  if (!view)
    view.memory =
        reusable.emplace_back(std::make_shared<DeviceMemory>(device.allocate(view.bytes())));
  return view;
}

View Planner::allocateForGood(DType dtype, const Shape &shape) {
  View view{nullptr, dtype, shape, denseStrides(shape)};
  view.memory =
      reserved.emplace_back(std::make_shared<DeviceMemory>(device.allocate(view.bytes())));
  return view;
}

View Planner::constant(const HostTensor &value) {
  View view = allocateForGood(value.dtype, value.shape);
  view.memory->write(value.bytes);
  given.insert(view.memory.get());
  return view;
}

void Planner::reserveWorkspace(size_t bytes) {
  if (static_cast<int64_t>(bytes) <= sharedWorkspace.bytes())
    return;
  device.synchronize();
  sharedWorkspace = {};
  sharedWorkspace = device.allocate(static_cast<int64_t>(bytes));
}

void Planner::add(std::string name, Enqueue enqueue) {
  steps.push_back({std::move(name), std::move(enqueue)});
}

Step Planner::copyStep(void *to, const void *from, int64_t bytes) const {
  return {"memcpy", [&driver = device.driver(), stream = device.stream(), to, from, bytes] {
            driver.check(driver.cuMemcpyDtoDAsync(reinterpret_cast<CUdeviceptr>(to),
                                                  reinterpret_cast<CUdeviceptr>(from), bytes,
                                                  stream),
                         "copy a tensor");
          }};
}

std::string plainKernel(const std::string &name) {
  constexpr std::string_view kEntry = ".visible .entry ", kEnd = "\n}\n";
  std::string module;
  std::string_view rest = plainKernels();
  for (size_t begin; (begin = rest.find(kEntry)) != std::string_view::npos;) {
    size_t end = rest.find(kEnd, begin) + kEnd.size();
    bool wanted = rest.substr(begin + kEntry.size()).starts_with(name + "(");
    module += rest.substr(0, wanted ? end : begin);
    rest.remove_prefix(end);
  }
  return module.append(rest);
}

CUfunction Planner::load(const std::string &kernel) {
  CUfunction &function = functions[kernel];
  if (!function) {
    // A module for each kernel, so that the driver compiles only those that a problem needs.
    const Driver &driver = device.driver();
    CUmodule module = nullptr;
    driver.check(driver.cuModuleLoadData(&module, plainKernel(kernel).c_str()), "load " + kernel);
    modules.push_back(module);
    driver.check(driver.cuModuleGetFunction(&function, module, kernel.c_str()), "find " + kernel);
  }
  return function;
}

void Planner::launchWithWords(const std::string &kernel, Grid grid, Pointers pointers,
                              Words words) {
  int64_t ctas = (grid.threads + device::kThreads - 1) / device::kThreads;
  if (ctas == 0)
    return;
  if (ctas > INT32_MAX)
    throw BaselineUnavailable("needs a grid of ", ctas, " CTAs");
  add(kernel, [=, this, function = load(kernel), doing = "launch " + kernel]() mutable {
    std::array<void *, device::kPointers + device::kWords> parameters;
    for (size_t i = 0; i < pointers.size(); ++i)
      parameters[i] = static_cast<void *>(&pointers[i]);
    for (size_t i = 0; i < words.size(); ++i)
      parameters[pointers.size() + i] = &words[i];
    const Driver &driver = device.driver();
    driver.check(driver.cuLaunchKernel(function, ctas, grid.parts, 1, device::kThreads, 1, 1, 0,
                                       device.stream(), parameters.data(), nullptr),
                 doing);
  });
  steps.back().asProgram = [=, this] {
    return asProgram({kernel, {ctas, grid.parts, 1}, {device::kThreads, 1, 1}}, pointers, words);
  };
}

Program Planner::asProgram(Launch launch, const Pointers &pointers, const Words &words) const {
  Program program{plainKernel(launch.kernel)};
  for (const void *pointer : pointers) {
    Argument &argument = launch.args.emplace_back(int64_t{0});
    for (const auto *list : {&reusable, &reserved})
      for (const auto &memory : *list) {
        auto offset =
            static_cast<int64_t>(reinterpret_cast<CUdeviceptr>(pointer) - memory->address());
        if (offset < 0 || offset >= memory->bytes())
          continue;
        std::string name = concat("at_", memory->address());
        if (!program.findBuffer(name))
          program.buffers.push_back({name, DType::F32, {(memory->bytes() + 3) / 4}});
        argument = BufferArgument{name, offset};
      }
  }
  for (uint64_t word : words)
    launch.args.emplace_back(static_cast<int64_t>(word));
  program.launches.push_back(std::move(launch));
  return program;
}

} // namespace kix::ref
