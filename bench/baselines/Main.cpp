// Lists the baseline's steps for each problem named, with the timing model's estimate for each
// plain kernel. It plans on the stand-in driver, so it needs no GPU.
#include "kix/Ref/Baseline.h"
#include "kix/Sim/Estimate.h"
#include "kix/Target/Compiler.h"
#include "kix/Target/Ptxas.h"
#include "test/support/StandInDriver/StandInDriver.h"

using namespace kix;

namespace {

void list(CudaDevice &device, const Path &file) {
  auto baseline = ref::loadBaseline(device, Problem::load(file).graph({}), Precision::Eager);
  std::printf("%s\n", file.c_str());
  std::vector<std::string> steps = baseline->steps();
  for (size_t i = 0; i < steps.size(); ++i) {
    std::printf("  %-42s", steps[i].c_str());
    if (std::optional<Program> program = baseline->plainKernelOf(i)) {
      assemble(*program);
      sim::LaunchEstimate launch = sim::estimate(*program).launches.front();
      std::printf("%8.1f us estimated, bound by %s", launch.microseconds, launch.bound.c_str());
    }
    std::printf("\n");
  }
}

} // namespace

int main(int argc, char **argv) {
  return runTool("kix-bench-baselines", [&] {
    if (argc < 2)
      throw InputError("usage: kix-bench-baselines PROBLEM.mlir...");
    kixStandInSelect();
    setenv("KIX_STAND_IN_DRY", "1", 1);
    setenv("KIX_CUDA_LIBRARIES", KIX_STAND_IN_FOLDER, 1);
    CudaDevice device(0);
    for (int i = 1; i < argc; ++i)
      list(device, argv[i]);
    return kSuccess;
  });
}
