// Runs the last CTAs of programs whose buffers pass 2^31 bytes, or 2^31 or 2^32 elements. Only the
// pages that they touch take memory.
#include "kix/Ref/Check.h"
#include "kix/Sim/Machine.h"
#include "kix/Target/Compiler.h"

#include <gmock/gmock.h>
#include <sys/mman.h>

namespace kix {
namespace {

/// The end of the furthest access to each buffer.
struct Reach : sim::Observer {
  void onAccess(sim::Warp &, const sim::Instruction &, const sim::MemoryAccess &access) override {
    for (int lane = 0; access.space == sim::Space::Global && lane < sim::kLanes; ++lane)
      if (access.lanes >> lane & 1)
        note(*access.allocations[lane], access.addresses[lane] + access.bytes);
  }
  void onCopy(sim::Warp &, const sim::Instruction &, const sim::BulkCopy &copy) override {
    for (const sim::BulkCopy::Row &row : copy.rows)
      if (copy.allocation && row.bytes > 0)
        note(*copy.allocation, row.global + row.bytes);
  }
  void note(const sim::Allocation &allocation, uint64_t end) {
    ends[&allocation] = std::max(ends[&allocation], end - allocation.address);
  }

  std::map<const sim::Allocation *, uint64_t> ends;
};

/// Returns how many instructions it took.
int64_t runToEnd(sim::Cluster &cluster) {
  int64_t instructions = 0;
  for (int idleRounds = 0; !cluster.finished(); ++idleRounds) {
    if (idleRounds > 1000)
      throw sim::FaultError(cluster.describeDeadlock());
    for (sim::Cta &cta : cluster.ctas) {
      for (sim::Warp &warp : cta.warps) {
        for (int turn = 0; turn < 64 && warp.step() == sim::Step::Executed; ++turn, ++instructions)
          idleRounds = 0;
        if (idleRounds > 1)
          warp.yield();
      }
    }
  }
  return instructions;
}

/// Shows the last samples of a huge batch as if they were the whole of a small one.
class LastSamples final : public LoadedProgram {
public:
  LastSamples(Program huge, const Graph &small)
      : huge(std::move(huge)), module(sim::parseModule(this->huge.ptx)) {
    memory.mapVariables(module);
    for (const Buffer &buffer : this->huge.buffers) {
      size_t bytes = buffer.bytes() + 1;
      void *pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
      if (pages == MAP_FAILED)
        throw Error("cannot reserve addresses for ", buffer.name);
      contents[buffer.name] = {static_cast<char *>(pages),
                               [bytes](char *start) { munmap(start, bytes); }};
      memory.mapBuffer(buffer, static_cast<uint8_t *>(pages));
    }
    for (const Port &port : small.ports)
      shown.buffers.push_back({port.name, small.tensors[port.tensor].dtype,
                               small.tensors[port.tensor].shape, port.role});
  }

  const Program &program() const override { return shown; }
  void write(const std::string &buffer, std::string_view bytes, int64_t offset) override {
    std::ranges::copy(bytes, tailOf(buffer).begin() + offset);
  }
  void fill(const std::string &buffer, uint8_t value) override {
    std::ranges::fill(tailOf(buffer), static_cast<char>(value));
  }
  std::string read(const std::string &buffer, int64_t offset, int64_t size) override {
    return {tailOf(buffer).data() + offset, static_cast<size_t>(size)};
  }
  Timing time(const TimingProtocol &) override { throw Error("only a part of the program runs"); }

  /// A launch must come near the end of each huge port that it touches. Tensors of several sizes
  /// share a scratch buffer, so there some launch must.
  void run() override {
    constexpr int64_t kMostClusters = 24, kEnoughInstructions = 400'000;
    constexpr uint64_t kHuge = 1 << 28, kNear = 1 << 18;
    std::map<std::string, uint64_t> ends;
    for (const Launch &launch : huge.launches) {
      const sim::Kernel &kernel = module.kernel(launch.kernel);
      Launch plain = launch;
      plain.cooperative = false;
      sim::Grid grid(kernel, plain, sim::packParameters(kernel, launch, memory), memory,
                     findGpu("h100-sxm"));
      Reach reach;
      sim::Cluster cluster(grid, reach);
      for (int64_t done = 0, instructions = 0;
           done < std::min(grid.clusterCount, kMostClusters) && instructions < kEnoughInstructions;
           ++done) {
        cluster.start(grid.clusterCount - 1 - done);
        instructions += runToEnd(cluster);
      }
      for (const auto &[allocation, end] : reach.ends) {
        furthest = std::max(furthest, end);
        ends[allocation->name] = std::max(ends[allocation->name], end);
        EXPECT_TRUE(allocation->isScratch || allocation->bytes < kHuge ||
                    allocation->bytes - end < kNear)
            << launch.kernel << " stops at byte " << end << " of the " << allocation->bytes
            << " of " << allocation->name;
      }
    }
    for (const auto &[name, end] : ends)
      if (const Buffer *buffer = huge.findBuffer(name);
          buffer && std::cmp_greater(buffer->bytes(), kHuge))
        EXPECT_LT(buffer->bytes() - end, kNear) << name;
  }

