// Measures the simulator's speed on one core, with hazard checks on, over kernels that kix
// compiles.
#include "kix/Sim/Run.h"
#include "kix/Target/Compiler.h"

#include <random>

using namespace kix;

namespace {

constexpr double kLeastFlopsPerSecond = 2e9;
constexpr double kLeastInstructionsPerSecond = 2e6;
constexpr int kRepeats = 3;

struct Workload {
  const char *name;
  const char *body;
  double flops = 0; ///< If set, it runs on tensor cores and is judged by these.
};

// clang-format off
const Workload kWorkloads[] = {
    {"matmul tf32", "%a = kix.input f32[1024, 1024] %b = kix.input f32[1024, 1024] %y = kix.matmul(%a, %b)",
     2.0 * 1024 * 1024 * 1024},
    {"matmul bf16", "%a = kix.input bf16[1024, 1024] %b = kix.input bf16[1024, 1024] %y = kix.matmul(%a, %b)",
     2.0 * 1024 * 1024 * 1024},
    {"gelu", "%x = kix.input f32[1024, 1021] %y = kix.elementwise gelu(%x)"},
    {"softmax", "%x = kix.input f32[1024, 1021] %y = kix.softmax(%x, axis = 1)"},
    {"column sums", "%x = kix.input f32[4096, 1021] %y = kix.reduction sum(%x, axes = 0)"},
    {"transpose", "%x = kix.input f32[2048, 1021] %y = kix.permute(%x, order = [1, 0])"},
};
// clang-format on

sim::Memory drawInputs(const Program &program) {
  sim::Memory memory;
  std::minstd_rand random(1);
  for (const Buffer &buffer : program.buffers) {
    if (buffer.role != Role::Input)
      continue;
    // A bf16 is the upper half of an f32.
    size_t size = byteSize(buffer.dtype);
    std::string &bytes = memory[buffer.name];
    for (int64_t left = buffer.elements(); left > 0; --left) {
      auto value = std::bit_cast<std::array<char, 4>>(static_cast<float>(random()) * 0x1p-30F - 1);
      bytes.append(value.end() - size, value.end());
    }
  }
  return memory;
}

bool meetsTarget(const Workload &workload) {
  std::string text = concat("kix.problem @speed version 1 { ", workload.body, " kix.output %y }");
  Program program =
      Problem::parse(text, workload.name).compile({.precision = Precision::Tf32}, {}).program;
  if (workload.flops != 0 && program.ptx.find("wgmma") == std::string::npos)
    throw Error(workload.name, " does not use wgmma");
  const sim::Memory inputs = drawInputs(program);
  double seconds = INFINITY;
  sim::RunResult result;
  for (int repeat = 0; repeat < kRepeats; ++repeat) {
    sim::Memory memory = inputs;
    std::clock_t start = std::clock();
    result = sim::run(program, memory, {.threads = 1});
    seconds = std::min(seconds, static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
    if (result.fault)
      throw Error(workload.name, ": ", result.fault->message);
  }
  double instructions = static_cast<double>(result.warpInstructions) / seconds;
  bool isMet = workload.flops != 0 ? workload.flops / seconds >= kLeastFlopsPerSecond
                                   : instructions >= kLeastInstructionsPerSecond;
  std::printf("%-12s %6.3f s %6.1f M warp instructions/s", workload.name, seconds,
              instructions / 1e6);
  if (workload.flops != 0)
    std::printf(" %6.1f GFLOP/s", workload.flops / seconds / 1e9);
  std::printf("%s\n", isMet ? "" : "  below the target");
  return isMet;
}

} // namespace

int main(int argc, char **argv) {
  return runTool("kix-bench-simulator", [&] {
    if (argc != 1)
      throw InputError("usage: kix-bench-simulator");
    std::printf("CPU time on one core, best of %d, parsing and hazard checks included\n", kRepeats);
    return std::ranges::count_if(kWorkloads, std::not_fn(meetsTarget)) ? kCheckFailed : kSuccess;
  });
}
