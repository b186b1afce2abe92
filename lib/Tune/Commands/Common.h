#pragma once

#include "kix/Tune/Commands.h"

namespace kix::tune {

/// The status of a command that Ctrl-C ended early, as a shell would give it.
constexpr int kInterrupted = 130;

struct OpenProblem {
  std::unique_ptr<Compiler> compiler;
  Path file;
  CompileOptions options;
  Graph graph;
};

/// Reads every file and finds ptxas before any work starts. The target is left at its default.
std::vector<OpenProblem> openProblems(const ProblemArguments &arguments);

/// What the arguments ask of a check of this problem. Throws InputError.
Demands demandsOf(const ProblemArguments &arguments, const Graph &graph);

/// The recorded winner, unless the compiler no longer takes it. `check` gets its check's report.
std::optional<Schedule> recordedWinner(const records::Store &store, const OpenProblem &problem,
                                       Json *check = nullptr);

/// From now on, the first Ctrl-C sets the flag and the second ends the program.
const std::atomic<bool> &catchInterrupts();

void printJson(const Json &document);

/// The runs in the results of a pack. Their artefacts go to the store.
std::vector<records::Run> runsOfPack(const records::Store &store, const Json &document,
                                     const std::string &origin);

} // namespace kix::tune
