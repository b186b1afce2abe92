#include "Devices.h"

#include "kix/Runtime/Launcher.h"

#include <charconv>
#include <iomanip>

namespace kix {
namespace {

/// The ordinals of the sm_90 GPUs. `whyNone` says what stood in the way of the first that is not.
std::vector<int> usableGpus(std::string &whyNone) {
  std::vector<int> usable;
  int count = 0;
  try {
    const Driver &driver = Driver::get();
    driver.check(driver.cuDeviceGetCount(&count), "count the GPUs");
    whyNone = "no GPU: the CUDA driver finds none";
  } catch (const Error &error) {
    whyNone = error.what();
  }
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    try {
      const Driver &driver = Driver::get();
      CUdevice device = 0;
      driver.check(driver.cuDeviceGet(&device, ordinal), "open a GPU");
      requireSm90(driver, device);
      usable.push_back(ordinal);
    } catch (const Error &error) {
      if (ordinal == 0)
        whyNone = error.what();
    }
  }
  return usable;
}

} // namespace

std::string LoadedProgram::read(const std::string &buffer) {
  return read(buffer, 0, bufferOf(program(), buffer).bytes());
}

const Buffer &bufferOf(const Program &program, const std::string &name) {
  const Buffer *buffer = program.findBuffer(name);
  if (!buffer)
    throw InputError("the program has no buffer '", name, "'");
  return *buffer;
}

void checkRange(std::string_view what, int64_t total, int64_t offset, int64_t count) {
  if (offset < 0 || count < 0 || offset > total || count > total - offset)
    throw InputError(concat(count), " bytes at offset ", offset, " lie outside ", what,
                     ", which has ", total);
}

std::string formatBytes(int64_t bytes) {
  for (auto [shift, unit] : {std::pair{30, " GiB"}, {20, " MiB"}, {10, " KiB"}})
    if (bytes >> shift)
      return concat(std::fixed, std::setprecision(1), std::ldexp(bytes, -shift), unit);
  return concat(bytes, " bytes");
}

std::unique_ptr<Device> openDevice(const std::string &name, const DeviceOptions &options) {
  if (name == "sim")
    return openSimulator(options, "");
  if (name == "auto" || name == "cuda") {
    std::string whyNone;
    std::vector<int> usable = usableGpus(whyNone);
    if (!usable.empty())
      return std::make_unique<CudaDevice>(usable.front(), options);
    if (name == "cuda")
      throw InputError("device 'cuda': ", whyNone);
    return openSimulator(options, whyNone);
  }
  constexpr std::string_view prefix = "cuda:";
  if (name.starts_with(prefix)) {
    int ordinal = -1;
    const char *end = name.data() + name.size();
    if (std::from_chars(name.data() + prefix.size(), end, ordinal).ptr == end && ordinal >= 0)
      return std::make_unique<CudaDevice>(ordinal, options);
  }
  throw InputError("unknown device '", name, "'; use auto, cuda, cuda:N or sim");
}

std::vector<std::string> listGpus() {
  std::string whyNone;
  std::vector<std::string> names;
  for (int ordinal : usableGpus(whyNone))
    names.push_back(concat("cuda:", ordinal));
  return names;
}

int64_t parseBytes(const std::string &text) {
  static const std::map<std::string_view, double> units = {
      {"", 1},         {"B", 1},    {"K", 0x1p10}, {"KiB", 0x1p10}, {"KB", 1e3}, {"M", 0x1p20},
      {"MiB", 0x1p20}, {"MB", 1e6}, {"G", 0x1p30}, {"GiB", 0x1p30}, {"GB", 1e9}};
  double number = 0;
  const char *end = text.data() + text.size();
  const char *rest = std::from_chars(text.data(), end, number).ptr;
  auto unit = units.find({rest + (rest != end && *rest == ' '), end});
  double bytes = unit == units.end() ? 0 : number * unit->second;
  if (!(bytes >= 1 && bytes < 0x1p62))
    throw InputError("'", text, "' is not a size; write one such as 8GiB, 512MiB or 1000000");
  return static_cast<int64_t>(bytes);
}

} // namespace kix
