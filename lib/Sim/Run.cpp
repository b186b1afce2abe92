#include "kix/Sim/Run.h"

#include "Hazards/History.h"
#include "Scheduler.h"
#include "kix/Sim/Simulator.h"

#include <charconv>
#include <sched.h>
#include <unistd.h>

namespace kix::sim {

namespace {

int defaultThreads() {
  if (const char *setting = std::getenv("KIX_THREADS"); setting && *setting) {
    std::string_view text = setting;
    int threads = 0;
    if (std::from_chars(text.begin(), text.end(), threads).ptr != text.end() || threads < 1)
      throw InputError("KIX_THREADS must be a positive integer, not '", text, "'");
    return threads;
  }
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

void checkLaunches(const Program &program, const Module &module, const Gpu &gpu) {
  validate(program);
  GlobalMemory memory;
  for (const Buffer &buffer : program.buffers)
    memory.mapBuffer(buffer, nullptr);
  for (const Launch &launch : program.launches) {
    const Kernel &kernel = module.kernel(launch.kernel);
    Grid accepted(kernel, launch, packParameters(kernel, launch, memory), memory, gpu);
  }
}

/// Otherwise the system would kill the process, with no word of why.
void checkFitsHost(const Program &program, const Module &module) {
  uint64_t needed = 0;
  for (const Buffer &buffer : program.buffers)
    needed += buffer.bytes();
  for (const Variable &variable : module.variables)
    needed += variable.bytes;
  uint64_t present = uint64_t(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  if (needed > present)
    throw InputError("the buffers and variables take ", needed >> 20, " MiB, and this host has ",
                     present >> 20, " MiB; `kix-sim time` needs no data");
}

void mapBuffer(const Buffer &buffer, Memory &contents, Simulator &simulator) {
  auto [entry, isNew] = contents.try_emplace(buffer.name);
  std::string &bytes = entry->second;
  if (isNew && buffer.before)
    bytes = *buffer.before;
  else if (isNew) // Unwritten floats read as NaN.
    bytes.assign(buffer.bytes(), static_cast<char>(buffer.fill.value_or(0xff)));
  if (std::ssize(bytes) != buffer.bytes())
    throw InputError("buffer '", buffer.name, "' takes ", buffer.bytes(), " bytes, but is given ",
                     bytes.size());
  const Allocation &allocation = simulator.memory.mapBuffer(
      buffer, reinterpret_cast<uint8_t *>(bytes.data()), !isNew || buffer.before || buffer.fill);
  if (buffer.role == Role::Input || buffer.role == Role::Parameter)
    simulator.markInput(allocation);
}

} // namespace

Simulator::Simulator(RunOptions given) : options(std::move(given)) {
  if (options.threads < 1)
    options.threads = defaultThreads();
  if (options.checkHazards)
    history = std::make_unique<LaunchHistory>();
}

Simulator::~Simulator() = default;

std::optional<Fault> Simulator::launch(const Kernel &kernel, const Launch &launch,
                                       std::string parameters) {
  Grid grid(kernel, launch, std::move(parameters), memory, options.gpu);
  if (history)
    history->begin(grid);
  LaunchOutcome outcome = runGrid(grid, history.get(), options.threads);
  warpInstructions += outcome.warpInstructions;
  for (const Instruction &instruction : kernel.code)
    if (outcome.executed[instruction.index])
      executedForms.insert(instruction.form);
  return outcome.fault;
}

void Simulator::markDefined(uint64_t address, uint64_t bytes) {
  const Allocation *allocation = memory.find(address);
  if (history && allocation && !allocation->startsDefined && allocation->holds(address, bytes))
    history->shadowOf(*allocation).defined.assign(address - allocation->address, bytes, true);
}

void Simulator::markInput(const Allocation &allocation) {
  if (history)
    history->shadowOf(allocation).isOnlyRead = true;
}

RunResult run(const Program &program, Memory &memory, const RunOptions &options) {
  Module module = parseModule(program.ptx);
  checkLaunches(program, module, options.gpu);
  checkFitsHost(program, module);
  Simulator simulator(options);
  simulator.memory.mapVariables(module);
  for (const Buffer &buffer : program.buffers)
    mapBuffer(buffer, memory, simulator);
  RunResult result;
  for (auto launch = program.launches.begin(); launch != program.launches.end() && !result.fault;
       ++launch) {
    const Kernel &kernel = module.kernel(launch->kernel);
    result.fault =
        simulator.launch(kernel, *launch, packParameters(kernel, *launch, simulator.memory));
  }
  result.executedForms = std::move(simulator.executedForms);
  result.warpInstructions = simulator.warpInstructions;
  return result;
}

void checkLaunchable(const Program &program, const Gpu &gpu) {
  checkLaunches(program, parseModule(program.ptx), gpu);
}

std::set<std::string> instructionForms(const Program &program) {
  Module module = parseModule(program.ptx);
  std::set<const Kernel *> kernels;
  for (const Launch &launch : program.launches)
    kernels.insert(&module.kernel(launch.kernel));
  std::set<std::string> forms;
  for (const Kernel *kernel : kernels)
    for (const Instruction &instruction : kernel->code)
      forms.insert(instruction.form);
  return forms;
}

} // namespace kix::sim
