#include "kix/Sim/Run.h"

#include "Commands.h"
#include "kix/Support/Error.h"

#include <iomanip>
#include <iostream>

namespace kix::sim {
namespace {

Json toJson(const RunResult &result, const std::vector<Mismatch> &mismatches, int64_t compared) {
  Json report = {{"status", result.fault         ? "fault"
                            : mismatches.empty() ? "passed"
                                                 : "mismatch"},
                 {"buffers_compared", compared},
                 {"warp_instructions", result.warpInstructions}};
  if (result.fault)
    report.update({{"fault", result.fault->kind},
                   {"line", result.fault->line},
                   {"kernel", result.fault->kernel},
                   {"message", result.fault->message}});
  for (const Mismatch &mismatch : mismatches)
    report["mismatches"].push_back({{"buffer", mismatch.buffer},
                                    {"count", mismatch.count},
                                    {"first_index", mismatch.firstIndex},
                                    {"actual", mismatch.actual},
                                    {"expected", mismatch.expected}});
  return report;
}

void writeBuffers(const Memory &memory, const Path &folder) {
  for (const auto &[name, bytes] : memory) {
    Path file = folder / (name + ".bin");
    // The folder may be the case's own, whose links could lead anywhere.
    if (std::error_code ignored; std::filesystem::is_symlink(file, ignored))
      throw InputError("cannot write ", file.string(), ": it is a link");
    writeFile(file, bytes);
  }
}

} // namespace

int runCommand(const RunArguments &arguments) {
  RunOptions options{.gpu = findGpu(arguments.target), .checkHazards = !arguments.skipHazards};
  Program program = readCase(arguments.folder);
  Memory memory;
  RunResult result = run(program, memory, options);
  std::vector<Mismatch> mismatches;
  int64_t compared = 0;
  if (!result.fault) {
    mismatches = findMismatches(program, memory);
    compared =
        std::ranges::count_if(program.buffers, [](const Buffer &b) { return b.after.has_value(); });
  }
  if (!arguments.out.empty())
    writeBuffers(memory, arguments.out);

  if (arguments.json) {
    std::cout
        << toJson(result, mismatches, compared).dump(2, ' ', false, Json::error_handler_t::replace)
        << "\n";
  } else if (const std::optional<Fault> &fault = result.fault) {
    std::cout << (Path(arguments.folder) / "kernel.ptx").string() << ":" << fault->line
              << ": fault: " << fault->kind << " in " << fault->kernel << ": " << fault->message
              << "\n";
  } else if (mismatches.empty()) {
    std::cout << "passed: no fault" << (options.checkHazards ? "" : " (hazard checks off)")
              << ", and "
              << (compared
                      ? concat(compared, compared == 1 ? " buffer" : " buffers", " as recorded")
                      : "the case records no output to compare with")
              << "\n";
  } else {
    for (const Mismatch &mismatch : mismatches)
      std::cout << std::setprecision(10) << "mismatch: " << mismatch.count << " of "
                << program.findBuffer(mismatch.buffer)->elements() << " elements of '"
                << mismatch.buffer << "' differ; element " << mismatch.firstIndex << " is "
                << mismatch.actual << ", not " << mismatch.expected << "\n";
  }
  return result.fault || !mismatches.empty() ? kCheckFailed : kSuccess;
}

} // namespace kix::sim
