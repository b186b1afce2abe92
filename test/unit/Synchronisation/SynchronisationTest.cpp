// Takes each fence, wait and barrier out of kix's own kernels in turn. The simulator must object,
// or a rule here must say why the instruction stays.
#include "kix/Sim/Simulator.h"
#include "kix/Target/Compiler.h"
#include "lib/Sim/Execute/Handlers.h"

#include <gtest/gtest.h>

namespace kix::sim {
namespace {

/// An instruction of a kernel.
struct Site {
  Kernel *kernel;
  uint32_t index;

  Instruction &instruction() const { return kernel->code[index]; }
};

bool isMbarrierWait(Op op) { return op == Op::MbarrierTryWait || op == Op::MbarrierTestWait; }
bool isAccess(Op op) { return op >= Op::Ld && op <= Op::Red; }

bool orders(const Instruction &in) {
  constexpr Op kOps[] = {Op::Fence,     Op::FenceProxyAsync, Op::FenceOther, Op::WgmmaFence,
                         Op::WgmmaWait, Op::CpAsyncWait,     Op::BulkWait,   Op::GridWait,
                         Op::WarpSync,  Op::BarSync,         Op::BarArrive,  Op::ClusterWait};
  return std::ranges::count(kOps, in.op) || isMbarrierWait(in.op) ||
         (isAccess(in.op) && in.order > Order::Relaxed);
}

/// A wait passes at once, an access loses its acquire and release, and anything else goes.
void takeOut(Instruction &in) {
  if (isAccess(in.op)) {
    in.order = Order::Relaxed;
    return;
  }
  bool passes = isMbarrierWait(in.op);
  in.op = passes ? Op::Mov : Op::Nop;
  in.type = Type::Pred;
  in.addresses.clear();
  in.sources = {{.kind = Operand::Constant, .value = 1}};
  in.execute = handlerOf(in);
}

void trapIfReached(Instruction &in) { in.op = Op::Trap; }

void trapPastTheFirstPhase(Instruction &in) {
  in.execute = [](Warp &warp, const Instruction &wait, LaneMask lanes) {
    int lane = firstLane(lanes);
    uint32_t address =
        locateShared(warp, wait, lane, wait.space, addressOf(warp, wait.addresses[0], lane), 8, 8);
    if (warp.cluster().findMbarrier(address)->phase != 0)
      warp.fault("trap", wait, "a phase has completed");
    Executor::mbarrier(warp, wait, lanes);
  };
}

class Trials {
public:
  Trials(Program compiled, const Gpu &gpu)
      : program(std::move(compiled)), module(parseModule(program.ptx)), gpu(gpu) {
    Memory memory;
    // As f32 or as f16, these bytes are an ordinary number.
    for (const Buffer &buffer : program.buffers)
      memory[buffer.name].assign(buffer.bytes(), buffer.dtype <= DType::F64 ? 0x3c : 0);
    for (size_t launch = 0; launch < program.launches.size(); ++launch) {
      before.push_back(memory);
      if (std::optional<Fault> fault = runLaunches(launch, launch + 1, memory))
        throw FaultError(*fault);
    }
  }

  std::vector<Site> sites() {
    std::vector<Site> all;
    for (auto &[name, kernel] : module.kernels)
      for (const Instruction &in : kernel.code)
        if (orders(in) && std::ranges::count(program.launches, name, &Launch::kernel))
          all.push_back({&kernel, in.index});
    return all;
  }

