#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace kix {

/// The limits of a card that the compiler, the simulator and the runtime must agree on.
struct Gpu {
  std::string name;
  int sms = 0;
  /// SMs in each group that a cluster must stay within.
  std::vector<int> clusterGroups;
  int64_t sharedBytesPerCta = 0;
  int64_t l2Bytes = 0;

  /// How many CTAs one SM holds at once; 0 if it cannot hold one.
  int ctasPerSm(int threads, int registers, int64_t sharedBytes) const;
  /// How many clusters of `size` CTAs the card holds at once.
  int residentClusters(int size, int ctasPerSm) const;
  /// How many CTAs of a launch run at once. A cluster size of 1 means a launch without clusters,
  /// which may put more CTAs on an SM.
  int64_t residentCtas(int clusterSize, int ctasPerSm) const;
};

/// "h100-sxm" or "h100-pcie". Throws InputError.
const Gpu &findGpu(const std::string &name);

} // namespace kix
