// check-case PROBLEM CASE [PRECISION] [AXIS=VALUE]...
// Checks a case, such as one compiled from hand-written tile IR, against a problem's reference.

#include "kix/Ref/Check.h"
#include "kix/Target/Compiler.h"

#include <iostream>

using namespace kix;

int main(int argc, char **argv) {
  return runTool("check-case", [&] {
    if (argc < 3)
      throw InputError("usage: check-case PROBLEM CASE [PRECISION] [AXIS=VALUE]...");
    Precision precision = Precision::Eager;
    Axes axes;
    for (std::string word : std::span(argv + 3, argv + argc)) {
      if (size_t equals = word.find('='); equals != std::string::npos)
        axes[word.substr(0, equals)] = std::stoll(word.substr(equals + 1));
      else
        precision = parsePrecision(word);
    }

    Program program = readCase(argv[2]);
    bool spills = std::ranges::any_of(program.launches, [](const Launch &launch) {
      return launch.localBytes != 0 || launch.wgmmaSerialized;
    });
    std::cout << (spills ? "spills\n" : "no spills\n");
    ref::CheckResult result =
        ref::check(Problem::load(argv[1]).graph(axes), program, *openDevice("sim"), precision);
    std::cout << result.summary() << "\n";
    return result.passed() ? kSuccess : kCheckFailed;
  });
}
