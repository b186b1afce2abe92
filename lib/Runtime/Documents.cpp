// The JSON forms of what a worker sends and a pack's results hold.

#include "kix/Runtime/Worker.h"

namespace kix {
namespace {

constexpr std::string_view kStatusNames[] = {"passed",  "incorrect",     "fault",
                                             "timeout", "refused",       "under-floor",
                                             "crashed", "out-of-memory", "skipped"};

TrialStatus parseStatus(const std::string &name) {
  auto found = std::ranges::find(kStatusNames, name);
  if (found == std::end(kStatusNames))
    throw InputError("unknown trial status '", name, "'");
  return static_cast<TrialStatus>(found - std::begin(kStatusNames));
}

} // namespace

std::string_view nameOf(TrialStatus status) { return kStatusNames[static_cast<int>(status)]; }

Json toJson(const TimingProtocol &protocol) {
  return {{"warmups", protocol.warmups},
          {"discarded", protocol.discarded},
          {"trials", protocol.trials},
          {"flush_bytes", protocol.flushBytes}};
}

TimingProtocol protocolFromJson(const Json &document) {
  TimingProtocol protocol{document.at("warmups"), document.at("discarded"), document.at("trials"),
                          document.at("flush_bytes")};
  validate(protocol);
  return protocol;
}

Json toJson(const Timing &timing) {
  Json document = {{"estimated", timing.estimated},
                   {"from_graph", timing.fromGraph},
                   {"us", timing.microseconds},
                   {"launch_us", timing.launchMicroseconds},
                   {"warnings", timing.warnings}};
  if (const std::optional<Conditions> &conditions = timing.conditions)
    document["conditions"] = {{"lowest_sm_mhz", conditions->lowestSmMhz},
                              {"highest_sm_mhz", conditions->highestSmMhz},
                              {"memory_mhz", conditions->memoryMhz},
                              {"throttle_reasons", conditions->throttleReasons},
                              {"other_processes", conditions->otherProcesses}};
  return document;
}

Timing timingFromJson(const Json &document) {
  Timing timing{.estimated = document.at("estimated"), .fromGraph = document.at("from_graph")};
  document.at("us").get_to(timing.microseconds);
  document.at("launch_us").get_to(timing.launchMicroseconds);
  document.at("warnings").get_to(timing.warnings);
  if (timing.microseconds.empty() || std::ranges::min(timing.microseconds) < 0)
    throw InputError("a timing needs at least one sample, and no negative one");
  if (document.contains("conditions")) {
    const Json &conditions = document["conditions"];
    timing.conditions = {conditions.at("lowest_sm_mhz"), conditions.at("highest_sm_mhz"),
                         conditions.at("memory_mhz"),
                         conditions.at("throttle_reasons").get<std::vector<std::string>>(),
                         conditions.at("other_processes")};
  }
  return timing;
}

Json toJson(const DeviceFacts &facts) {
  return {{"device", facts.device},
          {"simulated", facts.simulated},
          {"name", facts.name},
          {"target", facts.target},
          {"sms", facts.sms},
          {"memory_bytes", facts.memoryBytes},
          {"power_limit_watts", facts.powerLimitWatts},
          {"driver_version", facts.driverVersion},
          {"cuda_version", facts.cudaVersion},
          {"cudnn_version", facts.cudnnVersion},
          {"cublas_version", facts.cublasVersion},
          {"fallback_reason", facts.fallbackReason}};
}

DeviceFacts factsFromJson(const Json &document) {
  return {.device = document.at("device"),
          .simulated = document.at("simulated"),
          .name = document.at("name"),
          .target = document.at("target"),
          .sms = document.at("sms"),
          .memoryBytes = document.at("memory_bytes"),
          .powerLimitWatts = document.at("power_limit_watts"),
          .driverVersion = document.at("driver_version"),
          .cudaVersion = document.at("cuda_version"),
          .cudnnVersion = document.at("cudnn_version"),
          .cublasVersion = document.at("cublas_version"),
          .fallbackReason = document.at("fallback_reason")};
}

Json toJson(const TrialResult &result) {
  Json document = {{"status", nameOf(result.status)}};
  if (!result.reason.empty())
    document["reason"] = result.reason;
  if (!result.faultKind.empty())
    document["fault"] = result.faultKind;
  if (!result.check.is_null())
    document["check"] = result.check;
  if (!result.executedForms.empty())
    document["executed_forms"] = result.executedForms;
  if (result.timing)
    document["timing"] = toJson(*result.timing);
  return document;
}

TrialResult trialFromJson(const Json &document) {
  TrialResult result{.status = parseStatus(document.at("status")),
                     .reason = document.value("reason", ""),
                     .faultKind = document.value("fault", ""),
                     .check = document.value("check", Json()),
                     .executedForms = document.value("executed_forms", std::set<std::string>())};
  if (document.contains("timing"))
    result.timing = timingFromJson(document["timing"]);
  return result;
}

} // namespace kix