  /// Whether the program faults with `change` applied to `changed`, which are in one kernel.
  bool faults(const std::vector<Site> &changed, void (*change)(Instruction &)) {
    std::vector<Instruction> saved;
    for (const Site &site : changed) {
      saved.push_back(site.instruction());
      change(site.instruction());
    }
    size_t first = program.launches.size();
    size_t last = 0;
    for (size_t index = 0; index < program.launches.size(); ++index)
      if (program.launches[index].kernel == changed[0].kernel->name)
        std::tie(first, last) = std::pair(std::min(first, index), index);
    // Only this one orders launches.
    if (saved[0].op == Op::GridWait && change == takeOut)
      std::tie(first, last) = std::pair(first - (first > 0), last);
    Memory memory = before[first];
    bool hasFault = runLaunches(first, last + 1, memory).has_value();
    for (size_t index = 0; index < changed.size(); ++index)
      changed[index].instruction() = saved[index];
    return hasFault;
  }

private:
  std::optional<Fault> runLaunches(size_t first, size_t end, Memory &memory) {
    Simulator simulator({.gpu = gpu, .threads = 1});
    simulator.memory.mapVariables(module);
    for (const Buffer &buffer : program.buffers)
      simulator.memory.mapBuffer(buffer, reinterpret_cast<uint8_t *>(memory[buffer.name].data()));
    for (const Launch &launch : std::span(program.launches).subspan(first, end - first)) {
      const Kernel &kernel = module.kernel(launch.kernel);
      if (std::optional<Fault> fault =
              simulator.launch(kernel, launch, packParameters(kernel, launch, simulator.memory)))
        return fault;
    }
    return std::nullopt;
  }

