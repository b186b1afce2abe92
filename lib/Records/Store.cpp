#include "kix/Records/Store.h"

#include "KernelBench.h"
#include "kix/Records/Context.h"
#include "kix/Records/Digest.h"
#include "kix/Support/Error.h"
#include "kix/Support/Folder.h"

#include <unistd.h>

namespace kix::records {
namespace {

namespace fs = std::filesystem;

constexpr int kStoreVersion = 1;
constexpr size_t kNameDigits = 16;

void checkFormat(const Path &folder) {
  std::error_code error;
  if (fs::exists(folder, error) && !fs::is_directory(folder, error))
    throw InputError("the store ", folder.string(), " is not a folder");
  Path file = pathInside(folder, "store.json");
  if (!fs::exists(file, error))
    return;
  Json format = readJson(file);
  Json version = format.is_object() ? format.value("version", Json()) : Json();
  if (version != kStoreVersion)
    throw InputError(file.string(), ": this kix reads stores of version ", kStoreVersion, ", not ",
                     version.dump());
}

void passOver(const Path &file, const std::exception &error) {
  std::cerr << "warning: passing over " << file.string() << ": " << error.what() << "\n";
}

/// Calls `read` on each JSON file in one of a store's folders, in a fixed order.
void readEach(const Path &store, const Path &below, const std::function<void(const Path &)> &read) {
  std::set<Path> files;
  std::error_code absent;
  for (const auto &entry : fs::recursive_directory_iterator(pathInside(store, below), absent))
    if (entry.path().extension() == ".json")
      files.insert(entry.path());
  for (const Path &file : files) {
    try {
      read(pathInside(store, file.lexically_relative(store)));
    } catch (const std::exception &error) {
      passOver(file, error);
    }
  }
}

std::vector<Run> readRuns(const std::vector<Path> &layers, const Path &below) {
  std::vector<Run> runs;
  std::set<std::string> seen;
  for (const Path &layer : layers) {
    readEach(layer, below, [&](const Path &file) {
      Run run = Run::fromJson(readJson(file), file.filename());
      if (seen.insert(run.digest()).second)
        runs.push_back(std::move(run));
    });
  }
  return runs;
}

/// Gives a run that came without its workload the one that another run, or a context, knows.
void shareWorkloads(std::vector<Run> &runs) {
  std::map<std::string, const Run *> known;
  for (const Run &run : runs)
    if (run.workload && (run.operation || !known.contains(run.workloadDigest())))
      known[run.workloadDigest()] = &run;
  std::vector<Context> contexts = shippedContexts();
  for (Run &run : runs) {
    if (auto found = known.find(run.workloadDigest()); found != known.end()) {
      if (found->second != &run) {
        run.setWorkload(*found->second->workload);
        run.operation = found->second->operation;
      }
      continue;
    }
    for (const Context &context : contexts) {
      if (context.publishedWorkload == run.workloadDigest()) {
        run.operationDigest = context.publishedOperation;
        run.correctnessDigest = context.publishedCorrectness;
      }
    }
  }
}

Path workloadFolder(const std::string &digest) {
  return Path("runs") / shortDigest(digest, kNameDigits);
}

} // namespace

std::string artifactFileName(Artifact kind, const std::string &digest) {
  constexpr std::array endings{".schedule.json", ".ptx", ".samples.json", ".log.json"};
  return shortDigest(digest, kNameDigits) + endings[static_cast<size_t>(kind)];
}

Path shippedFolder() {
  if (const char *folder = std::getenv("KIX_MANIFESTS"))
    return folder;
  return executableFolder().parent_path() / "share" / "kix" / "manifests";
}

Store::Store(const std::optional<Path> &folder)
    : layers(folder ? std::vector<Path>{*folder} : std::vector<Path>{".kix", shippedFolder()}) {
  if (layers.front().empty())
    throw InputError("the store's folder has an empty name");
  for (const Path &layer : layers)
    checkFormat(layer);
}

void Store::create() const {
  std::error_code error;
  if (!fs::exists(folder() / "store.json", error))
    writeJson(folder() / "store.json", {{"version", kStoreVersion}});
  if (access(folder().c_str(), W_OK) != 0)
    throw InputError("cannot write to the store ", folder().string(), ": ", std::strerror(errno));
}

std::vector<Run> Store::storedRuns() const {
  std::vector<Run> runs = readRuns(layers, "runs");
  shareWorkloads(runs);
  return runs;
}

std::vector<Run> Store::runs() const {
  std::vector<Run> runs = storedRuns();
  for (const Path &layer : layers)
    readEach(layer, "timings", [&](const Path &file) {
      std::ranges::move(runsFromTimings(readJson(file), runs), std::back_inserter(runs));
    });
  return runs;
}

std::vector<Run> Store::runsOf(const std::string &workloadDigest) const {
  std::vector<Run> runs = readRuns(layers, workloadFolder(workloadDigest));
  std::erase_if(runs, [&](const Run &run) { return run.workloadDigest() != workloadDigest; });
  return runs;
}

bool Store::add(const Run &run) const {
  create();
  Path file = targetInside(folder(), workloadFolder(run.workloadDigest()) /
                                         (shortDigest(run.digest(), kNameDigits) + ".json"));
  Json document = run.toJson();
  bool isNew = true;
  try {
    // The same run may arrive twice, each time with other manifests beside it.
    Json earlier = Run::fromJson(readJson(file), file).toJson();
    document.update(earlier);
    isNew = false;
  } catch (const InputError &) {
    // Absent or damaged: this one takes its place.
  }
  writeJson(file, document);
  return isNew;
}

std::string Store::addArtifact(Artifact kind, std::string_view bytes) const {
  create();
  std::string digest = digestOfBytes(bytes);
  writeFile(targetInside(folder(), Path("artifacts") / artifactFileName(kind, digest)), bytes);
  return digest;
}

std::optional<Path> Store::findArtifact(Artifact kind, const std::string &digest) const {
  if (!isDigest(digest))
    return std::nullopt;
  for (const Path &layer : layers) {
    Path name = Path("artifacts") / artifactFileName(kind, digest);
    try {
      Path file = pathInside(layer, name);
      if (std::error_code error; !fs::exists(file, error))
        continue;
      if (digestOfBytes(readText(file)) != digest)
        throw InputError("it was changed");
      return file;
    } catch (const InputError &error) {
      passOver(layer / name, error);
    }
  }
  return std::nullopt;
}

void Store::addTimings(const Json &table) const {
  create();
  std::string name = shortDigest(digestOfJson(table), kNameDigits) + ".json";
  writeJson(targetInside(folder(), Path("timings") / name), table);
}

} // namespace kix::records
