// Feeds one input to the reader of case.json if it starts with a brace, else to the PTX parser and
// a few steps of the executor. Any exception but InputError and FaultError is a failure.
#include "kix/Sim/Machine.h"

using namespace kix;
using namespace kix::sim;

namespace {

constexpr int kSteps = 300;
constexpr int64_t kBufferBytes = 1 << 16;
constexpr size_t kMostLocalBytes = 4096;

void readAsCase(std::string_view text) {
  static const TemporaryFolder folder;
  writeFile(folder / "kernel.ptx", "");
  // The seeds' buffer files are absent, and would end the reading early.
  std::string renamed(text);
  for (std::string key : {"\"before\"", "\"after\""})
    for (size_t at = renamed.find(key); at != std::string::npos; at = renamed.find(key, at))
      renamed[at + 1] = '_';
  writeFile(folder / "case.json", renamed);
  Program program = readCase(folder.path());
  GlobalMemory memory;
  for (const Buffer &buffer : program.buffers)
    memory.mapBuffer(buffer, nullptr);
  for (const Launch &launch : program.launches) {
    Kernel kernel;
    for (const Argument &argument : launch.args) {
      auto bytes = std::visit([](const auto &value) { return uint32_t{sizeof(value)}; }, argument);
      bytes = std::holds_alternative<TensorMapArgument>(argument) ? 128 : std::min(bytes, 8U);
      kernel.parameters.push_back({"", kernel.parameterBytes, bytes});
      kernel.parameterBytes += bytes;
    }
    Grid accepted(kernel, launch, packParameters(kernel, launch, memory), memory,
                  findGpu("h100-sxm"));
  }
}

/// Every 64-bit parameter points at one buffer, every tensor map covers it, and the rest are small.
std::string parametersOf(const Kernel &kernel, uint64_t address) {
  std::string parameters(kernel.parameterBytes, 0);
  TensorMap map = encodeTensorMap({"", 0, "f32", {32, 64}, {128}, {32, 8}, {1, 1}, 128}, address);
  uint32_t number = 70;
  for (const Parameter &parameter : kernel.parameters) {
    if (parameter.bytes == sizeof(map))
      std::memcpy(&parameters[parameter.offset], &map, sizeof(map));
    else if (parameter.bytes == sizeof(address))
      std::memcpy(&parameters[parameter.offset], &address, sizeof(address));
    else if (parameter.bytes == sizeof(number))
      std::memcpy(&parameters[parameter.offset], &number, sizeof(number));
  }
  return parameters;
}

void runAsPtx(std::string_view text) {
  Module module = parseModule(text);
  for (const auto &[name, kernel] : module.kernels) {
    if (kernel.localBytes > kMostLocalBytes)
      continue;
    std::vector<uint8_t> contents(kBufferBytes, 1);
    GlobalMemory memory;
    uint64_t address = memory.mapBuffer({"x", DType::U8, {kBufferBytes}}, contents.data()).address;
    Launch launch{.grid = kernel.requiredCluster.value_or(Dim3{1, 1, 1}),
                  .block = kernel.requiredThreads.value_or(Dim3{128, 1, 1}),
                  .shared = 32768};
    Grid grid(kernel, launch, parametersOf(kernel, address), memory, findGpu("h100-sxm"));
    Observer observer;
    Cluster cluster(grid, observer);
    cluster.start(0);
    for (int step = 0; step < kSteps; ++step)
      for (Warp &warp : std::span(cluster.ctas[0].warps).first(std::min(grid.warpsPerCta, 4)))
        warp.step();
    cluster.describeDeadlock();
  }
}

} // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  std::string_view text(reinterpret_cast<const char *>(data), size);
  try {
    text.starts_with('{') ? readAsCase(text) : runAsPtx(text);
  } catch (const InputError &) {
    return 0;
  } catch (const FaultError &) {
    return 0;
  }
  return 0;
}
