#include "kix/Runtime/Driver.h"

#include <dlfcn.h>

namespace kix {
namespace {

// Two steps, so that cuda.h's renaming happens before the name becomes a string.
#define KIX_QUOTE(text) #text
#define KIX_SYMBOL(name) KIX_QUOTE(name)

void *findSymbol(void *library, const std::string &file, std::string_view name) {
  void *symbol = dlsym(library, std::string(name).c_str());
  // Drivers before CUDA 12.8 have only the first version, which takes the same arguments.
  if (!symbol && name == "cuEventElapsedTime_v2")
    symbol = dlsym(library, "cuEventElapsedTime");
  if (!symbol)
    throw InputError("the CUDA driver ", file, " lacks ", name,
                     "; kix needs a driver for CUDA 12.4 or later");
  return symbol;
}

Driver openDriver() {
  const char *chosen = std::getenv("KIX_CUDA_DRIVER");
  std::string file = chosen && *chosen ? chosen : "libcuda.so.1";
  void *library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library)
    throw InputError("no GPU: cannot load the CUDA driver: ", dlerror());

  Driver driver;
#define KIX_LOAD_CALL(name)                                                                        \
  driver.name =                                                                                    \
      reinterpret_cast<decltype(driver.name)>(findSymbol(library, file, KIX_SYMBOL(name)));
  KIX_DRIVER_CALLS(KIX_LOAD_CALL)
#undef KIX_LOAD_CALL

  CUresult result = driver.cuInit(0);
  if (result == CUDA_ERROR_NO_DEVICE)
    throw InputError("no GPU: the CUDA driver finds none (is CUDA_VISIBLE_DEVICES set?)");
  if (result == CUDA_ERROR_STUB_LIBRARY)
    throw InputError("no GPU: ", file, " is the toolkit's stub, not a driver");
  if (result != CUDA_SUCCESS)
    throw InputError("no GPU: the CUDA driver does not start: ", driver.errorName(result));
  return driver;
}

/// Null unless the error is one that a running kernel leaves behind.
const char *faultKind(CUresult result) {
  switch (result) {
  case CUDA_ERROR_ILLEGAL_ADDRESS:
  case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    return "out-of-bounds";
  case CUDA_ERROR_MISALIGNED_ADDRESS:
    return "misaligned";
  case CUDA_ERROR_ILLEGAL_INSTRUCTION:
  case CUDA_ERROR_INVALID_PC:
  case CUDA_ERROR_HARDWARE_STACK_ERROR:
    return "illegal-instruction";
  case CUDA_ERROR_LAUNCH_FAILED:
  case CUDA_ERROR_ASSERT:
    return "trap";
  case CUDA_ERROR_LAUNCH_TIMEOUT:
    return "deadlock";
  default:
    return nullptr;
  }
}

} // namespace

const Driver &Driver::get() {
  static const Driver driver = openDriver();
  return driver;
}

std::string Driver::errorName(CUresult result) const {
  const char *name = nullptr;
  if (cuGetErrorName(result, &name) == CUDA_SUCCESS && name)
    return name;
  return concat("CUDA error ", static_cast<int>(result));
}

void Driver::check(CUresult result, std::string_view doing) const {
  if (result == CUDA_SUCCESS)
    return;
  if (const char *kind = faultKind(result))
    throw DeviceFault(kind, concat("a kernel faulted on the GPU: ", errorName(result)));
  if (result == CUDA_ERROR_OUT_OF_MEMORY)
    throw OutOfMemory("cannot ", doing, ": the GPU is out of memory");
  throw Error("cannot ", doing, ": ", errorName(result));
}

} // namespace kix
