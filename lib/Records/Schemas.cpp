// What KernelIndex accepts in each kind of manifest.
#include "Schemas.h"

#include "kix/Records/Digest.h"

namespace kix::records {
namespace {

using namespace rules;

const std::string kLetters = "abcdefghijklmnopqrstuvwxyz";
const std::string kAlphanumerics = kLetters + "0123456789";

Rule token() {
  return spelled(kLetters, kAlphanumerics + "_", SIZE_MAX, "a lower-case name such as batch_size");
}

Rule slug() {
  return spelled(kAlphanumerics, kAlphanumerics + "-", 100, "lower case, digits and dashes");
}

Rule name() {
  return spelled(kAlphanumerics, kAlphanumerics + "._-", 200, "lower case, digits and . _ -");
}

Rule digest() {
  return provided(
      text(SIZE_MAX), [](const Json &value) { return isDigest(value.get<std::string>()); },
      "sha256: and 64 hexadecimal digits");
}

Rule commit() {
  const char *expectation = "a commit's 40 hexadecimal digits";
  return provided(
      spelled("0123456789abcdef", "0123456789abcdef", SIZE_MAX, expectation),
      [](const Json &value) { return value.get<std::string>().size() == 40; }, expectation);
}

Rule url() {
  return provided(
      text(2000),
      [](const Json &value) {
        std::string address = value;
        return address.starts_with("https://") && address.size() > 8;
      },
      "an https address");
}

Rule positive() {
  return provided(number(), [](const Json &value) { return value > 0; }, "above 0");
}

Rule artifact() {
  return object({{"uri", text(2000), kRequired}, {"digest", digest(), kRequired}});
}

Rule metadata() {
  return object({{"name", name(), kRequired},
                 {"title", text(200)},
                 {"description", text(2000)},
                 {"labels", mapOf(token(), text(200))},
                 {"authors", listOf(object({{"name", text(200)}, {"github", text(100)}}))},
                 {"sourceRefs", listOf(object({{"url", url(), kRequired}}))}});
}

Rule project() {
  Rule host = object({{"kind", oneOf({"github", "huggingface", "gitlab", "other"}), kRequired},
                      {"id", text(200), kRequired}});
  Rule package = object({{"ecosystem", token(), kRequired}, {"name", text(200), kRequired}});
  return object({{"name", text(200), kRequired},
                 {"kind", oneOf({"library", "individual", "vendor"})},
                 {"repository", url()},
                 {"homepage", url()},
                 {"host", host},
                 {"packages", listOf(package)}});
}

Rule operation() {
  const std::string arithmetic = kAlphanumerics + "_+-*%/() ";
  Rule axis = provided(
      object({{"role", oneOf({"variable", "constant", "derived"}), kRequired},
              {"type", oneOf({"integer"}), kRequired},
              {"value", integer()},
              {"minimum", integer()},
              {"maximum", integer()},
              {"expression", spelled(arithmetic, arithmetic, 200, "arithmetic on axes")}}),
      [](const Json &value) {
        return value["role"] == "variable" ||
               value.contains(value["role"] == "constant" ? "value" : "expression");
      },
      "a variable, a constant with a value or a derived axis with an expression");
  Rule dimension = [axisName = token(), extent = integer(0)](Json &value,
                                                             const std::string &place) {
    (value.is_string() ? axisName : extent)(value, place);
  };
  Rule tensor = object({{"shape", listOf(dimension, 1), kRequired},
                        {"dtype", token(), kRequired},
                        {"layout", oneOf({"row_major", "col_major", "contiguous", "strided"})}});
  Rule argument = provided(
      object({{"name", token(), kRequired},
              {"tensor", tensor},
              {"scalar", object({{"dtype", token(), kRequired}})}}),
      [](const Json &value) { return value.contains("tensor") != value.contains("scalar"); },
      "either a tensor or a scalar");
  Rule semantics = object(
      {{"expression", text(2000)},
       {"mutation", oneOf({"none", "in_place", "destination"}), kRequired},
       {"determinism", oneOf({"deterministic", "nondeterministic", "unspecified"}), kRequired}});
  return object(
      {{"family", slug(), kRequired},
       {"axes", mapOf(token(), axis), kRequired},
       {"inputs", listOf(argument, 1), kRequired},
       {"outputs", listOf(argument, 1), kRequired},
       {"semantics", semantics, kRequired},
       {"reference", object({{"language", token(), kRequired}, {"artifact", artifact()}})}});
}

Rule workload() {
  Rule data = object({{"generator", token(), kRequired},
                      {"seed", integer(0)},
                      {"parameters", mapOf(token(), number())},
                      {"artifact", artifact()}});
  Rule tensor = object({{"shape", listOf(integer(0), 1), kRequired},
                        {"dtype", token(), kRequired},
                        {"strides", listOf(integer())},
                        {"alignmentBytes", integer(1)},
                        {"data", data}});
  Rule scalar = object({{"dtype", token(), kRequired}, {"value", number(), kRequired}});
  Rule policy = oneOf({"reject", "exact_match", "ignore"});
  Rule correctness = object({{"comparator", token(), kRequired},
                             {"maxAbsoluteError", number(0)},
                             {"maxRelativeError", number(0)},
                             {"requiredMatchedRatio", number(0, 1)},
                             {"nanPolicy", policy},
                             {"infinityPolicy", policy}});
  return object({{"operationSpecDigest", digest(), kRequired},
                 {"axes", mapOf(token(), integer()), kRequired},
                 {"tensors", mapOf(token(), tensor), kRequired},
                 {"scalars", mapOf(token(), scalar)},
                 {"correctness", correctness, kRequired}});
}

Rule implementation() {
  Rule revision = object({{"repository", url()},
                          {"commit", commit()},
                          {"version", text(100)},
                          {"treeDigest", digest()}});
  Rule callable = object({{"language", token(), kRequired},
                          {"path", text(500)},
                          {"symbol", text(200)},
                          {"interface", token()}});
  Rule support = object({{"hardwareArchitectures", setOf(token()), kRequired},
                         {"productsTested", setOf(text(100))},
                         {"axes", setOf(text(200))},
                         {"dtypes", setOf(token()), kRequired},
                         {"layouts", setOf(text(50))}});
  Rule source = object(
      {{"contentDigest", digest(), kRequired}, {"fileName", text(200)}, {"sizeBytes", integer(1)}});
  Rule install =
      object({{"kind", oneOf({"git", "pip", "package", "container", "source"}), kRequired},
              {"repository", url()},
              {"commit", commit()},
              {"package", text(200)},
              {"version", text(100)},
              {"command", text(1000)}});
  Rule variant = object({{"name", name(), kRequired},
                         {"install", install, kRequired},
                         {"requirements", mapOf(token(), text(200))}});
  Rule licensing =
      object({{"declared", text(200)},
              {"concluded", text(200)},
              {"evidence", object({{"path", text(500), kRequired}, {"digest", digest()}})}});
  return object({{"projectRevision", revision, kRequired},
                 {"operation", object({{"specDigest", digest(), kRequired}}), kRequired},
                 {"callable", callable, kRequired},
                 {"support", support, kRequired},
                 {"source", source},
                 {"buildVariants", listOf(variant)},
                 {"licensing", licensing, kRequired}});
}

Rule protocol() {
  Rule harness = object({{"name", text(200), kRequired},
                         {"version", text(100)},
                         {"repository", url()},
                         {"commit", commit()}});
  Rule measurement = object({{"timer", token(), kRequired},
                             {"synchronization", token()},
                             {"compileIncluded", boolean()},
                             {"setupIncluded", boolean()},
                             {"warmupIterations", integer(0)},
                             {"warmupDuration", duration()},
                             {"measuredIterations", integer(1)},
                             {"samples", integer(1)},
                             {"inputRegeneration", token()},
                             {"outlierPolicy", text(500)},
                             {"primaryStatistic", token(), kRequired}});
  Rule devicePolicy = object({{"clocksLocked", boolean()},
                              {"powerLimitWatts", positive()},
                              {"persistenceMode", boolean()}});
  return object(
      {{"harness", harness, kRequired},
       {"measurement", measurement, kRequired},
       {"correctness",
        object({{"reference", text(500), kRequired}, {"comparator", token(), kRequired}})},
       {"devicePolicy", devicePolicy},
       {"comparability", object({{"family", token(), kRequired}, {"notes", text(1000)}})}});
}

Rule environment() {
  Rule hardware = object({{"vendor", token(), kRequired},
                          {"product", text(200), kRequired},
                          {"architecture", token(), kRequired},
                          {"formFactor", text(100)},
                          {"memoryBytes", integer(1)},
                          {"count", integer(1)},
                          {"interconnect", text(200)}});
  Rule software = object(
      {{"operatingSystem", text(200)},
       {"kernel", text(200)},
       {"driver", text(100)},
       {"cudaToolkit", text(100)},
       {"compiler", text(200)},
       {"framework", object({{"name", token(), kRequired}, {"version", text(100), kRequired}})},
       {"libraries", mapOf(token(), text(100))}});
  Rule settings = object({{"clocksLocked", boolean()},
                          {"powerLimitWatts", positive()},
                          {"persistenceMode", boolean()},
                          {"eccEnabled", boolean()},
                          {"environmentVariables", mapOf(text(200), text(500))}});
  return object({{"hardware", hardware, kRequired},
                 {"software", software, kRequired},
                 {"settings", settings},
                 {"imageDigest", digest()}});
}

Rule timing() {
  std::vector<Field> statistics{{"confidence95", listOf(duration(), 2, 2)}};
  for (const char *statistic : {"median", "mean", "p05", "p95", "minimum", "maximum", "mad"})
    statistics.push_back({statistic, duration()});
  Rule latency = provided(
      object(statistics),
      [](const Json &value) { return value.contains("mean") || value.contains("median"); },
      "statistics with a mean or a median");
  return object({{"primaryStatistic", token(), kRequired},
                 {"samples", integer(1)},
                 {"latencyNs", latency, kRequired},
                 {"rawSamples", artifact()}});
}

Rule run() {
  Rule status =
      oneOf({"passed", "incorrect_shape", "incorrect_dtype", "incorrect_numerical", "compile_error",
             "runtime_error", "timeout", "resource_exceeded", "invalid_reference",
             "policy_violation", "suspected_reward_hack", "incomplete_evidence", "revoked"});
  Rule correctness = object({{"comparator", token(), kRequired},
                             {"maximumAbsoluteError", number(0)},
                             {"maximumRelativeError", number(0)},
                             {"matchedRatio", number(0, 1)}});
  Rule measurement = object({{"metric", token(), kRequired},
                             {"unit", token(), kRequired},
                             {"statistic", token(), kRequired},
                             {"value", number(), kRequired},
                             {"sampleCount", integer(1)}});
  Rule sourceNative = object({{"source", slug(), kRequired},
                              {"benchmark", text(200)},
                              {"externalId", text(500)},
                              {"metrics", mapOf(token(), number())}});
  Rule evidence = object(
      {{"logs", artifact()},
       {"rawSamples", artifact()},
       {"harness", object({{"repository", url(), kRequired}, {"commit", commit(), kRequired}})}});
  return object({{"implementationDigest", digest(), kRequired},
                 {"workloadDigest", digest(), kRequired},
                 {"protocolDigest", digest(), kRequired},
                 {"environmentDigest", digest(), kRequired},
                 {"status", status, kRequired},
                 {"correctness", correctness},
                 {"timing", timing()},
                 {"measurements", listOf(measurement)},
                 {"sourceNative", sourceNative},
                 {"evidence", evidence},
                 {"observedAt", instant(), kRequired}});
}

Rule manifest(Kind kind, Rule spec) {
  return object({{"apiVersion", oneOf({kApiVersion}), kRequired},
                 {"kind", oneOf({nameOf(kind)}), kRequired},
                 {"metadata", metadata(), kRequired},
                 {"spec", std::move(spec), kRequired}});
}

} // namespace

const char *nameOf(Kind kind) {
  constexpr std::array names{
      "SoftwareProject",   "OperationSpec",        "WorkloadCase", "ImplementationRevision",
      "BenchmarkProtocol", "ExecutionEnvironment", "BenchmarkRun"};
  return names[static_cast<size_t>(kind)];
}

const Rule &schemaOf(Kind kind) {
  static const std::array schemas{manifest(Kind::Project, project()),
                                  manifest(Kind::Operation, operation()),
                                  manifest(Kind::Workload, workload()),
                                  manifest(Kind::Implementation, implementation()),
                                  manifest(Kind::Protocol, protocol()),
                                  manifest(Kind::Environment, environment()),
                                  manifest(Kind::Run, run())};
  return schemas[static_cast<size_t>(kind)];
}

const Rule &detailsSchema() {
  static const Rule words = text(SIZE_MAX);
  static const Rule anything = [](Json &, const std::string &) {};
  static const Rule trial = object({{"part", words, kRequired},
                                    {"status", words, kRequired},
                                    {"seconds", number(0)},
                                    {"reason", words},
                                    {"us", number(0)},
                                    {"best_us", number(0)}});
  static const Rule schema =
      object({{"problem", words},
              {"label", words},
              {"baseline", boolean()},
              {"precision", words},
              {"target", words},
              {"compiler", words},
              {"signature", anything},
              {"work", object({{"flops", number(0), kRequired}, {"bytes", number(0), kRequired}})},
              {"schedule", digest()},
              {"ptx", digest()},
              {"samples", digest()},
              {"reason", words},
              {"check", anything},
              {"conditions", anything},
              {"warnings", listOf(words)},
              {"history", listOf(trial)}});
  return schema;
}

} // namespace kix::records
