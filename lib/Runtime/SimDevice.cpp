#include "Devices.h"

#include "kix/Sim/Estimate.h"
#include "kix/Sim/Run.h"

namespace kix {
namespace {

/// What a buffer holds where nothing has written it: NaN in every float type.
constexpr char kUnwritten = '\xff';

/// Calls the simulator, whose bad input is a program that the card would refuse.
template <typename Call>
auto refusing(const Call &call) {
  try {
    return call();
  } catch (const InputError &error) {
    throw ProgramRefused(error.what());
  }
}

class SimProgram final : public LoadedProgram {
public:
  SimProgram(const DeviceOptions &options, Program loaded)
      : options(options), source(std::move(loaded)) {
    refusing([&] { sim::checkLaunchable(source, options.gpu); });
  }

  const Program &program() const override { return source; }

  void write(const std::string &buffer, std::string_view bytes, int64_t offset) override {
    checkRange("'" + buffer + "'", bufferOf(source, buffer).bytes(), offset, std::ssize(bytes));
    contents(buffer).replace(offset, bytes.size(), bytes);
  }

  void fill(const std::string &buffer, uint8_t value) override {
    std::ranges::fill(contents(buffer), static_cast<char>(value));
  }

  std::string read(const std::string &buffer, int64_t offset, int64_t size) override {
    checkRange("'" + buffer + "'", bufferOf(source, buffer).bytes(), offset, size);
    return contents(buffer).substr(offset, size);
  }

  void run() override {
    checkMemoryLimit();
    if (options.onRun)
      options.onRun(true);
    sim::RunResult result = refusing([&] {
      return sim::run(source, memory, {.gpu = options.gpu, .checkHazards = options.checkHazards});
    });
    forms.merge(result.executedForms);
    if (const std::optional<sim::Fault> &fault = result.fault)
      throw DeviceFault(fault->kind,
                        concat(fault->kind, " in ", fault->kernel, " at PTX line ", fault->line,
                               ": ", fault->message),
                        fault->line);
    if (options.onRun)
      options.onRun(false);
  }

  Timing time(const TimingProtocol &) override {
    sim::Estimate estimate = refusing([&] { return sim::estimate(source, {.gpu = options.gpu}); });
    Timing timing{.estimated = true, .microseconds = {estimate.microseconds}};
    for (const sim::LaunchEstimate &launch : estimate.launches)
      timing.launchMicroseconds.push_back(launch.microseconds);
    return timing;
  }

  std::set<std::string> executedForms() const override { return forms; }

private:
  void checkMemoryLimit() const {
    int64_t total = 0;
    for (const Buffer &buffer : source.buffers)
      total += buffer.bytes();
    if (options.maxMemory > 0 && total > options.maxMemory)
      throw OutOfMemory("the program's buffers take ", formatBytes(total),
                        " and --max-memory allows ", formatBytes(options.maxMemory));
  }

  std::string &contents(const std::string &name) {
    if (auto found = memory.find(name); found != memory.end())
      return found->second;
    const Buffer &buffer = bufferOf(source, name);
    checkMemoryLimit();
    if (buffer.before)
      return memory[name] = *buffer.before;
    return memory[name] = std::string(buffer.bytes(), buffer.fill.value_or(kUnwritten));
  }

  DeviceOptions options;
  Program source;
  sim::Memory memory;
  std::set<std::string> forms;
};

class SimDevice final : public Device {
public:
  SimDevice(const DeviceOptions &options, std::string fallbackReason)
      : options(options), description{.device = "sim",
                                      .simulated = true,
                                      .name = options.gpu.name,
                                      .target = options.gpu.name,
                                      .sms = options.gpu.sms,
                                      .fallbackReason = std::move(fallbackReason)} {}

  const DeviceFacts &facts() const override { return description; }

  std::unique_ptr<LoadedProgram> load(Program program) override {
    return std::make_unique<SimProgram>(options, std::move(program));
  }

private:
  DeviceOptions options;
  DeviceFacts description;
};

} // namespace

std::unique_ptr<Device> openSimulator(const DeviceOptions &options, std::string fallbackReason) {
  return std::make_unique<SimDevice>(options, std::move(fallbackReason));
}

} // namespace kix
