#include "kix/Tune/Recorder.h"

#include "kix/Records/Context.h"
#include "kix/Records/Digest.h"
#include "kix/Records/Workload.h"
#include "kix/Ref/Baseline.h"
#include "kix/Tune/Check.h"

namespace kix::tune {
namespace {

using records::Kind;
using records::Manifest;

Json checked(Json subject) {
  for (const char *field : {"problem", "precision", "target", "compiler", "version", "ptxas"})
    if (!subject.is_object() || !subject.value(field, Json()).is_string())
      throw InputError("the notes on a problem lack '", field, "'; `kix-tune pack` writes them");
  return subject;
}

Manifest protocolOf(const Json &subject, const DeviceFacts &facts, const TimingProtocol &timing) {
  std::string precision = subject["precision"];
  Json spec{{"correctness",
             {{"comparator", records::kComparator},
              {"reference", "the problem as written, in float64 and in the policy's arithmetic"}}}};
  Json measurement{{"primaryStatistic", "mean"}};
  std::string notes = concat("Precision policy '", precision, "'. ");
  if (facts.simulated) {
    measurement["timer"] = records::kEstimateTimer;
    notes += "An estimate by kix's timing model, from a cold L2. No GPU ran it.";
  } else {
    measurement.update({{"timer", "cuda_events"},
                        {"compileIncluded", false},
                        {"warmupIterations", timing.warmups + timing.discarded},
                        {"measuredIterations", timing.trials},
                        {"samples", timing.trials}});
    notes += concat("Each trial follows a fill of ", timing.flushBytes,
                    " bytes, which empties L2. Programs and baselines take turns in one process.");
  }
  std::string family = concat("kix_", facts.simulated ? "estimate_" : "timing_", precision);
  if (subject.value("accept", "") == "kernelbench") {
    family += "_kernelbench";
    notes += " Only results within KernelBench's 1e-4 of eager are admitted.";
  }
  spec["harness"] = {{"name", "kix"}, {"version", "protocol 1"}};
  spec["measurement"] = measurement;
  spec["comparability"] = {{"family", family}, {"notes", notes}};
  return Manifest::make(Kind::Protocol, {{"name", records::slugOf(family)}}, spec);
}

Manifest environmentOf(const Json &subject, const DeviceFacts &facts) {
  std::string product = facts.simulated ? "simulated " + facts.name : facts.name;
  Json spec{{"hardware", {{"vendor", "nvidia"}, {"product", product}, {"architecture", "sm_90"}}},
            {"software", {{"compiler", "ptxas " + subject["ptxas"].get<std::string>()}}}};
  auto setIfKnown = [&](const char *path, const Json &value) {
    if (value != Json(std::string()) && value != 0)
      spec[Json::json_pointer(path)] = value;
  };
  if (facts.simulated) {
    // Estimates by two versions of the model cannot be compared.
    setIfKnown("/software/libraries/kix_sim", subject.value("simulator", ""));
  } else {
    setIfKnown("/hardware/memoryBytes", facts.memoryBytes);
    setIfKnown("/hardware/formFactor", concat(facts.sms, " SMs"));
    setIfKnown("/settings/powerLimitWatts", facts.powerLimitWatts);
    setIfKnown("/software/driver", facts.driverVersion);
    setIfKnown("/software/cudaToolkit", facts.cudaVersion);
    setIfKnown("/software/libraries/cudnn", facts.cudnnVersion);
    setIfKnown("/software/libraries/cublas", facts.cublasVersion);
  }
  return Manifest::make(Kind::Environment, {{"name", records::slugOf(product)}}, spec);
}

/// The worst of a report's comparisons.
Json correctnessOf(const Json &report) {
  Json correctness{{"comparator", records::kComparator}};
  auto raise = [&](const char *field, const Json &value) {
    if (value.is_number() && std::isfinite(value.get<double>()))
      correctness[field] = std::max(correctness.value(field, 0.0), value.get<double>());
  };
  for (const Json &check : report.value("checks", Json::array()))
    if (check.value("result", Json()).is_object())
      for (const Json &comparison : check["result"].value("comparisons", Json::array()))
        raise("maximumAbsoluteError", comparison.value("worst_absolute_error", Json()));
  return correctness;
}

} // namespace

Json subjectOf(Compiler &compiler, const CompileOptions &options) {
  Graph graph = compiler.graph(options.axes);
  records::WorkloadManifests manifests = records::workloadOf(graph);
  Work work = ref::workAsWritten(graph);
  return {{"problem", graph.name},
          {"precision", nameOf(options.precision)},
          {"target", options.gpu.name},
          {"compiler", compiler.build()},
          {"simulator", simulatorDigest()},
          {"version", kixVersion()},
          {"ptxas", compiler.ptxasVersion()},
          {"operation", manifests.operation.document()},
          {"workload", manifests.workload.document()},
          {"signature", records::signatureOf(graph)},
          {"work", {{"flops", work.flops}, {"bytes", work.bytes}}}};
}

Recorder::Recorder(const records::Store &store, Json notes, const DeviceFacts &facts,
                   const TimingProtocol &timing, std::string observedAt)
    : store(store), subject(checked(std::move(notes))), observedAt(std::move(observedAt)),
      operation(Manifest::parse(Kind::Operation, subject["operation"], "operation")),
      workload(Manifest::parse(Kind::Workload, subject["workload"], "workload")),
      protocol(protocolOf(subject, facts, timing)), environment(environmentOf(subject, facts)) {}

Manifest Recorder::makeImplementation(const std::string &name, Json spec) const {
  Json dtypes = Json::array();
  for (const auto &tensor : workload.spec()["tensors"].items())
    dtypes.push_back(tensor.value()["dtype"]);
  spec.update(
      {{"projectRevision", {{"version", subject["version"]}, {"treeDigest", subject["compiler"]}}},
       {"operation", {{"specDigest", operation.digest()}}},
       {"support", {{"hardwareArchitectures", {"sm_90"}}, {"dtypes", dtypes}}},
       {"licensing", Json::object()}});
  // KernelIndex gives each implementation a slug from its name, so no two may share one.
  std::string slug = concat("kix-", records::slugOf(subject["problem"].get<std::string>()), "-",
                            name, "-", records::shortDigest(records::digestOfJson(spec), 8));
  return Manifest::make(Kind::Implementation, {{"name", slug}}, spec);
}

records::Run Recorder::makeRun(const Manifest &implementation, Json spec,
                               const std::optional<Timing> &timing, Json details) const {
  spec.update({{"implementationDigest", implementation.digest()},
               {"workloadDigest", workload.digest()},
               {"protocolDigest", protocol.digest()},
               {"environmentDigest", environment.digest()},
               {"observedAt", observedAt}});
  if (timing) {
    if (timing->estimated != (protocol.spec()["measurement"]["timer"] == records::kEstimateTimer))
      throw InputError("a time and its device disagree on whether it is an estimate");
    std::vector<double> nanoseconds = timing->microseconds;
    for (double &sample : nanoseconds)
      sample *= 1000;
    records::Statistics::of(nanoseconds).writeTo(spec);
    if (!timing->estimated) {
      Json samples = toJson(*timing);
      details["samples"] = store.addArtifact(records::Artifact::Samples, samples.dump(2) + "\n");
      details["warnings"] = timing->warnings;
      if (samples.contains("conditions"))
        details["conditions"] = samples["conditions"];
    }
  }
  for (const char *field : {"problem", "precision", "target", "compiler", "signature", "work"})
    details[field] = subject.value(field, Json());

  std::string title =
      concat(subject["problem"].get<std::string>(), ": ", details["label"].get<std::string>(),
             timing && timing->estimated ? " (estimated)" : "");
  Json metadata{{"name", implementation.name() + "-run"}, {"title", records::clipped(title, 200)}};
  std::string description = details.value("reason", "");
  for (const std::string &line : summarize(details.value("check", Json::object())))
    description += (description.empty() ? "" : "\n") + line;
  if (!description.empty())
    metadata["description"] = records::clipped(description, 2000);

  records::Run run{Manifest::make(Kind::Run, metadata, spec), protocol, environment, operation};
  run.setWorkload(workload);
  run.implementation = implementation;
  run.details = std::move(details);
  return run;
}

records::Run Recorder::runOf(const Contender &contender, const Json &more) const {
  Json details = more;
  std::string schedule =
      store.addArtifact(records::Artifact::Schedule, toJson(contender.schedule).dump(2) + "\n");
  details["schedule"] = schedule;
  details["label"] = "kix " + records::shortDigest(schedule, 8);
  details["check"] = contender.verdict.details;
  if (!contender.verdict.passed())
    details["reason"] = contender.verdict.reason;
  if (!contender.ptx.empty())
    details["ptx"] = store.addArtifact(records::Artifact::Ptx, contender.ptx);

  Json code{{"callable",
             {{"language", "ptx"},
              {"interface", "kix_case"},
              {"path", records::artifactFileName(records::Artifact::Schedule, schedule)}}}};
  if (details.contains("ptx"))
    code["source"] = {
        {"contentDigest", details["ptx"]},
        {"fileName", records::artifactFileName(records::Artifact::Ptx, details["ptx"])}};
  Json spec{{"status", contender.verdict.status}};
  if (contender.verdict.details.contains("checks"))
    spec["correctness"] = correctnessOf(contender.verdict.details);
  return makeRun(makeImplementation("schedule", code), spec,
                 contender.verdict.passed() ? contender.timing : std::nullopt, details);
}

records::Run Recorder::runOf(const std::string &baseline, const Timing &timing) const {
  Json code{{"callable", {{"language", "cpp"}, {"path", "kernels/ref"}, {"symbol", baseline}}}};
  return makeRun(makeImplementation(records::slugOf(baseline), code), {{"status", "passed"}},
                 timing, {{"label", baseline}, {"baseline", true}});
}

} // namespace kix::tune