  Program program;
  Module module;
  Gpu gpu;
  std::vector<Memory> before; ///< Each launch.
};

/// The next instruction in the text that touches shared memory or an mbarrier.
Op nextSharedOp(const Site &site) {
  for (const Instruction &in : std::span(site.kernel->code).subspan(site.index + 1))
    if ((in.space == Space::Shared || in.space == Space::SharedCluster) && !in.addresses.empty())
      return in.op;
  return Op::Exit;
}

/// Whether the nearest instruction of the ops `wanted` and `other` is of the first.
template <typename Iterator>
bool comesFirst(Iterator from, Iterator end, Op wanted, Op other) {
  auto found = std::find_if(
      from, end, [&](const Instruction &in) { return in.op == wanted || in.op == other; });
  return found != end && found->op == wanted;
}

/// Why an instruction stays although the simulator runs as well without it. Sections are those of
/// the PTX ISA.
const char *ruleFor(const Site &site) {
  const Instruction &in = site.instruction();
  Op next = nextSharedOp(site);
  const std::vector<Instruction> &code = site.kernel->code;
  auto at = code.begin() + site.index;
  if (in.form.starts_with("fence.mbarrier_init"))
    return "9.7.13.4 (fence): this releases an mbarrier's initialisation to the cluster";
  if (in.op == Op::WarpSync)
    return "9.7.13.2 (bar.warp.sync): this orders memory among lanes, and .sync alone does not";
  if (in.op == Op::WgmmaFence)
    return "9.7.15.7.1 (wgmma.fence): it precedes every wgmma whose registers were touched";
  if (in.op == Op::GridWait)
    return "9.7.13.13 (griddepcontrol): a launch vouches for those before it only by waiting";
  if (in.op == Op::FenceProxyAsync && next == Op::MbarrierArrive)
    return "measured: an arrival overtakes a shared load, unless ptxas keeps its use before it";
  if (in.op == Op::BarSync && (next == Op::St || next == Op::Stmatrix || next == Op::Exit))
    return "8.7.1 (data races): the buffer's earlier readers must be done, on every trip";
  if (in.op == Op::BarSync &&
      comesFirst(std::reverse_iterator(at), code.rend(), Op::MbarrierInit, Op::BarSync))
    return "9.7.13.15 (mbarrier): every thread uses an mbarrier only after its initialisation";
  if (in.op == Op::BarSync && in.sources.size() > 1 &&
      std::ranges::count(code, Op::BarArrive, &Instruction::op))
    return "9.7.13.1 (bar): each bar.arrive of a turn needs a bar.sync to complete it";
  if (isMbarrierWait(in.op) && next == Op::MbarrierArrive &&
      comesFirst(at + 1, code.end(), Op::WarpSync, Op::MbarrierArrive) &&
      comesFirst(at + 1, code.end(), Op::MbarrierArrive, Op::Wgmma))
    return "9.7.13.15 (mbarrier): an arrival counts for the current phase, also for a skipped slot";
  return nullptr;
}

struct Subject {
  const char *problem;
  Precision precision;
  Axes axes;
};

// Small, yet deep enough for rings to wrap.
// clang-format off
const Subject kSubjects[] = {
    {"conv_transposed_1d", Precision::Eager,
     {{"batch_size", 2}, {"in_channels", 96}, {"out_channels", 24}, {"length", 300}}},
    {"densenet121_transition", Precision::Eager,
     {{"batch_size", 3}, {"num_input_features", 16}, {"num_output_features", 24}, {"height", 16}, {"width", 32}}},
    {"gru_hidden", Precision::Eager,
     {{"seq_len", 6}, {"batch_size", 3}, {"input_size", 32}, {"hidden_size", 64}, {"num_layers", 2}}},
    {"netvlad_ghost", Precision::Eager, {{"batch_size", 3}, {"num_features", 50}, {"feature_size", 256}}},
    {"relu_self_attention", Precision::Eager,
     {{"batch_size", 1}, {"max_seqlen", 330}, {"n_embd", 64}, {"n_head", 1}}},
};
// clang-format on

class Synchronisation : public testing::TestWithParam<Subject> {};

TEST_P(Synchronisation, IsNeededOrHasARule) {
  const Subject &subject = GetParam();
  CompileOptions options{subject.axes, subject.precision};
  // Few SMs, so that a persistent CTA takes several tiles.
  options.gpu.sms = 2;
  Problem problem = Problem::load(concat("problems/", subject.problem, ".mlir"));
  Trials trials(problem.compile(options, {{{"*:tensor_cores", true}}, {}}).program,
                findGpu("h100-sxm"));

  std::map<std::string, int> verdicts;
  std::map<std::pair<Kernel *, Op>, std::vector<Site>> unexplained;
  std::set<Kernel *> shortOfALap;
  for (const Site &site : trials.sites()) {
    Op op = site.instruction().op;
    if (trials.faults({site}, takeOut)) {
      ++verdicts["the simulator objects"];
    } else if (!trials.faults({site}, trapIfReached)) {
      ++verdicts["does not execute at this shape"];
    } else if (const char *rule = ruleFor(site)) {
      ++verdicts[rule];
    } else if (isMbarrierWait(op) && !trials.faults({site}, trapPastTheFirstPhase)) {
      ++verdicts["waits for a slot's reuse, and its ring does not wrap at this shape"];
      shortOfALap.insert(site.kernel);
    } else {
      unexplained[{site.kernel, op}].push_back(site);
    }
  }
  for (const auto &[key, sites] : unexplained) {
    auto [kernel, op] = key;
    if (sites.size() > 1 && trials.faults(sites, takeOut))
      verdicts["another like it stands in, and the simulator objects once both go"] +=
          std::ssize(sites);
    else if (shortOfALap.contains(kernel) && (op == Op::WgmmaWait || op == Op::FenceProxyAsync))
      verdicts["frees a slot, and its ring does not wrap at this shape"] += std::ssize(sites);
    else
      for (const Site &site : sites)
        ADD_FAILURE() << kernel->name << " does not need the " << site.instruction().form
                      << " at line " << site.instruction().line;
  }
  EXPECT_GT(verdicts["the simulator objects"], 0);
  for (const auto &[verdict, count] : verdicts)
    std::printf("%4d  %s\n", count, verdict.c_str());
}

INSTANTIATE_TEST_SUITE_P(Kernels, Synchronisation, testing::ValuesIn(kSubjects),
                         [](const auto &info) { return info.param.problem; });

} // namespace
} // namespace kix::sim
