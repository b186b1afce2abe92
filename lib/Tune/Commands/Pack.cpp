// Fills a pack, and reads back what `kix-run pack` found.
#include "kix/Runtime/Pack.h"

#include "../Parallel.h"
#include "Common.h"
#include "kix/Records/Table.h"
#include "kix/Support/Folder.h"
#include "kix/Tune/Check.h"
#include "kix/Tune/ProgressBar.h"
#include "kix/Tune/Recorder.h"

namespace kix::tune {
namespace {

/// A check that names a card is for the simulator alone; the others run on a GPU too.
std::vector<PlannedCheck> checksOf(const CheckPlanner &planner) {
  std::optional<PlannedCheck> shortened = planner.shortSequence();
  std::vector<PlannedCheck> checks;
  if (!planner.isSmall())
    checks = {planner.structure(), planner.arithmetic()};
  else if (shortened)
    checks = {planner.fullSize()};
  if (shortened) {
    shortened->request.gpu.reset();
    checks.push_back(*shortened);
  }
  return checks;
}

PackProblem packProblem(const OpenProblem &problem, const std::vector<Compiled> &programs,
                        const records::Store &store, size_t threads) {
  PackProblem packed{problem.graph.name,
                     {problem.graph, problem.options.precision},
                     std::vector<PackCandidate>(programs.size()),
                     subjectOf(*problem.compiler, problem.options)};
  inParallel(programs.size(), threads, [&](size_t i) {
    PackCandidate candidate{programs[i].program};
    // The results carry only the PTX's digest, so the store keeps the text for when they return.
    candidate.notes = {{"schedule", toJson(programs[i].schedule)},
                       {"ptx", store.addArtifact(records::Artifact::Ptx, candidate.program.ptx)},
                       {"checks", Json::array()}};
    try {
      for (PlannedCheck &check : checksOf({*problem.compiler, problem.options, programs[i]})) {
        candidate.notes["checks"].push_back(describe(check));
        candidate.checks.push_back(std::move(check.request));
      }
      packed.candidates[i] = std::move(candidate);
    } catch (const AssemblyError &error) {
      std::cerr << concat("warning: leaving out a candidate of ", problem.graph.name,
                          " that does not compile at a reduced size: ", error.what(), "\n");
    }
  });
  std::erase_if(packed.candidates,
                [](const PackCandidate &candidate) { return candidate.program.ptx.empty(); });
  if (packed.candidates.empty())
    throw InputError("no candidate of ", problem.graph.name, " can be checked");
  return packed;
}

/// A pack's reports name their axes; the candidate's notes say what each size was for.
Json reportOf(const CandidateResult &candidate, const DeviceFacts &facts) {
  Json report = Json::object();
  Json planned = candidate.notes.value("checks", Json::array());
  for (const Json &check :
       candidate.trial.check.is_array() ? candidate.trial.check : Json::array()) {
    Json description{{"purpose", "full size"}, {"axes", check.at("axes")}, {"sms", facts.sms}};
    auto plan = std::ranges::find_if(planned, [&](const Json &entry) {
      return entry.at("axes") == check.at("axes") && (facts.simulated || entry.at("sms") == 0);
    });
    if (plan != planned.end()) {
      description.update(*plan);
      planned.erase(plan);
    }
    if (description["sms"] == 0)
      description["sms"] = facts.sms;
    bool passed = check.at("status") == "passed";
    addToReport(report, description,
                {.status = passed ? TrialStatus::Passed : candidate.trial.status, .check = check});
  }
  return report;
}

void addRuns(const records::Store &store, const PackResults &results, const ProblemResults &problem,
             std::vector<records::Run> &runs) {
  Recorder recorder(store, problem.notes, results.facts, results.protocol, results.startedAt);
  // Only finalists were timed in turns with the baselines, unless time ran out before a final.
  bool hadFinal = std::ranges::any_of(problem.candidates, &CandidateResult::finalist);
  for (const CandidateResult &candidate : problem.candidates) {
    Trial verdict = trialOf(candidate.trial);
    if (!verdict.decided() || (verdict.passed() && hadFinal && !candidate.finalist))
      continue;
    verdict.details = reportOf(candidate, results.facts);
    if (verdict.passed() && !(verdict.details.contains("checks") && candidate.trial.timing))
      throw InputError("candidate ", candidate.index, " passed without a check or a time");
    Contender contender{scheduleFromJson(candidate.notes.at("schedule"), "a candidate's schedule"),
                        "", verdict, candidate.trial.timing};
    runs.push_back(recorder.runOf(contender, Json{{"ptx", candidate.notes.at("ptx")}}));
  }
  for (const auto &[name, baseline] : problem.baselines)
    if (baseline.passed())
      runs.push_back(recorder.runOf(name, baseline.timing.value()));
}

} // namespace

int packCommand(const ProblemArguments &arguments, const Path &folder, int candidates) {
  std::vector<OpenProblem> problems = openProblems(arguments);
  records::Store store(arguments.store);
  DeviceChoice choice = arguments.devices;
  choice.device = "sim";
  Devices devices = openDevices(choice);
  store.create();
  Journal journal(pathInside(store.folder(), "journal"));

  std::vector<PackProblem> packed;
  for (OpenProblem &problem : problems) {
    problem.options.gpu = devices.target;
    TuneOptions options = arguments.tuning;
    options.compile = problem.options;
    options.hint = recordedWinner(store, problem);
    ProgressBar bar(std::cerr, terminalColumns(), problem.graph.name, options.budgetSeconds, true);
    options.onProgress = [&](const Progress &progress) { bar.update(progress); };
    packed.push_back(
        packProblem(problem, shortlist(*problem.compiler, devices, journal, options, candidates),
                    store, devices.simulators.size()));
  }

  PackSummary summary = writePack(packed, folder);
  if (arguments.json)
    printJson({{"folder", folder.string()},
               {"bytes", summary.bytes},
               {"candidates", summary.candidates},
               {"left_out", summary.leftOut}});
  else
    std::cout << "Wrote " << folder.string() << ": " << summary.candidates << " candidates in "
              << records::formatFixed(static_cast<double>(summary.bytes) / (1 << 20), 1) << " MiB"
              << (summary.leftOut ? concat("; ", summary.leftOut, " more did not fit") : "")
              << ".\nOn the GPU machine, run `./kix-run pack` in it. Then give the results file to "
                 "`kix-tune import`.\n";
  return kSuccess;
}

std::vector<records::Run> runsOfPack(const records::Store &store, const Json &document,
                                     const std::string &origin) {
  PackResults results = packResultsFromJson(document, origin);
  std::vector<records::Run> runs;
  for (const ProblemResults &problem : results.problems) {
    try {
      size_t first = runs.size();
      addRuns(store, results, problem, runs);
      // The notes came from a file, so the store must be able to read back what they led to.
      for (size_t i = first; i < runs.size(); ++i)
        records::Run::fromJson(runs[i].toJson(), "its run");
    } catch (const std::exception &error) {
      throw InputError(origin, ": ", problem.name, ": ", error.what());
    }
  }
  return runs;
}

} // namespace kix::tune
