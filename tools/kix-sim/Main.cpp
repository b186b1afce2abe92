#include "Commands.h"
#include "kix/Support/Error.h"

#include <CLI/CLI.hpp>

int main(int argc, char **argv) {
  using namespace kix::sim;
  CLI::App app("Runs a case's PTX on a simulated H100.", "kix-sim");
  app.require_subcommand(1);

  RunArguments runArguments;
  CLI::App *run =
      app.add_subcommand("run", "Execute a case, check it for hazards and compare its outputs");
  run->add_option("case", runArguments.folder, "A folder with case.json and kernel.ptx")
      ->required();
  run->add_option("--out", runArguments.out, "Write each buffer's final bytes to DIR/NAME.bin")
      ->type_name("DIR");
  run->add_option("--target", runArguments.target, "h100-sxm (default) or h100-pcie");
  run->add_flag("--no-hazards", runArguments.skipHazards,
                "Check only bounds, alignment and deadlock");
  run->add_flag("--json", runArguments.json, "Print one JSON document");

  TimeArguments timeArguments;
  CLI::App *time = app.add_subcommand("time", "Estimate a case's time, and explain it");
  time->add_option("case", timeArguments.folder, "A folder with case.json and kernel.ptx")
      ->required();
  time->add_option("--target", timeArguments.target, "h100-sxm (default) or h100-pcie");
  time->add_option("--trace", timeArguments.trace, "Write one SM's timeline as a Chrome trace")
      ->type_name("FILE");
  time->add_option("--constant", timeArguments.constants, "Replace a constant of the model")
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false);
  time->add_flag("--json", timeArguments.json, "Print one JSON document");

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError &error) {
    return app.exit(error) == 0 ? kix::kSuccess : kix::kBadInput;
  }
  return kix::runTool(
      "kix-sim", [&] { return *time ? timeCommand(timeArguments) : runCommand(runArguments); });
}
