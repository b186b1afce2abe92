// An estimate as text, as JSON, and as a Chrome trace.
#include "kix/Sim/Estimate.h"

#include <iomanip>

namespace kix::sim {
namespace {

constexpr double kSmallestShown = 0.02;

std::string fixed(double value, int decimals) {
  return concat(std::fixed, std::setprecision(decimals), value);
}
std::string percent(double fraction) { return fixed(100 * fraction, 0) + '%'; }
std::string roughly(double value) { return concat(std::setprecision(3), value); }

std::string listShares(const std::vector<Share> &shares) {
  std::string text;
  for (const Share &share : shares)
    if (share.fraction >= kSmallestShown)
      text += concat(text.empty() ? "" : ", ", share.name, ' ', percent(share.fraction));
  return text.empty() ? "nothing" : text;
}

/// "0-3, 8"
std::string listWarps(const std::vector<int> &warps) {
  std::string text;
  for (size_t first = 0, last = 0; first < warps.size(); first = ++last) {
    while (last + 1 < warps.size() && warps[last + 1] == warps[last] + 1)
      ++last;
    text += concat(first ? ", " : "", warps[first]);
    if (last > first)
      text += concat('-', warps[last]);
  }
  return text;
}

std::string listSites(const std::vector<WaitSite> &sites, double smallest) {
  std::string text;
  for (const WaitSite &site : sites)
    if (site.fraction >= smallest)
      text += concat("    kernel.ptx:", site.line, ": ", site.reason, ' ', percent(site.fraction),
                     '\n');
  return text;
}

std::string explainLaunch(const LaunchEstimate &launch) {
  const Counters &counters = launch.counters;
  std::string text =
      concat("  ", fixed(launch.megahertz, 0), " MHz; CTAs an SM: ", launch.ctasPerSm,
             "; waves: ", fixed(launch.waves, 2),
             "; simulated: ", roughly(100 * launch.sampledFraction), "% of one SM's work\n");
  text += concat("  busy: ", listShares(launch.use), '\n');
  text += concat("  DRAM: ", fixed(counters.dramBytesRead / 1e6, 1), " MB read, ",
                 fixed(counters.dramBytesWritten / 1e6, 1),
                 " MB written; L2: ", roughly(counters.l2Sectors), " sectors, ",
                 roughly(counters.partialSectors), " written in part\n");
  text += concat("  ", roughly(counters.warpInstructions), " warp instructions; ",
                 roughly(counters.sharedWavefronts), " shared passes, ",
                 roughly(counters.sharedBankConflicts), " of them bank conflicts\n");
  text += listSites(launch.conflicts, 0);
  for (const WarpRole &role : launch.roles)
    text += concat("  warps ", listWarps(role.warps), ": ", listShares(role.waits), '\n',
                   listSites(role.sites, kSmallestShown));
  return text;
}

Json toJson(const std::vector<Share> &shares) {
  Json object = Json::object();
  for (const Share &share : shares)
    object[share.name] = share.fraction;
  return object;
}

Json toJson(const std::vector<WaitSite> &sites) {
  Json list = Json::array();
  for (const WaitSite &site : sites)
    list.push_back({{"line", site.line}, {"reason", site.reason}, {"fraction", site.fraction}});
  return list;
}

Json toJson(const LaunchEstimate &launch) {
  Json object = {
      {"kernel", launch.kernel}, {"us", launch.microseconds}, {"simulated", launch.simulated}};
  if (!launch.simulated)
    return object;
  const Counters &counters = launch.counters;
  object["bound"] = launch.bound;
  object["mhz"] = launch.megahertz;
  object["ctas_per_sm"] = launch.ctasPerSm;
  object["waves"] = launch.waves;
  object["sampled_fraction"] = launch.sampledFraction;
  object["busy"] = toJson(launch.use);
  object["counters"] = {{"dram_bytes_read", counters.dramBytesRead},
                        {"dram_bytes_written", counters.dramBytesWritten},
                        {"l2_sectors_from_sms", counters.l2Sectors},
                        {"partial_sectors", counters.partialSectors},
                        {"shared_wavefronts", counters.sharedWavefronts},
                        {"shared_bank_conflicts", counters.sharedBankConflicts},
                        {"warp_instructions", counters.warpInstructions}};
  object["conflicts"] = toJson(launch.conflicts);
  for (const WarpRole &role : launch.roles)
    object["roles"].push_back(
        {{"warps", role.warps}, {"waits", toJson(role.waits)}, {"sites", toJson(role.sites)}});
  return object;
}

} // namespace

std::string explain(const Estimate &estimate) {
  std::string text =
      concat(fixed(estimate.microseconds, 2), " us, estimated for ", estimate.target,
             estimate.calibrated ? "" : " (no measurement stands behind its constants)", '\n');
  // A kernel that is launched often is explained once, by a launch from the middle.
  std::map<std::string, std::vector<size_t>> simulated;
  std::map<std::string, std::pair<size_t, double>> totals;
  for (size_t index = 0; index < estimate.launches.size(); ++index) {
    const LaunchEstimate &launch = estimate.launches[index];
    if (launch.simulated)
      simulated[launch.kernel].push_back(index);
    ++totals[launch.kernel].first;
    totals[launch.kernel].second += launch.microseconds;
  }
  for (size_t index = 0; index < estimate.launches.size(); ++index) {
    const LaunchEstimate &launch = estimate.launches[index];
    const std::vector<size_t> &sample = simulated[launch.kernel];
    auto [count, microseconds] = totals[launch.kernel];
    bool repeats = count > sample.size();
    if (repeats && index != sample[sample.size() / 2])
      continue;
    text += concat("\nlaunch ", index + 1, ", ", launch.kernel, ": ", fixed(launch.microseconds, 2),
                   " us, bound by ", launch.bound, '\n');
    if (repeats)
      text += concat("  one of ", count, " launches of this kernel, ", fixed(microseconds, 2),
                     " us in all\n");
    text += explainLaunch(launch);
  }
  return text;
}

Json toJson(const Estimate &estimate) {
  Json launches = Json::array();
  for (const LaunchEstimate &launch : estimate.launches)
    launches.push_back(toJson(launch));
  return {{"us", estimate.microseconds},
          {"estimated", true},
          {"target", estimate.target},
          {"calibrated", estimate.calibrated},
          {"launches", launches}};
}

Json toChromeTrace(const Estimate &estimate) {
  Json events = Json::array();
  auto name = [&](const char *kind, size_t process, size_t thread, const std::string &text) {
    events.push_back({{"ph", "M"},
                      {"name", kind},
                      {"pid", process},
                      {"tid", thread},
                      {"args", {{"name", text}}}});
  };
  double start = 0;
  for (size_t index = 0; index < estimate.launches.size(); ++index) {
    const LaunchEstimate &launch = estimate.launches[index];
    if (!launch.timeline.empty())
      name("process_name", index + 1, 0,
           concat("launch ", index + 1, ", ", launch.kernel, " (estimated)"));
    std::map<std::string, size_t> rows;
    for (const TimelineSpan &span : launch.timeline) {
      auto [row, added] = rows.try_emplace(span.row, rows.size() + 1);
      if (added)
        name("thread_name", index + 1, row->second, span.row);
      Json event = {{"ph", "X"},
                    {"name", span.name},
                    {"pid", index + 1},
                    {"tid", row->second},
                    {"ts", start + span.startMicroseconds},
                    {"dur", span.microseconds}};
      if (span.line)
        event["args"] = {{"line", span.line}};
      events.push_back(std::move(event));
    }
    start += launch.microseconds;
  }
  return {{"traceEvents", events}, {"displayTimeUnit", "ns"}};
}

} // namespace kix::sim
