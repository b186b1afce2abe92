// Allocations, copies and fills.

#include "Card.h"

#include "kix/Support/Error.h"

#include <sys/mman.h>

using namespace kix::standin;

namespace {

/// Unmapped for the simulator, so that a kernel which runs off one allocation meets no other.
constexpr size_t kGapBytes = 1 << 16;
/// Fresh memory holds junk, except in allocations that are too large to touch for nothing.
constexpr size_t kLargeBytes = 128 << 20;
constexpr int kJunk = 0xcd;

std::map<CUdeviceptr, size_t> allocated;

void *host(CUdeviceptr address) { return reinterpret_cast<void *>(address); }

void mapForKernels(CUdeviceptr address, size_t bytes) {
  card().simulator->memory.map({.name = kix::concat("allocation at ", host(address)),
                                .address = address,
                                .bytes = bytes,
                                .data = static_cast<uint8_t *>(host(address))});
}

/// A copy that blocks waits for the default stream, and so for no non-blocking stream.
CUresult copyNow(void *to, const void *from, size_t bytes, CUdeviceptr onDevice) {
  return withContext([&] {
    if (bytes == 0)
      return CUDA_SUCCESS;
    if (!kixStandInHolds(host(onDevice), bytes))
      return CUDA_ERROR_INVALID_VALUE;
    if (card().breaksCapture(true))
      return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    for (auto &[handle, stream] : card().streams)
      if (stream->blocking)
        card().drain(*stream);
    if (CUresult fault = card().drain(card().defaultStream))
      return fault;
    std::memcpy(to, from, bytes);
    return CUDA_SUCCESS;
  });
}

double microsecondsToMove(size_t bytes) { return 2 + static_cast<double>(bytes) / 3e6; }

/// Writing 256 MiB before each trial would take most of a test's time. A large allocation that
/// already starts and ends with the value is taken to be the flush buffer, and left alone.
bool isRepeatedFlush(CUdeviceptr address, size_t bytes, unsigned char value) {
  auto found = allocated.find(address);
  auto *data = static_cast<unsigned char *>(host(address));
  return value != 0 && value != 0xff && bytes >= kLargeBytes && found != allocated.end() &&
         found->second == bytes && data[0] == value && data[bytes - 1] == value;
}

} // namespace

void Card::reachHost() {
  constexpr CUdeviceptr kFirst = 1 << 16;
  mapForKernels(kFirst, kHostAddressEnd - kFirst);
  reachesHost = true;
}

bool kixStandInHolds(const void *address, size_t bytes) {
  std::lock_guard lock(card().mutex);
  auto start = reinterpret_cast<uint64_t>(address);
  const kix::sim::Allocation *allocation =
      card().simulator ? card().simulator->memory.find(start) : nullptr;
  return allocation && allocation->holds(start, bytes);
}

CUresult cuMemGetInfo(size_t *free, size_t *total) {
  return withContext([&] {
    *total = totalMemory();
    *free = *total - card().counts.bytesHeld;
    return CUDA_SUCCESS;
  });
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  return withContext([&] {
    if (bytes == 0)
      return CUDA_ERROR_INVALID_VALUE;
    if (card().breaksCapture(true))
      return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (bytes > static_cast<size_t>(totalMemory() - card().counts.bytesHeld))
      return CUDA_ERROR_OUT_OF_MEMORY;
    void *data = mmap(nullptr, bytes + kGapBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (data == MAP_FAILED)
      return CUDA_ERROR_OUT_OF_MEMORY;
    if (bytes < kLargeBytes)
      std::memset(data, kJunk, bytes);
    *address = reinterpret_cast<CUdeviceptr>(data);
    allocated[*address] = bytes;
    card().counts.bytesHeld += static_cast<int64_t>(bytes);
    if (!card().reachesHost)
      mapForKernels(*address, bytes);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return withContext([&] {
    if (address == 0)
      return CUDA_SUCCESS;
    auto found = allocated.find(address);
    if (found == allocated.end())
      return CUDA_ERROR_INVALID_VALUE;
    if (card().breaksCapture(true))
      return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (CUresult fault = card().drainAll())
      return fault;
    if (!card().reachesHost)
      card().simulator->memory.unmap(address);
    munmap(host(address), found->second + kGapBytes);
    card().counts.bytesHeld -= static_cast<int64_t>(found->second);
    allocated.erase(found);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes) {
  return copyNow(host(to), from, bytes, to);
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) {
  return copyNow(to, host(from), bytes, from);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return withContext([&] {
    if (bytes == 0)
      return CUDA_SUCCESS;
    if (!kixStandInHolds(host(to), bytes) || !kixStandInHolds(host(from), bytes))
      return CUDA_ERROR_INVALID_VALUE;
    return kixStandInEnqueue(stream, microsecondsToMove(2 * bytes),
                             [=] { std::memmove(host(to), host(from), bytes); });
  });
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t bytes, CUstream stream) {
  return withContext([&] {
    if (bytes == 0)
      return CUDA_SUCCESS;
    if (!kixStandInHolds(host(address), bytes))
      return CUDA_ERROR_INVALID_VALUE;
    return kixStandInEnqueue(stream, microsecondsToMove(bytes), [=] {
      card().counts.bytesFilled += static_cast<int64_t>(bytes);
      if (!isRepeatedFlush(address, bytes, value))
        std::memset(host(address), value, bytes);
    });
  });
}

CUresult cuMemsetD32Async(CUdeviceptr address, unsigned value, size_t count, CUstream stream) {
  return withContext([&] {
    if (count == 0)
      return CUDA_SUCCESS;
    if (address % 4 != 0 || !kixStandInHolds(host(address), count * 4))
      return CUDA_ERROR_INVALID_VALUE;
    return kixStandInEnqueue(stream, microsecondsToMove(count * 4), [=] {
      card().counts.bytesFilled += static_cast<int64_t>(count * 4);
      std::fill_n(static_cast<unsigned *>(host(address)), count, value);
    });
  });
}
