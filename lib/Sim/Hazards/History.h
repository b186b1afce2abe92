// The hazard checks' state that clusters and launches share: global memory's shadow, and flags.
#pragma once

#include "Clock.h"
#include "Shadow.h"
#include "kix/Sim/Machine.h"

namespace kix::sim {

/// One allocation's shadow, in pages that are made when first touched.
class AllocationShadow {
public:
  static constexpr uint32_t kBlockBytes = 1024;
  static constexpr uint32_t kPageBlocks = 32;

  struct Page {
    std::mutex mutex;
    bool mayCompact = true;
    std::array<Block, kPageBlocks> blocks;
  };

  explicit AllocationShadow(const Allocation &allocation);
  ~AllocationShadow() { clear(); }

  Page &pageAt(uint64_t offset);
  void compact(const std::function<bool(uint32_t)> &isSealed);
  void clear();

  /// Empty if the whole allocation counts as defined.
  BitSet defined;
  /// Holds for an input until something writes to it. Until then its reads, which are most of all
  /// accesses, go unrecorded.
  std::atomic<bool> isOnlyRead = false;

private:
  std::vector<std::atomic<Page *>> pages;
  std::atomic<bool> isTouched = false;
};

/// Where a flag is, and which threads its releases reach.
struct FlagKey {
  uint64_t address = 0;
  Scope scope = Scope::Gpu;
  uint32_t cluster = 0; ///< Unless the scope is the GPU and the flag is in global memory.
  int rank = 0;         ///< If the scope is a CTA.
  auto operator<=>(const FlagKey &) const = default;
};

/// Covers a chain of launches that may overlap. A launch that does not overlap starts a new chain.
/// Each cluster of the chain has a serial number.
class LaunchHistory {
public:
  struct Launch {
    std::string kernel;
    Dim3 grid, cluster;
    int warpsPerCta = 0;
    uint32_t firstSerial = 0;
    /// Clusters below the first had finished when this launch began. Those below the second had
    /// only stopped executing; their writes may still be on their way.
    uint32_t finishedBelow = 0;
    uint32_t exitedBelow = 0;
  };

  void begin(const Grid &grid);
  const Launch &current() const { return launches.back(); }
  /// "thread 3 (warp 0) of CTA (1, 0, 0)", with the kernel if it is an earlier launch's.
  std::string describe(const Record &record, LaneMask lanes) const;

  AllocationShadow &shadowOf(const Allocation &allocation);

  /// A CTA has exited. `waitedFirst`: the next launch could not start before this CTA had seen the
  /// previous launch finish.
  void noteCta(bool triggeredEarly, bool waitedFirst);
  /// A cluster has finished, having added `records` to the shadow.
  void retire(uint32_t serial, uint64_t records);

  bool hasFlags() const { return anyFlag; }
  /// A store that is not a read-modify-write ends the flag's release sequence.
  void resetFlag(const FlagKey &key);
  void release(const FlagKey &key, uint32_t serial, std::shared_ptr<const Clock> clock);
  /// Adds the flag's releases to `into`, as `view`.
  void observe(const FlagKey &key, Clock &into, View view);
  /// Whether a release that `clock` knows came after the record.
  bool isReleasedTo(const Clock &clock, View view, const Record &record, LaneMask lanes);

private:
  struct Log {
    uint64_t id = 0;
    uint32_t length = 0;
    Clock carried; ///< What its releases knew of other logs and launches.
  };
  struct Release {
    uint64_t log;
    uint32_t position;
    std::shared_ptr<const Clock> clock;
  };

  std::vector<Launch> launches;
  uint32_t nextSerial = 0;
  std::atomic<bool> anyTriggeredEarly = false;
  std::atomic<bool> anyWaitedFirst = false;

  std::mutex shadowMutex;
  std::map<uint32_t, AllocationShadow> shadows;
  /// The current launch's clusters that finished without releasing anything.
  BitSet sealed;
  std::atomic<uint64_t> recordsSinceCompaction = 0;

  std::mutex flagMutex;
  std::atomic<bool> anyFlag = false;
  std::map<FlagKey, Log> flags;
  std::map<uint32_t, std::vector<Release>> releases; ///< By the releasing cluster.
  uint64_t nextLog = 0;
};

/// One thread's way to the shadows, without the lock.
class ShadowCache {
public:
  explicit ShadowCache(LaunchHistory &history) : history(history) {}

  AllocationShadow &of(const Allocation &allocation) {
    auto &[key, shadow] = entries[allocation.id % entries.size()];
    if (std::exchange(key, &allocation) != &allocation)
      shadow = &history.shadowOf(allocation);
    return *shadow;
  }

private:
  LaunchHistory &history;
  std::array<std::pair<const Allocation *, AllocationShadow *>, 32> entries{};
};

} // namespace kix::sim
