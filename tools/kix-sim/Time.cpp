#include "Commands.h"
#include "kix/Sim/Estimate.h"

namespace kix::sim {
namespace {

std::pair<std::string, double> parseConstant(const std::string &text) {
  size_t equals = text.find('=');
  Json value = equals == text.npos ? Json() : Json::parse(text.substr(equals + 1), nullptr, false);
  if (!value.is_number())
    throw InputError("--constant expects NAME=NUMBER, got '", text, "'");
  return {text.substr(0, equals), value.get<double>()};
}

} // namespace

int timeCommand(const TimeArguments &arguments) {
  EstimateOptions options{.gpu = findGpu(arguments.target), .timeline = !arguments.trace.empty()};
  for (const std::string &text : arguments.constants) {
    auto [name, value] = parseConstant(text);
    options.constants[name] = value;
  }
  Program program = readCase(arguments.folder);
  Estimate result;
  try {
    result = estimate(program, options);
  } catch (const FaultError &error) {
    std::cerr << error.what() << '\n';
    if (arguments.json)
      std::cout << Json{{"status", "fault"},
                        {"fault", error.fault.kind},
                        {"line", error.fault.line},
                        {"kernel", error.fault.kernel},
                        {"message", error.fault.message}}
                       .dump(2)
                << '\n';
    return kCheckFailed;
  }
  if (options.timeline)
    writeFile(arguments.trace, toChromeTrace(result).dump());
  std::cout << (arguments.json ? toJson(result).dump(2) + '\n' : explain(result));
  return kSuccess;
}

} // namespace kix::sim
