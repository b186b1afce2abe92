#include "kix/Records/Export.h"

#include "Yaml.h"
#include "kix/Records/Context.h"
#include "kix/Records/Digest.h"
#include "kix/Support/Error.h"
#include "kix/Support/Folder.h"

namespace kix::records {
namespace {

constexpr const char *kProject = "kix";

void expectOptions(const ExportOptions &options) {
  std::string missing;
  for (const auto &[flag, value] :
       {std::pair(" --repository", options.repository), std::pair(" --commit", options.commit),
        std::pair(" --license", options.license),
        std::pair(" --artifacts-url", options.artifactsUrl)})
    if (value.empty())
      missing += flag;
  if (!missing.empty())
    throw InputError("a submission of kix's runs needs", missing);
  for (const auto &[flag, value] : {std::pair("--repository", options.repository),
                                    std::pair("--artifacts-url", options.artifactsUrl)})
    if (!value.starts_with("https://"))
      throw InputError(flag, " must be an https address, not '", value, "'");
  if (!isDigest("sha256:" + options.commit + std::string(24, '0')))
    throw InputError("--commit must be 40 hexadecimal digits, not '", options.commit, "'");
}

class Builder {
public:
  Builder(const Store &store, const ExportOptions &options)
      : store(store), options(options), runs(store.storedRuns()) {
    for (const char *section : {"projects", "operations", "workloads", "implementations", "runs"})
      submission.document[section] = Json::array();
  }

  Submission build() {
    for (const Run &run : runs) {
      if (run.estimated()) {
        ++submission.estimatesLeftOut;
      } else if (run.details.contains("compiler") && run.implementation && run.workload &&
                 run.operation) {
        addOwn(run);
      } else if (!options.ownOnly) {
        // As it stands, so that KernelIndex knows it by its digest.
        add(run);
        ++submission.importedRuns;
      }
    }
    if (submission.document["runs"].empty())
      throw InputError("the store ", store.folder().string(), " holds no measured run",
                       submission.estimatesLeftOut ? ", and estimates are never exported" : "");
    return submission;
  }

private:
  void addOnce(const char *section, const Manifest &manifest, const Json &entry) {
    if (listed.insert(manifest.digest()).second)
      submission.document[section].push_back(entry);
  }

  void add(const Run &run) {
    if (run.operation)
      addOnce("operations", *run.operation, run.operation->document());
    if (run.workload)
      addOnce("workloads", *run.workload, run.workload->document());
    addOnce("runs", run.run,
            {{"run", run.run.document()},
             {"protocol", run.protocol.document()},
             {"environment", run.environment.document()}});
  }

  Json attach(Artifact kind, const std::string &bytes) {
    std::string digest = digestOfBytes(bytes);
    std::string name = artifactFileName(kind, digest);
    submission.artifacts[name] = bytes;
    return {{"uri", options.artifactsUrl + (options.artifactsUrl.ends_with('/') ? "" : "/") + name},
            {"digest", digest}};
  }

  /// Null if the run has none of this kind.
  Json attachStored(const Run &run, Artifact kind, const char *field) {
    if (!run.details.contains(field))
      return nullptr;
    std::optional<Path> file = store.findArtifact(kind, run.details[field]);
    if (!file)
      throw InputError("run ", shortDigest(run.digest()), " needs ",
                       artifactFileName(kind, run.details[field]), ", which ",
                       (store.folder() / "artifacts").string(), " lacks");
    return attach(kind, readText(*file));
  }

  /// Moves the run to KernelIndex's own operation, if the store has that of this workload.
  void adoptPublishedOperation(Run &run) const {
    std::optional<Context> context = findContext(run.details.value("signature", Json()));
    if (!context)
      return;
    auto published = std::ranges::find_if(runs, [&](const Run &other) {
      return other.operation && other.workloadDigest() == context->publishedWorkload;
    });
    if (published == runs.end())
      return;
    Json spec = published->workload->spec();
    spec["correctness"] = run.workload->spec()["correctness"];
    run.setWorkload(Manifest::make(Kind::Workload, run.workload->metadata(), spec));
    run.operation = published->operation;
  }

  Manifest publishable(const Run &run) const {
    Json spec = run.implementation->spec();
    spec["projectRevision"]["repository"] = options.repository;
    spec["projectRevision"]["commit"] = options.commit;
    spec["operation"]["specDigest"] = run.operationDigest;
    spec["licensing"] = {{"declared", options.license}};
    return Manifest::make(Kind::Implementation, run.implementation->metadata(), spec);
  }

  void addOwn(Run run) {
    expectOptions(options);
    Manifest project = Manifest::make(
        Kind::Project, {{"name", kProject}},
        {{"name", kProject}, {"kind", "library"}, {"repository", options.repository}});
    addOnce("projects", project, project.document());
    adoptPublishedOperation(run);
    Manifest implementation = publishable(run);
    addOnce("implementations", implementation,
            {{"manifest", implementation.document()}, {"projectSlug", kProject}});

    Json metadata = run.run.metadata();
    Json spec = run.run.spec();
    for (auto [field, kind] :
         {std::pair("schedule", Artifact::Schedule), std::pair("ptx", Artifact::Ptx)})
      if (Json artifact = attachStored(run, kind, field); !artifact.is_null()) {
        metadata["labels"][concat(field, "_digest")] = artifact["digest"];
        metadata["sourceRefs"].push_back({{"url", artifact["uri"]}});
      }
    if (Json samples = attachStored(run, Artifact::Samples, "samples"); !samples.is_null())
      spec["timing"]["rawSamples"] = samples;
    spec["evidence"] = {
        {"logs", attach(Artifact::Log, run.details.dump(2) + "\n")},
        {"harness", {{"repository", options.repository}, {"commit", options.commit}}}};
    spec["implementationDigest"] = implementation.digest();
    spec["workloadDigest"] = run.workload->digest();
    run.run = Manifest::make(Kind::Run, metadata, spec);
    add(run);
    ++submission.ownRuns;
  }

  const Store &store;
  const ExportOptions &options;
  std::vector<Run> runs;
  Submission submission;
  std::set<std::string> listed;
};

} // namespace

Submission makeSubmission(const Store &store, const ExportOptions &options) {
  return Builder(store, options).build();
}

Path writeSubmission(const Submission &submission, const Path &file) {
  bool isYaml = file.extension() == ".yaml" || file.extension() == ".yml";
  if (!isYaml && file.extension() != ".json")
    throw InputError(file.string(), ": a submission's name must end in .json, .yaml or .yml");
  Path folder = file.parent_path() / (file.stem().string() + "-artifacts");
  for (const auto &[name, bytes] : submission.artifacts)
    writeFile(targetInside(folder, name), bytes);
  if (isYaml)
    writeFile(file, toYaml(submission.document));
  else
    writeJson(file, submission.document);
  return folder;
}

} // namespace kix::records
