#include "Common.h"
#include "kix/Records/Digest.h"
#include "kix/Records/Import.h"
#include "kix/Records/Views.h"
#include "kix/Runtime/Pack.h"

namespace kix::tune {
namespace {

using records::Group;
using records::printable;

/// Reading a store that was named and is not there is a slip, not an empty result.
records::Store existingStore(const StoreArguments &arguments) {
  std::error_code error;
  if (arguments.store && !std::filesystem::exists(*arguments.store, error))
    throw InputError("there is no store at ", arguments.store->string());
  return records::Store(arguments.store);
}

std::vector<Group> groupsOf(const records::Store &store,
                            const std::vector<std::string> &selectors) {
  return records::select(records::rankRuns(store.runs()), selectors);
}

void printApart(std::ostream &out, const std::vector<Group> &groups, bool allPairs) {
  for (const std::string &sentence : records::whyApart(groups, allPairs))
    out << "\n" << sentence << "\n";
}

} // namespace

int importCommand(const StoreArguments &arguments, const std::vector<Path> &files) {
  records::Store store(arguments.store);
  // Every file is read before any run is added, so a bad one changes no rank.
  std::vector<records::Imported> imports;
  imports.reserve(files.size());
  for (const Path &file : files)
    imports.push_back(records::readImport(file, [&](const Json &document) {
      std::optional<records::Imported> imported;
      if (isPackResults(document))
        imported = {"a pack's results", runsOfPack(store, document, file.string())};
      return imported;
    }));

  Json report = Json::array();
  for (size_t i = 0; i < files.size(); ++i) {
    const records::Imported &imported = imports[i];
    Json entry{{"file", files[i].string()}, {"format", imported.format}, {"runs", Json::array()}};
    int added = 0;
    for (const records::Run &run : imported.runs) {
      added += store.add(run);
      entry["runs"].push_back({{"digest", run.digest()},
                               {"key", run.hasWorkload() ? Json(run.comparisonKey()) : Json()}});
    }
    entry["added"] = added;
    std::string summary = concat(imported.runs.size(),
                                 imported.runs.size() == 1 ? " run, " : " runs, ", added, " new");
    if (imported.timings) {
      store.addTimings(*imported.timings);
      entry["timings"] = imported.timings->at("entries").size();
      summary = concat(entry["timings"].dump(),
                       " times, each ranked once a published run of its problem is imported");
    }
    report.push_back(entry);
    if (!arguments.json)
      std::cout << printable(files[i].string()) << ": " << imported.format << ": " << summary
                << "\n";
  }
  if (arguments.json)
    printJson({{"imported", report}});
  return kSuccess;
}

int rankCommand(const StoreArguments &arguments, const std::vector<std::string> &selectors) {
  std::vector<Group> groups = groupsOf(existingStore(arguments), selectors);
  if (arguments.json) {
    printJson(records::toJson(groups, !selectors.empty()));
    return kSuccess;
  }
  if (groups.empty())
    std::cout << "The store holds no runs. `kix-tune run` and `kix-tune import` add them.\n";
  for (const Group &group : groups)
    std::cout << (&group == groups.data() ? "" : "\n") << printable(records::headingOf(group))
              << "; group " << records::shortDigest(group.key)
              << (group.first().hasWorkload() ? ""
                                              : " (provisional until its workload is imported)")
              << "\n"
              << records::rankTable(group).text("  ");
  printApart(std::cout, groups, !selectors.empty());
  return kSuccess;
}

int compareCommand(const StoreArguments &arguments, const std::vector<std::string> &selectors,
                   const std::string &format) {
  std::vector<Group> groups = groupsOf(existingStore(arguments), selectors);
  if (arguments.json || format == "json") {
    printJson(records::toJson(groups, !selectors.empty()));
    return kSuccess;
  }
  records::Table table = records::compareTable(groups, format == "csv");
  if (format == "table")
    std::cout << table.text();
  else
    std::cout << (format == "csv" ? table.csv() : table.markdown());
  printApart(format == "table" ? std::cout : std::cerr, groups, !selectors.empty());
  return kSuccess;
}

int reportCommand(const StoreArguments &arguments, const std::vector<std::string> &selectors,
                  const Path &file) {
  records::Store store = existingStore(arguments);
  std::vector<Group> groups = groupsOf(store, selectors);
  writeFile(file, records::reportHtml(store, groups));
  if (arguments.json)
    printJson({{"file", file.string()}, {"groups", groups.size()}});
  else
    std::cout << "Wrote " << file.string() << ": " << groups.size() << " comparison groups.\n";
  return kSuccess;
}

int exportCommand(const StoreArguments &arguments, const records::ExportOptions &options,
                  const Path &file) {
  records::Submission submission = records::makeSubmission(existingStore(arguments), options);
  Path folder = records::writeSubmission(submission, file);
  bool hasArtifacts = !submission.artifacts.empty();
  if (arguments.json) {
    printJson({{"file", file.string()},
               {"artifacts", hasArtifacts ? Json(folder.string()) : Json()},
               {"own_runs", submission.ownRuns},
               {"imported_runs", submission.importedRuns},
               {"estimates_left_out", submission.estimatesLeftOut}});
    return kSuccess;
  }
  std::cout << "Wrote " << file.string() << ": " << submission.ownRuns
            << " runs that kix measured, " << submission.importedRuns << " imported; "
            << submission.estimatesLeftOut << " estimates left out.\n";
  if (hasArtifacts)
    std::cout << "Publish the files of " << folder.string() << " at " << options.artifactsUrl
              << "\n";
  return kSuccess;
}

} // namespace kix::tune
