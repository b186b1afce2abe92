#include "kix/Program/Gpu.h"

#include "kix/Support/Error.h"

#include <algorithm>

namespace kix {
namespace {

constexpr int64_t kSharedBytesPerSm = 233472;
constexpr int64_t kReservedSharedBytes = 1024;
constexpr int kMaxCtasPerSm = 32;
constexpr int kMaxWarpsPerSm = 64;
/// A cluster launch puts at most this many CTAs on one SM.
constexpr int kMaxClusterCtasPerSm = 8;

int64_t roundUp(int64_t value, int64_t unit) { return (value + unit - 1) / unit * unit; }

} // namespace

int Gpu::ctasPerSm(int threads, int registers, int64_t sharedBytes) const {
  if (threads < 1 || threads > 1024 || registers > 255 || sharedBytes > sharedBytesPerCta)
    return 0;
  // Each of the four schedulers has 512 registers a lane, handed out in eights.
  int64_t warpsThatFit = 4 * (512 / roundUp(std::max(registers, 1), 8));
  int64_t byWarps = std::min<int64_t>(kMaxWarpsPerSm, warpsThatFit) / ((threads + 31) / 32);
  int64_t byShared = kSharedBytesPerSm / roundUp(sharedBytes + kReservedSharedBytes, 128);
  return static_cast<int>(std::min<int64_t>({kMaxCtasPerSm, byWarps, byShared}));
}

int Gpu::residentClusters(int size, int ctasPerSm) const {
  if (size < 1)
    return 0;
  int perSm = std::min(ctasPerSm, kMaxClusterCtasPerSm);
  if (size <= 2)
    return sms * perSm / size;
  int clusters = 0;
  for (int group : clusterGroups)
    if (group >= size)
      clusters += group * perSm / size;
  return clusters;
}

int64_t Gpu::residentCtas(int clusterSize, int ctasPerSm) const {
  if (clusterSize <= 1)
    return int64_t{sms} * ctasPerSm;
  return int64_t{residentClusters(clusterSize, ctasPerSm)} * clusterSize;
}

const Gpu &findGpu(const std::string &name) {
  // The SXM card's groups are measured. The PCIe card's are an assumption.
  static const Gpu known[] = {
      {"h100-sxm", 132, {8, 16, 16, 16, 16, 16, 18, 18}, 232448, int64_t{50} << 20},
      {"h100-pcie", 114, {12, 14, 16, 16, 16, 16, 16}, 232448, int64_t{50} << 20},
  };
  for (const Gpu &gpu : known)
    if (gpu.name == name)
      return gpu;
  throw InputError("unknown target '", name, "'; use h100-sxm or h100-pcie");
}

} // namespace kix
