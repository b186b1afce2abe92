#include "Common.h"
#include "kix/Records/Context.h"
#include "kix/Records/Ranking.h"
#include "kix/Records/Table.h"
#include "kix/Support/Folder.h"
#include "kix/Tune/Check.h"
#include "kix/Tune/ProgressBar.h"
#include "kix/Tune/Recorder.h"

namespace kix::tune {
namespace {

using records::formatDuration;
using records::printable;

constexpr const char *kUnfinishedReason =
    "the budget ended before a schedule had passed its check. The same command goes on from the "
    "journal; a larger --budget gets further, and --budget 0 checks without a limit";

struct Outcome {
  TuneResult result;
  std::optional<records::Run> winner;
  Path schedule;
  /// The other finalists, and the baselines.
  std::vector<records::Run> rivals;
  Json context;

  const Trial &verdict() const {
    static const Trial unfinished{"unfinished", kUnfinishedReason};
    if (winner)
      return result.finalists.front().verdict;
    return result.failures.empty() ? unfinished : result.failures.back().verdict;
  }
};

/// An estimate repeats exactly, so a second record of it would say nothing new, unless a run of
/// another group has since taken its place as the winner.
records::Run addOnce(const records::Store &store, const records::Run &run) {
  std::vector<records::Run> known;
  if (run.estimated())
    known = records::Store(store.folder()).runsOf(run.workloadDigest());
  std::ranges::sort(known, std::greater<>(), &records::Run::observedAt);
  for (records::Run &other : known) {
    auto same = [&](const char *field) {
      return other.details.value(field, Json()) == run.details.value(field, Json());
    };
    if (!other.estimated() || !same("precision") || !same("target"))
      continue;
    if (other.comparisonKey() != run.comparisonKey() || !same("compiler"))
      break;
    if (other.status() == run.status() && other.latencyNs() == run.latencyNs() &&
        same("schedule") && same("check"))
      return std::move(other);
  }
  store.add(run);
  return run;
}

Outcome record(TuneResult result, const OpenProblem &problem, const Demands &demands,
               const Devices &devices, const records::Store &store) {
  Json subject = subjectOf(*problem.compiler, problem.options);
  if (demands.kernelBench)
    subject["accept"] = "kernelbench";
  Recorder recorder(store, subject, devices.first().facts(), {}, records::timestampNow());
  Outcome outcome;
  outcome.context = records::contextTimes(subject["signature"], problem.options.gpu.name);
  for (const Contender &failure : result.failures)
    addOnce(store, recorder.runOf(failure, Json::object()));
  for (const Contender &finalist : result.finalists) {
    records::Run run = addOnce(store, recorder.runOf(finalist, Json{{"history", result.history}}));
    if (outcome.winner) {
      outcome.rivals.push_back(run);
      continue;
    }
    outcome.schedule =
        store.findArtifact(records::Artifact::Schedule, run.details["schedule"]).value();
    outcome.winner = run;
  }
  for (const auto &[name, baseline] : result.baselines)
    if (baseline.passed())
      outcome.rivals.push_back(addOnce(store, recorder.runOf(name, baseline.timing.value())));
  outcome.result = std::move(result);
  return outcome;
}

Json timeOf(const records::Run &run) {
  Json time{{"latency_ns", *run.latencyNs()}, {"run", run.digest()}};
  if (std::optional<records::Interval> interval = run.interval()) {
    time["interval_ns"] = {interval->low, interval->high};
    time["std_ns"] = run.deviationNs().value_or(0);
    time["warnings"] = run.details.value("warnings", Json::array());
  }
  return time;
}

Json toJson(const Outcome &outcome, const OpenProblem &problem, bool estimated) {
  const TuneResult &result = outcome.result;
  Json entry{{"problem", problem.graph.name},
             {"axes", problem.graph.axes},
             {"precision", nameOf(problem.options.precision)},
             {"target", problem.options.gpu.name},
             {"status", outcome.verdict().status},
             {"estimated", estimated},
             {"latency_ns", nullptr},
             {"schedule", nullptr},
             {"trials", result.trials},
             {"resumed", result.resumed},
             {"check", outcome.verdict().details},
             {"history", result.history},
             {"baselines", Json::object()},
             {"context", outcome.context}};
  if (outcome.winner) {
    entry.update(timeOf(*outcome.winner));
    entry["schedule"] = std::filesystem::absolute(outcome.schedule).string();
  } else {
    entry["reason"] = outcome.verdict().reason;
  }
  if (result.unchecked)
    entry["unchecked_latency_ns"] = std::llround(result.unchecked->microseconds * 1000);
  if (result.defaultTrial.passed())
    entry["default_latency_ns"] = std::llround(result.defaultTrial.microseconds * 1000);
  for (const auto &[name, baseline] : result.baselines)
    entry["baselines"][name] = {{"status", nameOf(baseline.status)}, {"reason", baseline.reason}};
  for (const records::Run &rival : outcome.rivals)
    if (rival.details.contains("baseline"))
      entry["baselines"][rival.label()].update(timeOf(rival));
  return entry;
}

std::string spelled(const Knobs &knobs) {
  std::string text;
  for (const auto &[name, value] : knobs)
    text += concat(" ", name, "=", value.is_string() ? value.get<std::string>() : value.dump());
  return text;
}

std::string howTimed(const records::Run &run, const records::Run &winner) {
  std::optional<records::Interval> interval = run.interval();
  if (!interval)
    return run.estimated() ? "estimated by the timing model; no GPU ran it" : "measured here";
  bool tied = &run != &winner && records::overlap(*interval, winner.interval().value_or(*interval));
  return concat("measured here: std ", formatDuration(run.deviationNs().value_or(0)), ", 95% from ",
                formatDuration(static_cast<double>(interval->low)), " to ",
                formatDuration(static_cast<double>(interval->high)), tied ? "; a tie" : "");
}

records::Table timesTable(const Outcome &outcome) {
  const records::Run &winner = *outcome.winner;
  auto best = static_cast<double>(*winner.latencyNs());
  records::Table table{{{""}, {"time", true}, {"/ winner", true}, {"what it is"}}};
  auto add = [&](const std::string &what, double time, const std::string &basis) {
    table.rows.push_back({what, formatDuration(time), records::formatFixed(time / best, 2), basis});
  };
  add("kix winner", best, howTimed(winner, winner));
  if (const Trial &usual = outcome.result.defaultTrial; usual.passed())
    add("kix default", usual.microseconds * 1000,
        winner.estimated() ? "estimated" : "measured here, briefly, during the search");
  for (const records::Run &rival : outcome.rivals)
    add(rival.label(), static_cast<double>(*rival.latencyNs()), howTimed(rival, winner));
  for (const auto &[name, baseline] : outcome.result.baselines)
    if (!baseline.passed())
      table.rows.push_back({name, "", "", "not measured: " + baseline.reason});
  for (const Json &time : outcome.context) {
    if (time["latency_ns"].is_null())
      table.rows.push_back({time["what"], "", "", "not measured: " + time.value("source", "")});
    else
      add(time["what"], time["latency_ns"],
          time.value("basis", "") + ": " + time.value("source", ""));
  }
  return table;
}

void print(const Outcome &outcome, const OpenProblem &problem) {
  const TuneResult &result = outcome.result;
  auto line = [](const std::string &label, const std::string &text) {
    std::cout << "  " << label << std::string(10 - label.size(), ' ') << printable(text) << "\n";
  };
  std::cout << "\n"
            << printable(problem.graph.name + ":" +
                         spelled({problem.graph.axes.begin(), problem.graph.axes.end()}))
            << (problem.graph.axes.empty() ? "" : ",") << " precision "
            << nameOf(problem.options.precision) << "\n";
  auto rejected = std::ranges::count_if(
      result.history, [](const Json &trial) { return trial["status"] != "passed"; });
  line("trials", concat(result.trials, " (", rejected, " rejected, ", result.resumed, " resumed)"));
  std::map<std::string, int> failures;
  for (const Contender &failure : result.failures)
    ++failures[failure.verdict.status + ": " + failure.verdict.reason];
  for (const auto &[reason, count] : failures)
    line("failed", concat(count, count == 1 ? " schedule, " : " schedules, ", reason));
  if (!outcome.winner) {
    line("winner",
         result.outOfTime ? concat("none: ", kUnfinishedReason) : "none: no schedule passed");
    return;
  }

  const Schedule &schedule = result.finalists.front().schedule;
  line("winner", "--schedule " + outcome.schedule.string());
  line("", schedule == result.defaults ? "the default schedule" : "the default schedule, but for");
  auto showChanges = [&](const std::string &part, const Knobs &usual, const Knobs &knobs) {
    if (Knobs changes = changesFrom(usual, knobs); !changes.empty())
      line("", concat("  ", part, ":", spelled(changes)));
  };
  showChanges("graph", result.defaults.graph, schedule.graph);
  Schedule defaults = result.defaults;
  for (const auto &[region, knobs] : schedule.regions)
    showChanges(region, defaults.regions[region], knobs);
  line("check", "passed");
  for (const std::string &summary : summarize(outcome.verdict().details))
    line("", summary);
  if (result.unchecked)
    line("note", concat("a schedule of ", formatDuration(result.unchecked->microseconds * 1000),
                        " could not be checked (", result.unchecked->reason,
                        "); the same command goes on from there"));
  std::set<std::string> warnings(result.finalists.front().timing->warnings.begin(),
                                 result.finalists.front().timing->warnings.end());
  for (const records::Run &rival : outcome.rivals)
    for (const Json &warning : rival.details.value("warnings", Json::array()))
      warnings.insert(warning.get<std::string>());
  for (const std::string &warning : warnings)
    line("warning", warning);
  std::cout << timesTable(outcome).text("  ") << std::flush;
}

} // namespace

int runCommand(const ProblemArguments &arguments) {
  // The first problem's budget pays for opening the files and the devices.
  auto began = std::chrono::steady_clock::now();
  std::vector<OpenProblem> problems = openProblems(arguments);
  TuneOptions options = arguments.tuning;
  options.demands = demandsOf(arguments, problems.front().graph);
  records::Store store(arguments.store);
  Devices devices = openDevices(arguments.devices);
  store.create();
  Journal journal(pathInside(store.folder(), "journal"));
  std::cerr << "Tuning on " << devices.description << ".\n";

  options.stop = &catchInterrupts();
  options.clock = [&began] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
  };
  Json results = Json::array();
  int status = kSuccess;
  for (OpenProblem &problem : problems) {
    if (*options.stop)
      break;
    problem.options.gpu = devices.target;
    options.compile = problem.options;
    options.hint = recordedWinner(store, problem, &options.hintCheck);
    TuneResult result;
    try {
      ProgressBar bar(std::cerr, terminalColumns(), problem.graph.name, options.budgetSeconds,
                      !devices.measures());
      options.onProgress = [&](const Progress &progress) { bar.update(progress); };
      result = tune(*problem.compiler, devices, journal, options);
    } catch (const Error &) {
      if (!*options.stop)
        throw;
      break;
    }

    Outcome outcome = record(std::move(result), problem, options.demands, devices, store);
    if (!outcome.winner)
      status = kCheckFailed;
    if (arguments.json)
      results.push_back(toJson(outcome, problem, !devices.measures()));
    else
      print(outcome, problem);
    if (arguments.json && outcome.result.outOfTime)
      std::cerr << printable(problem.graph.name) << ": " << kUnfinishedReason << "\n";
    began = std::chrono::steady_clock::now();
  }

  if (arguments.json)
    printJson({{"device", devices.first().facts().device},
               {"interrupted", options.stop->load()},
               {"results", results}});
  if (!*options.stop)
    return status;
  std::cerr << "Interrupted. The same command goes on from here.\n";
  return kInterrupted;
}

} // namespace kix::tune
