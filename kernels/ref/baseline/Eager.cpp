// Plans a whole graph, and presents it as a loaded program.
#include "Ops.h"

namespace kix::ref {
namespace {

Views planOp(const Site &site) {
  static const PlanTable plans = [] {
    PlanTable merged;
    for (auto table :
         {mapPlans, movePlans, rowPlans, windowPlans, productPlans, convolutionPlans, layerPlans})
      merged.merge(table());
    return merged;
  }();
  try {
    for (const View &operand : site.operands)
      deviceType(operand.dtype);
    if (!plans.contains(site.op.kind))
      throw BaselineUnavailable("has no baseline");
    return plans.at(site.op.kind)(site);
  } catch (const BaselineUnavailable &error) {
    throw BaselineUnavailable(site.place(), " ", error.what());
  }
}

void enqueueAll(const std::vector<Step> &steps) {
  for (const Step &step : steps)
    step.enqueue();
}

/// For each tensor, how often it is an operand, an output or a state's next value.
std::vector<int> countReaders(const Graph &graph) {
  std::vector<int> readers(graph.tensors.size());
  for (const GraphOp &op : graph.ops)
    for (TensorId id : op.operands)
      if (id >= 0)
        ++readers[id];
  for (const Port &port : graph.ports)
    if (port.role == Role::Output || port.updated)
      ++readers[port.updated.value_or(port.tensor)];
  return readers;
}

class Eager final : public Baseline {
public:
  Eager(CudaDevice &device, const Graph &graph, Precision precision)
      : planner(device, precision), values(graph.tensors.size()), totalReaders(countReaders(graph)),
        readers(totalReaders) {
    for (const Port &port : graph.ports) {
      const GraphTensor &type = graph.tensors[port.tensor];
      description.buffers.push_back({port.name, type.dtype, type.shape, port.role});
    }
    for (const auto &[name, tensor] : generateInputs(graph, {}))
      ports[name] = planner.constant(tensor);
    for (const Port &port : graph.ports)
      if (port.role != Role::Output)
        values[port.tensor] = ports.at(port.name);
    for (const GraphOp &op : graph.ops)
      plan(graph, op);
    updateState(graph);
    std::ranges::move(std::exchange(planner.steps, {}), std::back_inserter(timed));
    exposeOutputs(graph);
    finishing = std::exchange(planner.steps, {});
    repack();
    run();
  }

  // The steps' descriptors must outlive the work that uses them.
  ~Eager() override { planner.device.driver().cuStreamSynchronize(planner.device.stream()); }

  const Program &program() const override { return description; }

  void write(const std::string &buffer, std::string_view bytes, int64_t offset) override {
    memoryOf(buffer, offset, std::ssize(bytes)).write(bytes, offset);
    repack();
  }

  void fill(const std::string &buffer, uint8_t value) override {
    memoryOf(buffer, 0, 0).fill(value);
    repack();
  }

  std::string read(const std::string &buffer, int64_t offset, int64_t size) override {
    return memoryOf(buffer, offset, size).read(offset, size);
  }

  void enqueue() override { enqueueAll(timed); }

  void run() override {
    enqueue();
    enqueueAll(finishing);
    planner.device.synchronize();
  }

  Timing time(const TimingProtocol &protocol) override {
    Timing timing = planner.device.time({[this] { enqueue(); }}, protocol).front();
    std::ranges::copy(planner.caveats, std::back_inserter(timing.warnings));
    return timing;
  }

  std::vector<std::string> steps() const override {
    std::vector<std::string> names;
    std::ranges::transform(timed, std::back_inserter(names), &Step::name);
    return names;
  }

  std::optional<Program> plainKernelOf(size_t step) const override {
    return timed.at(step).asProgram ? std::optional(timed[step].asProgram()) : std::nullopt;
  }

  std::vector<std::string> caveats() const override {
    return {planner.caveats.begin(), planner.caveats.end()};
  }

private:
  void repack() { enqueueAll(planner.packing); }

