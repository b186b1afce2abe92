#include "kix/Tune/Check.h"

#include "kix/Sim/Run.h"

namespace kix::tune {
namespace {

/// Whether a form moves data, synchronises or computes on floats. The others work out indices, and
/// differ between any two sizes as constants fold; a trap is meant never to execute, and neither is
/// the volatile store with which a wait that has timed out faults.
bool matters(const std::string &form) {
  static const std::set<std::string> indexing{
      "add",  "sub", "mul",  "mad", "div", "rem", "neg",  "abs",  "min",      "max",  "and",
      "or",   "xor", "not",  "shl", "shr", "shf", "lop3", "bfe",  "bfi",      "prmt", "setp",
      "selp", "cvt", "cvta", "mov", "bra", "ret", "trap", "exit", "nanosleep"};
  std::string opcode = form.substr(0, form.find('.'));
  bool onFloats = form.find(".f") != std::string::npos || form.find(".bf") != std::string::npos;
  return !form.starts_with("ld.param") && !form.starts_with("st.volatile") && opcode != "mov" &&
         (onFloats || !indexing.contains(opcode));
}

class Session {
public:
  Session(const CheckPlanner &planner, Runner &runner, const Demands &demands)
      : planner(planner), runner(runner), demands(demands) {
    verdict.status = "passed";
  }

  bool runAtFullSize() {
    PlannedCheck check = planner.fullSize();
    check.request.example = demands.example;
    usedExample = run(std::move(check));
    return usedExample;
  }

  /// Says how far the demands were met.
  void conclude() {
    Json &report = verdict.details;
    if (!demands.example.empty() && !usedExample)
      report["caveats"].push_back("the example was not used, as no check ran at full size");
    if (demands.kernelBench)
      report["kernelbench"] = metEager ? "confirmed" : "unconfirmed";
    if (demands.kernelBench && !metEager)
      report["caveats"].push_back(
          "KernelBench's verdict is unconfirmed: the reference stood in for eager");
  }

  /// False once any check has failed.
  bool run(PlannedCheck check) {
    check.request.againstEager = demands.kernelBench;
    if (demands.seed > 0)
      check.request.options["first_seed"] = demands.seed;
    TrialResult result = runOnce(check.request);
    add(check, result);
    return verdict.passed();
  }

  std::set<std::string> unexecuted(const Program &program) const {
    std::set<std::string> forms = sim::instructionForms(program);
    std::erase_if(forms, [&](const std::string &form) { return executed.contains(form); });
    return forms;
  }

  Trial verdict;
  bool ranOutOfMemory = false;

private:
  TrialResult runOnce(const CheckRequest &request) {
    TrialResult result = runner.check(request, planner.secondsLeft());
    // A worker may have died of something else, such as Ctrl-C. A kernel's own crash repeats.
    if (result.status == TrialStatus::Crashed)
      result = runner.check(request, planner.secondsLeft());
    if (!demands.kernelBench || !result.passed())
      return result;
    metEager = result.check.value("kernelbench_confirmed", false);
    if (result.check.value("kernelbench", "") != "passed") {
      result.status = TrialStatus::Incorrect;
      result.reason = concat("it is as accurate as eager, but not within KernelBench's 1e-4 of ",
                             metEager ? "eager's result" : "the reference's imitation of eager");
    }
    return result;
  }

  void add(const PlannedCheck &check, const TrialResult &result) {
    addToReport(verdict.details, describe(check), result);
    executed.insert(result.executedForms.begin(), result.executedForms.end());
    ranOutOfMemory = result.status == TrialStatus::OutOfMemory;
    verdict.status = trialOf(result).status;
    verdict.reason = result.passed() ? "" : concat(check.purpose, ": ", result.reason);
  }

