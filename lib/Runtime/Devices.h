// What the two devices share, and how openDevice reaches them.
#pragma once

#include "kix/Runtime/CudaDevice.h"

namespace kix {

/// Throws InputError if the program has no such buffer.
const Buffer &bufferOf(const Program &program, const std::string &name);

/// Throws InputError unless the range lies within `total` bytes. `what` names the memory.
void checkRange(std::string_view what, int64_t total, int64_t offset, int64_t count);

/// "12.5 GiB".
std::string formatBytes(int64_t bytes);

std::unique_ptr<Device> openSimulator(const DeviceOptions &options, std::string fallbackReason);

std::unique_ptr<CudaProgram> loadOnGpu(CudaDevice &device, CUdevice handle, Program program,
                                       const std::map<std::string, DeviceMemory *> &borrowed);

} // namespace kix
