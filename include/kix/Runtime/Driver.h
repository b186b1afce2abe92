// The CUDA driver API, opened at run time so that kix builds and starts without it.
#pragma once

#include "kix/Runtime/Device.h"

#include <cuda.h>

// cuda.h renames some of these by macro (cuMemAlloc is cuMemAlloc_v2). The members and the symbols
// looked up follow, so each call has the version that its declaration describes.
#define KIX_DRIVER_CALLS(CALL)                                                                     \
  CALL(cuInit)                                                                                     \
  CALL(cuDriverGetVersion)                                                                         \
  CALL(cuGetErrorName)                                                                             \
  CALL(cuDeviceGet)                                                                                \
  CALL(cuDeviceGetCount)                                                                           \
  CALL(cuDeviceGetName)                                                                            \
  CALL(cuDeviceGetAttribute)                                                                       \
  CALL(cuDeviceGetUuid)                                                                            \
  CALL(cuDeviceTotalMem)                                                                           \
  CALL(cuDevicePrimaryCtxRetain)                                                                   \
  CALL(cuDevicePrimaryCtxRelease)                                                                  \
  CALL(cuCtxGetCurrent)                                                                            \
  CALL(cuCtxSetCurrent)                                                                            \
  CALL(cuCtxSynchronize)                                                                           \
  CALL(cuMemGetInfo)                                                                               \
  CALL(cuMemAlloc)                                                                                 \
  CALL(cuMemFree)                                                                                  \
  CALL(cuMemcpyHtoD)                                                                               \
  CALL(cuMemcpyDtoH)                                                                               \
  CALL(cuMemcpyDtoDAsync)                                                                          \
  CALL(cuMemsetD8Async)                                                                            \
  CALL(cuMemsetD32Async)                                                                           \
  CALL(cuModuleLoadData)                                                                           \
  CALL(cuModuleLoadDataEx)                                                                         \
  CALL(cuModuleUnload)                                                                             \
  CALL(cuModuleGetFunction)                                                                        \
  CALL(cuFuncGetAttribute)                                                                         \
  CALL(cuFuncGetParamInfo)                                                                         \
  CALL(cuFuncSetAttribute)                                                                         \
  CALL(cuOccupancyMaxActiveBlocksPerMultiprocessor)                                                \
  CALL(cuOccupancyMaxActiveClusters)                                                               \
  CALL(cuTensorMapEncodeTiled)                                                                     \
  CALL(cuLaunchKernel)                                                                             \
  CALL(cuLaunchKernelEx)                                                                           \
  CALL(cuStreamCreate)                                                                             \
  CALL(cuStreamDestroy)                                                                            \
  CALL(cuStreamSynchronize)                                                                        \
  CALL(cuStreamBeginCapture)                                                                       \
  CALL(cuStreamEndCapture)                                                                         \
  CALL(cuStreamIsCapturing)                                                                        \
  CALL(cuGraphInstantiate)                                                                         \
  CALL(cuGraphLaunch)                                                                              \
  CALL(cuGraphDestroy)                                                                             \
  CALL(cuGraphExecDestroy)                                                                         \
  CALL(cuEventCreate)                                                                              \
  CALL(cuEventDestroy)                                                                             \
  CALL(cuEventRecord)                                                                              \
  CALL(cuEventElapsedTime)

namespace kix {

struct Driver {
#define KIX_DECLARE_CALL(name) decltype(&::name) name = nullptr;
  KIX_DRIVER_CALLS(KIX_DECLARE_CALL)
#undef KIX_DECLARE_CALL

  /// Opens $KIX_CUDA_DRIVER, else libcuda.so.1, and calls cuInit. Throws InputError.
  static const Driver &get();

  /// "CUDA_ERROR_INVALID_VALUE".
  std::string errorName(CUresult result) const;

  /// Unless `result` is success, throws OutOfMemory, DeviceFault or Error. `doing` completes
  /// "cannot ...".
  void check(CUresult result, std::string_view doing) const;
};

} // namespace kix
