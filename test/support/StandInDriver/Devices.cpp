// Devices, contexts and NVML.

#include "Card.h"

#include "kix/Support/Error.h"

#include <dlfcn.h>

namespace kix::standin {

thread_local CUcontext currentContext = nullptr;

Card &card() {
  // Never destroyed: callers free their handles from static destructors.
  static Card *instance = new Card;
  return *instance;
}

int64_t setting(const char *variable, int64_t fallback) {
  const char *text = std::getenv(variable);
  return text && *text ? std::stoll(text) : fallback;
}

std::vector<std::string> cardNames() {
  const char *text = std::getenv("KIX_STAND_IN_CARDS");
  std::istringstream list(text && *text ? text : "h100-sxm");
  std::vector<std::string> names;
  for (std::string name; std::getline(list, name, ',');)
    if (name != "none")
      names.push_back(name);
  return names;
}

namespace {

/// Runs an entry point that asks about one card, and gives it the card's name.
template <typename Body>
CUresult withDevice(CUdevice device, const Body &body) {
  return withDriver([&] {
    std::vector<std::string> names = cardNames();
    if (device < 0 || device >= std::ssize(names))
      return CUDA_ERROR_INVALID_DEVICE;
    return body(names[device]);
  });
}

const Gpu &gpuOf(const std::string &name) { return findGpu(name == "a100" ? "h100-sxm" : name); }

} // namespace
} // namespace kix::standin

using namespace kix::standin;

void kixStandInSelect() {
  Dl_info library;
  dladdr(reinterpret_cast<void *>(&kixStandInSelect), &library);
  setenv("KIX_CUDA_DRIVER", library.dli_fname, 1);
  setenv("KIX_NVML", library.dli_fname, 1);
}

void kixStandInRestart() {
  std::lock_guard lock(card().mutex);
  card().initialised = false;
  card().fault = CUDA_SUCCESS;
  currentContext = nullptr;
}

StandInCounts kixStandInCounts() {
  std::lock_guard lock(card().mutex);
  return card().counts;
}

void kixStandInReadCounts(StandInCounts *counts) { *counts = kixStandInCounts(); }

CUresult cuInit(unsigned flags) {
  std::lock_guard lock(card().mutex);
  if (flags != 0)
    return CUDA_ERROR_INVALID_VALUE;
  if (cardNames().empty())
    return CUDA_ERROR_NO_DEVICE;
  card().initialised = true;
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
  *version = 13000;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **name) {
#define NAMED(suffix)                                                                              \
  {                                                                                                \
    CUDA_##suffix, "CUDA_" #suffix                                                                 \
  }
  static const std::map<CUresult, const char *> names = {NAMED(SUCCESS),
                                                         NAMED(ERROR_INVALID_VALUE),
                                                         NAMED(ERROR_OUT_OF_MEMORY),
                                                         NAMED(ERROR_NOT_INITIALIZED),
                                                         NAMED(ERROR_NO_DEVICE),
                                                         NAMED(ERROR_INVALID_DEVICE),
                                                         NAMED(ERROR_INVALID_IMAGE),
                                                         NAMED(ERROR_INVALID_CONTEXT),
                                                         NAMED(ERROR_NO_BINARY_FOR_GPU),
                                                         NAMED(ERROR_INVALID_PTX),
                                                         NAMED(ERROR_UNSUPPORTED_PTX_VERSION),
                                                         NAMED(ERROR_INVALID_HANDLE),
                                                         NAMED(ERROR_ILLEGAL_STATE),
                                                         NAMED(ERROR_NOT_FOUND),
                                                         NAMED(ERROR_NOT_READY),
                                                         NAMED(ERROR_ILLEGAL_ADDRESS),
                                                         NAMED(ERROR_LAUNCH_OUT_OF_RESOURCES),
                                                         NAMED(ERROR_ILLEGAL_INSTRUCTION),
                                                         NAMED(ERROR_MISALIGNED_ADDRESS),
                                                         NAMED(ERROR_LAUNCH_FAILED),
                                                         NAMED(ERROR_COOPERATIVE_LAUNCH_TOO_LARGE),
                                                         NAMED(ERROR_STREAM_CAPTURE_UNSUPPORTED),
                                                         NAMED(ERROR_STREAM_CAPTURE_INVALIDATED),
                                                         NAMED(ERROR_INVALID_CLUSTER_SIZE)};
#undef NAMED
  auto found = names.find(error);
  *name = found == names.end() ? nullptr : found->second;
  return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int *count) {
  return withDriver([&] {
    *count = static_cast<int>(cardNames().size());
    return CUDA_SUCCESS;
  });
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  return withDevice(ordinal, [&](const std::string &) {
    *device = ordinal;
    return CUDA_SUCCESS;
  });
}

