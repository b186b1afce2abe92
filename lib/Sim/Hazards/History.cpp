#include "History.h"

#include "../Execute/Handlers.h"

namespace kix::sim {
namespace {

constexpr uint64_t kPageBytes = AllocationShadow::kBlockBytes * AllocationShadow::kPageBlocks;
constexpr uint64_t kRecordsBetweenCompactions = 1 << 21;

} // namespace

AllocationShadow::AllocationShadow(const Allocation &allocation)
    : pages(allocation.bytes / kPageBytes + 1) {
  if (!allocation.startsDefined)
    defined = BitSet(allocation.bytes);
}

AllocationShadow::Page &AllocationShadow::pageAt(uint64_t offset) {
  std::atomic<Page *> &slot = pages[offset / kPageBytes];
  Page *page = slot;
  if (page)
    return *page;
  isTouched = true;
  auto fresh = std::make_unique<Page>();
  return slot.compare_exchange_strong(page, fresh.get()) ? *fresh.release() : *page;
}

void AllocationShadow::compact(const std::function<bool(uint32_t)> &isSealed) {
  for (Page *page : pages) {
    if (!page)
      continue;
    std::lock_guard lock(page->mutex);
    if (!std::exchange(page->mayCompact, false))
      continue;
    for (Block &block : page->blocks)
      page->mayCompact |= block.size() > 1 && block.compact(isSealed);
  }
}

void AllocationShadow::clear() {
  if (isTouched.exchange(false))
    for (std::atomic<Page *> &page : pages)
      delete page.exchange(nullptr);
}

void LaunchHistory::begin(const Grid &grid) {
  Launch launch{grid.kernel.name, grid.launch.grid, grid.launch.cluster, grid.warpsPerCta};
  if (grid.launch.overlap && !launches.empty()) {
    launch.firstSerial = nextSerial;
    launch.finishedBelow = anyWaitedFirst ? current().firstSerial : current().finishedBelow;
    launch.exitedBelow = anyTriggeredEarly ? current().exitedBelow : nextSerial;
    releases.erase(releases.begin(), releases.lower_bound(launch.finishedBelow));
  } else {
    launches.clear();
    for (auto &[id, shadow] : shadows)
      shadow.clear();
    flags.clear();
    releases.clear();
    anyFlag = false;
  }
  anyWaitedFirst = anyTriggeredEarly = false;
  nextSerial = launch.firstSerial + grid.clusterCount;
  sealed = BitSet(grid.clusterCount);
  launches.push_back(std::move(launch));
}

std::string LaunchHistory::describe(const Record &record, LaneMask lanes) const {
  const Launch &launch =
      std::ranges::upper_bound(launches, record.cluster, {}, &Launch::firstSerial)[-1];
  int warp = record.warp % launch.warpsPerCta;
  Cta cta{.id = ctaId(launch.grid, launch.cluster, record.cluster - launch.firstSerial,
                      record.warp / launch.warpsPerCta)};
  std::string text = lanes
                         ? concat("thread ", warp * kLanes + firstLane(lanes), " (warp ", warp, ")")
                         : concat("warp ", warp);
  text =
      record.is(Record::Merged) ? "a CTA near " + cta.describe() : text + " of " + cta.describe();
  return &launch == &current() ? text : text + " of the earlier launch of " + launch.kernel;
}

AllocationShadow &LaunchHistory::shadowOf(const Allocation &allocation) {
  std::lock_guard lock(shadowMutex);
  return shadows.try_emplace(allocation.id, allocation).first->second;
}

void LaunchHistory::noteCta(bool triggeredEarly, bool waitedFirst) {
  if (triggeredEarly)
    anyTriggeredEarly = true;
  if (waitedFirst)
    anyWaitedFirst = true;
}

void LaunchHistory::retire(uint32_t serial, uint64_t records) {
  uint32_t first = current().firstSerial;
  if (std::lock_guard lock(flagMutex); !releases.contains(serial))
    sealed.assign(serial - first, 1, true);
  if ((recordsSinceCompaction += records) < kRecordsBetweenCompactions)
    return;
  recordsSinceCompaction = 0;
  std::vector<AllocationShadow *> all;
  {
    std::lock_guard lock(shadowMutex);
    for (auto &[id, shadow] : shadows)
      all.push_back(&shadow);
  }
  // Other threads go on sealing clusters, and one pass must see each in one state.
  std::unordered_map<uint32_t, bool> seen;
  for (AllocationShadow *shadow : all)
    shadow->compact([&](uint32_t cluster) {
      return seen.try_emplace(cluster, cluster >= first && sealed.all(cluster - first, 1))
          .first->second;
    });
}

void LaunchHistory::resetFlag(const FlagKey &key) {
  std::lock_guard lock(flagMutex);
  flags.erase(key);
}

void LaunchHistory::release(const FlagKey &key, uint32_t serial,
                            std::shared_ptr<const Clock> clock) {
  std::lock_guard lock(flagMutex);
  anyFlag = true;
  Log &log = flags[key];
  if (log.length == 0)
    log.id = nextLog++;
  for (View view : {View::Visible, View::ProxyShared, View::ProxyGlobal})
    log.carried[view].joinLogs((*clock)[view]);
  log.carried.finishedBelow = std::max(log.carried.finishedBelow, clock->finishedBelow);
  releases[serial].push_back({log.id, log.length++, std::move(clock)});
}

void LaunchHistory::observe(const FlagKey &key, Clock &into, View view) {
  std::lock_guard lock(flagMutex);
  auto found = flags.find(key);
  if (found == flags.end())
    return;
  const Log &log = found->second;
  into[view].addLog(log.id, log.length);
  into[view].joinLogs(log.carried[View::Visible]);
  for (View proxy : {View::ProxyShared, View::ProxyGlobal})
    into[proxy].joinLogs(log.carried[proxy]);
  into.finishedBelow = std::max(into.finishedBelow, log.carried.finishedBelow);
}

bool LaunchHistory::isReleasedTo(const Clock &clock, View view, const Record &record,
                                 LaneMask lanes) {
  if (!clock[View::Visible].knowsAnyRelease())
    return false;
  std::lock_guard lock(flagMutex);
  auto found = releases.find(record.cluster);
  if (found == releases.end())
    return false;
  // A proxy fence may stand on either side of the flag.
  return std::any_of(found->second.rbegin(), found->second.rend(), [&](const Release &release) {
    auto passes = [&](View before, View after) {
      return (*release.clock)[before].covers(record.agent, record.time, lanes) &&
             clock[after].knowsRelease(release.log, release.position);
    };
    return passes(view, View::Visible) || passes(View::Visible, view);
  });
}

} // namespace kix::sim
