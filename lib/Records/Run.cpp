#include "kix/Records/Run.h"

#include "Schemas.h"
#include "kix/Records/Digest.h"
#include "kix/Support/Error.h"

namespace kix::records {
namespace {

void expectReference(const Json &referred, const std::optional<Manifest> &manifest,
                     const std::string &origin, const char *what) {
  if (manifest && referred != manifest->digest())
    throw InputError(origin, ": the ", what, " has the digest ", manifest->digest(),
                     ", but is referred to as ", referred.get<std::string>());
}

void expectReproduced(const Json &expected, const Run &run, const std::string &origin) {
  if (!expected.is_object())
    throw InputError(origin, ": 'expected' must be an object");
  const std::pair<const char *, std::string> computed[] = {{"runDigest", run.digest()},
                                                           {"operationDigest", run.operationDigest},
                                                           {"comparisonKey", run.comparisonKey()}};
  for (const auto &[field, value] : computed)
    if (expected.contains(field) && expected[field] != value)
      throw InputError(origin, ": expected.", field, " is ", expected[field].dump(),
                       ", but the manifests give ", value);
}

std::string primaryStatistic(const Run &run) {
  const Json &spec = run.run.spec();
  return (spec.contains("timing") ? spec["timing"] : run.protocol.spec()["measurement"])
      .at("primaryStatistic");
}

} // namespace

Statistics Statistics::of(const std::vector<double> &samples) {
  if (samples.empty())
    throw Error("a time needs at least one sample");
  Statistics statistics;
  auto count = static_cast<double>(samples.size());
  statistics.count = std::ssize(samples);
  statistics.mean = std::accumulate(samples.begin(), samples.end(), 0.0) / count;
  double squares = 0;
  for (double sample : samples)
    squares += (sample - statistics.mean) * (sample - statistics.mean);
  statistics.deviation = std::sqrt(squares / std::max(1.0, count - 1));
  statistics.minimum = std::ranges::min(samples);
  statistics.maximum = std::ranges::max(samples);
  return statistics;
}

Interval Statistics::interval() const {
  double margin = 1.96 * deviation / std::sqrt(static_cast<double>(count));
  return {std::llround(std::max(mean - margin, minimum)), std::llround(mean + margin)};
}

void Statistics::writeTo(Json &spec) const {
  Json latency{{"mean", std::llround(mean)}};
  // One sample, such as an estimate, says nothing of the spread.
  if (count > 1) {
    Interval bounds = interval();
    latency["minimum"] = std::llround(minimum);
    latency["maximum"] = std::llround(maximum);
    latency["confidence95"] = {bounds.low, bounds.high};
    spec["measurements"].push_back({{"metric", "latency"},
                                    {"statistic", "std"},
                                    {"unit", "ns"},
                                    {"value", std::llround(deviation)}});
  }
  spec["timing"] = {{"primaryStatistic", "mean"}, {"samples", count}, {"latencyNs", latency}};
}

Run Run::fromJson(const Json &document, const std::string &origin) {
  static const std::set<std::string> fields{"run",       "protocol", "environment",
                                            "operation", "workload", "implementation",
                                            "details",   "expected"};
  if (!document.is_object())
    throw InputError(origin, ": a run must be an object, not ", document.type_name());
  for (const auto &item : document.items())
    if (!fields.contains(item.key()))
      throw InputError(origin, ": unknown field '", clipped(item.key(), 80), "'");
  auto optional = [&](Kind kind, const char *field) -> std::optional<Manifest> {
    if (!document.contains(field))
      return std::nullopt;
    return Manifest::parse(kind, document[field], origin + ": " + field);
  };
  auto required = [&](Kind kind, const char *field) {
    if (std::optional<Manifest> manifest = optional(kind, field))
      return *manifest;
    throw InputError(origin, ": lacks '", field, "'");
  };

  Run run{required(Kind::Run, "run"), required(Kind::Protocol, "protocol"),
          required(Kind::Environment, "environment")};
  run.operation = optional(Kind::Operation, "operation");
  run.implementation = optional(Kind::Implementation, "implementation");
  const Json &spec = run.run.spec();
  if (std::optional<Manifest> workload = optional(Kind::Workload, "workload")) {
    run.setWorkload(*workload);
    expectReference(run.operationDigest, run.operation, origin, "operation");
  }
  expectReference(spec["workloadDigest"], run.workload, origin, "workload");
  expectReference(spec["protocolDigest"], run.protocol, origin, "protocol");
  expectReference(spec["environmentDigest"], run.environment, origin, "environment");
  expectReference(spec["implementationDigest"], run.implementation, origin, "implementation");
  run.details = document.value("details", Json::object());
  detailsSchema()(run.details, origin + ": details");
  expectReproduced(document.value("expected", Json::object()), run, origin);
  return run;
}

Json Run::toJson() const {
  Json document{{"run", run.document()},
                {"protocol", protocol.document()},
                {"environment", environment.document()}};
  if (operation)
    document["operation"] = operation->document();
  if (workload)
    document["workload"] = workload->document();
  if (implementation)
    document["implementation"] = implementation->document();
  if (!details.empty())
    document["details"] = details;
  return document;
}

void Run::setWorkload(const Manifest &manifest) {
  workload = manifest;
  operationDigest = manifest.spec()["operationSpecDigest"];
  correctnessDigest = digestOfJson({{"correctness", manifest.spec()["correctness"]}});
}

bool Run::estimated() const { return protocol.spec()["measurement"]["timer"] == kEstimateTimer; }

bool Run::reproducible() const {
  if (!implementation)
    return false;
  const Json &source = implementation->spec();
  const Json &spec = run.spec();
  return (source.contains("source") || source["projectRevision"].contains("repository")) &&
         (spec.contains("/timing/rawSamples"_json_pointer) ||
          spec.contains("/evidence/rawSamples"_json_pointer) ||
          spec.contains("/evidence/logs"_json_pointer));
}

std::optional<int64_t> Run::latencyNs() const {
  Json latency = run.spec().value("/timing/latencyNs"_json_pointer, Json::object());
  auto found = latency.find(primaryStatistic(*this));
  if (found == latency.end() || !found->is_number())
    return std::nullopt;
  return found->get<int64_t>();
}

std::optional<Interval> Run::interval() const {
  Json bounds = run.spec().value("/timing/latencyNs/confidence95"_json_pointer, Json());
  if (bounds.is_null())
    return std::nullopt;
  return Interval{bounds[0], bounds[1]};
}

std::optional<double> Run::deviationNs() const {
  for (const Json &entry : run.spec().value("measurements", Json::array()))
    if (entry["metric"] == "latency" && entry["statistic"] == "std" && entry["unit"] == "ns")
      return entry["value"].get<double>();
  return std::nullopt;
}

std::string Run::label() const {
  return details.value("label", run.metadata().value("title", run.name()));
}

std::string Run::problem() const {
  if (operation)
    return details.value("problem", operation->metadata().value("title", operation->name()));
  return details.value("problem", "workload " + shortDigest(workloadDigest()));
}

std::string Run::basis() const {
  if (estimated())
    return "estimated";
  return sourceNative() ? "published" : "measured";
}

std::string Run::comparisonKey() const {
  return digestOfJson({{"v", 1},
                       {"operation", operationDigest},
                       {"workload", workloadDigest()},
                       {"protocol", protocol.digest()},
                       {"environment", environment.digest()},
                       {"correctness", correctnessDigest},
                       {"metric", "latency:" + primaryStatistic(*this) + ":ns"}});
}

} // namespace kix::records