  const CheckPlanner &planner;
  Runner &runner;
  const Demands &demands;
  std::set<std::string> executed;
  bool usedExample = false;
  bool metEager = false;
};

/// Tiles, clusters and loops shrink with a problem, so some forms need sizes that are searched for.
bool executeRemainingForms(const CheckPlanner &planner, const Program &full, Session &session) {
  std::set<std::string> tried;
  while (true) {
    std::set<std::string> wanted = session.unexecuted(full);
    std::erase_if(wanted,
                  [&](const std::string &form) { return !matters(form) || tried.contains(form); });
    std::optional<PlannedCheck> check = wanted.empty() ? std::nullopt : planner.containing(wanted);
    if (!check)
      return true;
    tried.merge(sim::instructionForms(check->request.program));
    if (!session.run(std::move(*check)))
      return false;
  }
}

void checkReduced(const CheckPlanner &planner, const Program &full, Session &session) {
  if (!session.run(planner.structure()) || !session.run(planner.arithmetic()))
    return;
  if (std::ranges::any_of(session.unexecuted(full), matters) && !session.run(planner.coverage()))
    return;
  if (!executeRemainingForms(planner, full, session))
    return;

  Json &report = session.verdict.details;
  std::string missed;
  for (const std::string &form : session.unexecuted(full)) {
    report["unexecuted_forms"].push_back(form);
    if (matters(form))
      missed += (missed.empty() ? "" : ", ") + form;
  }
  if (!missed.empty())
    report["caveats"].push_back("no check executed " + missed);
}

void checkOnGpu(const CheckPlanner &planner, Session &session) {
  if (session.runAtFullSize() || !session.ranOutOfMemory)
    return;
  PlannedCheck smaller = planner.arithmetic();
  smaller.caveat = "the check at full size did not fit in memory";
  session.run(smaller);
}

} // namespace

Json describe(const PlannedCheck &check) {
  return {{"purpose", check.purpose},
          {"axes", check.request.workload.graph.axes},
          {"sms", check.request.gpu ? check.request.gpu->sms : 0},
          {"caveat", check.caveat}};
}

void addToReport(Json &report, const Json &description, const TrialResult &result) {
  Json entry = description;
  entry.erase("caveat");
  entry["status"] = trialOf(result).status;
  entry["summary"] =
      result.check.is_object() ? result.check.value("summary", result.reason) : result.reason;
  entry["result"] = result.check;
  report["checks"].push_back(entry);
  if (std::string caveat = description.value("caveat", ""); !caveat.empty())
    report["caveats"].push_back(caveat);
}

std::vector<std::string> summarize(const Json &report) {
  std::vector<std::string> lines;
  for (const Json &check : report.value("checks", Json::array())) {
    std::string line = check.at("purpose");
    const char *joint = " at ";
    for (const auto &[axis, value] : check.at("axes").items())
      line += concat(std::exchange(joint, " "), axis, "=", value.dump());
    lines.push_back(concat(line, " on ", check.at("sms").dump(),
                           " SMs: ", check.at("summary").get<std::string>()));
  }
  for (const Json &caveat : report.value("caveats", Json::array()))
    lines.push_back("caveat: " + caveat.get<std::string>());
  return lines;
}

Trial checkSchedule(Compiler &compiler, const CompileOptions &options, const Compiled &full,
                    Runner &runner, const Demands &demands, double seconds) {
  CheckPlanner planner(compiler, options, full, seconds, demands.effortSeconds);
  Session session(planner, runner, demands);
  try {
    if (!runner.facts().simulated)
      checkOnGpu(planner, session);
    else if (planner.isSmall())
      session.runAtFullSize();
    else
      checkReduced(planner, full.program, session);
    if (session.verdict.passed())
      if (std::optional<PlannedCheck> shortened = planner.shortSequence())
        session.run(*shortened);
  } catch (const AssemblyError &error) {
    session.verdict.status = "compile_error";
    session.verdict.reason = concat("at a reduced size: ", error.what());
  }
  if (session.verdict.passed())
    session.conclude();
  return session.verdict;
}

} // namespace kix::tune