  DeviceMemory &memoryOf(const std::string &buffer, int64_t offset, int64_t size) {
    auto port = ports.find(buffer);
    if (port == ports.end())
      throw InputError("the baseline has no buffer named '", buffer, "'");
    if (offset < 0 || size < 0 || size > port->second.bytes() - offset)
      throw InputError("'", buffer, "' has ", port->second.bytes(), " bytes, not ", size, " from ",
                       offset);
    return *port->second.memory;
  }

  /// The state that `result` updates, if `op` is the one reader of its old value.
  View stateToOverwrite(const Graph &graph, const GraphOp &op, TensorId result) const {
    for (const Port &port : graph.ports)
      if (port.updated == result && totalReaders.at(port.tensor) == 1 &&
          std::ranges::count(op.operands, port.tensor) == 1)
        return ports.at(port.name);
    return {};
  }

  void plan(const Graph &graph, const GraphOp &op) {
    Site site{OpView(graph, op), planner};
    for (TensorId id : op.operands)
      site.operands.push_back(id < 0 ? View() : values[id]);
    for (TensorId id : op.results)
      site.updates.push_back(stateToOverwrite(graph, op, id));
    planner.reusesMemory = !op.setup;
    Views results = planOp(site);
    planner.reusesMemory = true;
    if (op.setup) {
      enqueueAll(planner.steps);
      planner.device.synchronize();
    } else {
      std::ranges::move(planner.steps, std::back_inserter(timed));
    }
    planner.steps.clear();
    for (size_t i = 0; i < results.size(); ++i) {
      if (op.setup)
        planner.given.insert(results[i].memory.get());
      if (readers[op.results[i]] > 0)
        values[op.results[i]] = results[i];
    }
    for (TensorId id : op.operands)
      if (id >= 0 && --readers[id] == 0)
        values[id] = {};
  }

  View copyOf(const View &value) {
    View copy = planner.allocate(value.dtype, value.shape);
    copyInto(planner, copy, value);
    return copy;
  }

  void updateState(const Graph &graph) {
    Views overwritten, next;
    for (const Port &port : graph.ports) {
      if (!port.updated)
        continue;
      const View &state = ports.at(port.name), &value = values[*port.updated];
      if (value.memory != state.memory || !value.isDense()) {
        overwritten.push_back(state);
        next.push_back(value);
      }
    }
    // An output or a next value may be a view of a state's old value.
    auto detach = [&](View &value) {
      if (std::ranges::count(overwritten, value.memory, &View::memory) != 0)
        value = copyOf(value);
    };
    std::ranges::for_each(next, detach);
    for (const Port &port : graph.ports)
      if (port.role == Role::Output)
        detach(values[port.tensor]);
    for (size_t i = 0; i < next.size(); ++i)
      copyInto(planner, overwritten[i], next[i]);
  }

  /// Eager returns views as they are, so the copies that make them dense are not timed.
  void exposeOutputs(const Graph &graph) {
    planner.reusesMemory = false;
    for (const Port &port : graph.ports) {
      if (port.role != Role::Output)
        continue;
      const View &value = values[port.tensor];
      bool ownsMemory =
          value.isDense() && value.offset == 0 && !planner.given.contains(value.memory.get());
      ports[port.name] = ownsMemory ? value : copyOf(value);
    }
  }

  Planner planner;
  Program description;
  std::map<std::string, View> ports;
  /// While planning: each tensor, and how many reads of it there are and are still to come.
  Views values;
  std::vector<int> totalReaders, readers;
  std::vector<Step> timed, finishing;
};

} // namespace

std::unique_ptr<Baseline> loadBaseline(CudaDevice &device, const Graph &graph,
                                       Precision precision) {
  validate(graph);
  return std::make_unique<Eager>(device, graph, precision);
}

} // namespace kix::ref