CUresult cuDeviceGetName(char *text, int length, CUdevice device) {
  // Not the real card's name, so that no record made here can pass for a measurement.
  return withDevice(device, [&](const std::string &name) {
    std::snprintf(text, length, "NVIDIA %s stand-in", name.c_str());
    return CUDA_SUCCESS;
  });
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
  return withDevice(device, [&](const std::string &) {
    for (int index = 0; index < 16; ++index)
      uuid->bytes[index] = static_cast<char>(index == 15 ? device : index * 0x11);
    return CUDA_SUCCESS;
  });
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
  return withDevice(device, [&](const std::string &) {
    *bytes = totalMemory();
    return CUDA_SUCCESS;
  });
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  return withDevice(device, [&](const std::string &name) {
    const kix::Gpu &gpu = gpuOf(name);
    const std::map<int, int64_t> values = {
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, name == "a100" ? 8 : 9},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, gpu.sms},
        {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, gpu.l2Bytes},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, gpu.sharedBytesPerCta}};
    auto found = values.find(attribute);
    if (found == values.end())
      return CUDA_ERROR_INVALID_VALUE;
    *value = static_cast<int>(found->second);
    return CUDA_SUCCESS;
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  return withDevice(device, [&](const std::string &name) {
    if (card().fault)
      return card().fault;
    const kix::Gpu &gpu = gpuOf(name);
    bool otherModel = gpu.name != card().gpu.name && card().counts.bytesHeld == 0;
    if (!card().simulator || otherModel) {
      card().gpu = gpu;
      card().simulator = std::make_unique<kix::sim::Simulator>(
          kix::sim::RunOptions{.gpu = gpu, .checkHazards = false});
      if (setting("KIX_STAND_IN_HOST", 0))
        card().reachHost();
    }
    *context = &card().contexts.at(device);
    (*context)->device = device;
    return CUDA_SUCCESS;
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return withDevice(device, [](const std::string &) { return CUDA_SUCCESS; });
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  return withDriver([&] {
    *context = currentContext;
    return CUDA_SUCCESS;
  });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return withDriver([&] {
    currentContext = context;
    return CUDA_SUCCESS;
  });
}

// NVML. Each call returns 0 for success.
extern "C" {

int nvmlInit_v2() { return 0; }

int nvmlSystemGetDriverVersion(char *text, unsigned length) {
  std::snprintf(text, length, "580.0.0");
  return 0;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, void **device) {
  constexpr int kNotFound = 6;
  *device = &card();
  std::string_view text = uuid;
  return text.size() == 40 && text.starts_with("GPU-00112233-4455-6677-8899-aabbccddee")
             ? 0
             : kNotFound;
}

int nvmlDeviceGetEnforcedPowerLimit(void *, unsigned *milliwatts) {
  *milliwatts = 700'000;
  return 0;
}

int nvmlDeviceGetClockInfo(void *, int clock, unsigned *mhz) {
  constexpr int kMemoryClock = 2;
  *mhz = clock == kMemoryClock ? 2619 : setting("KIX_STAND_IN_THROTTLE", 0) ? 1690 : 1980;
  return 0;
}

int nvmlDeviceGetCurrentClocksEventReasons(void *, unsigned long long *reasons) {
  *reasons = setting("KIX_STAND_IN_THROTTLE", 0);
  return 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(void *, unsigned *count, void *) {
  *count = 1 + setting("KIX_STAND_IN_OTHER_PROCESSES", 0);
  return 0;
}

} // extern "C"
