#include "Profile.h"

namespace kix::sim::timing {
namespace {

constexpr size_t kSitesShown = 5;
constexpr double kSmallestShare = 0.005;

template <typename Item>
void keepLargest(std::vector<Item> &items, size_t count) {
  std::erase_if(items, [](const Item &item) { return item.fraction < kSmallestShare; });
  std::ranges::sort(items, std::greater(), &Item::fraction);
  items.resize(std::min(items.size(), count));
}

} // namespace

const char *Profile::nameOf(Stall reason) {
  static constexpr std::array<const char *, kStalls> names = {
      "issuing",          "dependence",  "scheduler",   "math pipe",  "tensor queue",
      "load/store queue", "global load", "shared load", "async copy", "wgmma",
      "barrier",          "mbarrier",    "fence"};
  return names[size_t(reason)];
}

void Profile::span(const std::string &row, const char *name, int line, Cycles start, Cycles end) {
  auto [last, added] = lastSpan.try_emplace(row, 0);
  if (!added) {
    TimelineSpan &previous = spans[last->second];
    Cycles previousEnd = previous.startMicroseconds + previous.microseconds;
    start = std::max(start, previousEnd);
    if (end <= start)
      return;
    if (previous.name == name && start < previousEnd + 1) {
      previous.microseconds = end - previous.startMicroseconds;
      return;
    }
  }
  last->second = spans.size();
  spans.push_back({row, name, line, start, end - start});
}

std::vector<TimelineSpan> Profile::timeline(double gigahertz) const {
  std::vector<TimelineSpan> converted = spans;
  for (TimelineSpan &span : converted) {
    span.startMicroseconds /= gigahertz * 1e3;
    span.microseconds /= gigahertz * 1e3;
  }
  return converted;
}

std::vector<WaitSite> Profile::conflicts(Cycles cycles) const {
  std::vector<WaitSite> sites;
  for (auto [line, passes] : std::map(conflictPasses.begin(), conflictPasses.end()))
    sites.push_back({line, "bank conflicts", std::min(1.0, passes / cycles)});
  keepLargest(sites, kSitesShown);
  return sites;
}

std::vector<WarpRole> Profile::roles() const {
  // Warps share a role if they do most of their work in the same loop.
  std::vector<WarpRole> roles;
  std::map<ptrdiff_t, size_t> roleOfLoop;
  for (size_t index = 0; index < warps.size(); ++index) {
    const std::vector<double> &loops = warps[index].instructionsByLoop;
    auto [role, added] =
        roleOfLoop.try_emplace(std::ranges::max_element(loops) - loops.begin(), roles.size());
    if (added)
      roles.emplace_back();
    roles[role->second].warps.push_back(int(index));
  }
  for (WarpRole &role : roles) {
    std::array<Cycles, kStalls> waits{};
    std::map<int, Cycles> sites;
    for (int index : role.warps) {
      std::ranges::transform(waits, warps[index].waits, waits.begin(), std::plus());
      for (auto [site, cycles] : warps[index].sites)
        sites[site] += cycles;
    }
    Cycles total = std::max(1.0, std::accumulate(waits.begin(), waits.end(), 0.0));
    for (size_t reason = 0; reason < kStalls; ++reason)
      role.waits.push_back({nameOf(Stall(reason)), waits[reason] / total});
    for (auto [site, cycles] : sites)
      role.sites.push_back({site / int(kStalls), nameOf(Stall(site % kStalls)), cycles / total});
    keepLargest(role.waits, kStalls);
    keepLargest(role.sites, kSitesShown);
  }
  return roles;
}

} // namespace kix::sim::timing