  uint64_t furthest = 0;

private:
  std::span<char> tailOf(const std::string &buffer) {
    auto bytes = static_cast<size_t>(shown.findBuffer(buffer)->bytes());
    return {contents.at(buffer).get() + huge.findBuffer(buffer)->bytes() - bytes, bytes};
  }

  Program huge, shown;
  sim::Module module;
  sim::GlobalMemory memory;
  std::map<std::string, std::shared_ptr<char>> contents;
};

enum class Samples : uint8_t {
  Independent,
  /// The results depend on CTAs that do not run, so only addresses are checked.
  Coupled
};

/// Grows `batch_size` until the first input passes each of 2^`powers` elements.
void expectRightAtTheEnd(const Problem &problem, Axes axes, Samples samples,
                         const std::vector<int> &powers) {
  axes["batch_size"] = 1;
  Graph small = problem.graph(axes);
  const GraphTensor &sample = small.tensors[small.ports[0].tensor];
  ref::Checker checker(small, Precision::Eager);
  for (int power : powers) {
    SCOPED_TRACE(concat(problem.name(), " past 2^", power, " elements"));
    axes["batch_size"] = (int64_t{1} << power) / ref::elementsOf(sample.shape) + 4;
    CompileOptions options{.axes = axes, .runPtxas = false};
    Schedule schedule = problem.complete(options, {});
    // With an SM for each job, the last CTAs do the last work.
    options.gpu.sms = 1 << 28;
    options.gpu.clusterGroups = {options.gpu.sms};
    LastSamples loaded(problem.compile(options, schedule).program, small);
    if (samples == Samples::Coupled) {
      loaded.run();
    } else {
      ref::CheckResult result = checker.check(loaded);
      EXPECT_TRUE(result.passed()) << result.summary();
    }
    EXPECT_GT(loaded.furthest, uint64_t{1} * byteSize(sample.dtype) << power);
  }
}

TEST(LargeOffsets, AreRightInTheShippedProblems) {
  auto expect = [](const std::string &name, Samples samples, const Axes &axes) {
    expectRightAtTheEnd(Problem::load("problems/" + name + ".mlir"), axes, samples, {29, 31});
  };
  expect("conv_transposed_1d", Samples::Independent,
         {{"in_channels", 32}, {"out_channels", 32}, {"length", 256}});
  expect("densenet121_transition", Samples::Coupled, {{"height", 16}, {"width", 64}});
  expect("gru_hidden", Samples::Independent,
         {{"seq_len", 1}, {"num_layers", 1}, {"input_size", 64}, {"hidden_size", 32}});
  expect("netvlad_ghost", Samples::Coupled, {{"num_features", 50}, {"feature_size", 64}});
  expect("relu_self_attention", Samples::Independent,
         {{"max_seqlen", 64}, {"n_embd", 32}, {"n_head", 1}});
}

TEST(LargeOffsets, AreRightInEveryFamily) {
  for (const char *op :
       {"elementwise mul(%x, %x)", "permute(%x, order = [0, 2, 1])", "softmax(%x, axis = 2)",
        "reduction sum(%x, axes = 1)", "cumulative sum(%x, axis = 2)", "cat(%x, %x, axis = 1)",
        "pool max(%x, window = 3, stride = 2)", "matmul(%x, %x)", "take(%x, %rows, axis = 1)",
        "conv(%x, %taps, padding = 1, groups = 36)"}) {
    SCOPED_TRACE(op);
    Problem problem = Problem::parse(concat(R"(kix.problem @huge version 1 axes(batch_size = 1) {
      %x = kix.input f32[batch_size, 36, 36]
      %rows = kix.input i32[36] uniform(0, 36)
      %taps = kix.input f32[36, 1, 3]
      %y = kix.)",
                                            op, "\n kix.output %y }"),
                                     "huge");
    expectRightAtTheEnd(problem, {}, Samples::Independent, {29, 31, 32});
  }
}

} // namespace
} // namespace kix
