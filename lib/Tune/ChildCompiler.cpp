// The parent and its child talk through a folder: request.json in; a case and reply.json out.
#include "kix/Support/Process.h"
#include "kix/Target/Ptxas.h"
#include "kix/Tune/Backend.h"

#include <csignal>

namespace kix::tune {
namespace {

Json toJson(const CompileOptions &options) {
  return {{"axes", options.axes},
          {"precision", nameOf(options.precision)},
          {"target", options.gpu.name},
          {"sms", options.gpu.sms},
          {"cluster_groups", options.gpu.clusterGroups}};
}

CompileOptions optionsFromJson(const Json &document) {
  CompileOptions options{document.at("axes").get<Axes>(),
                         parsePrecision(document.at("precision").get<std::string>()),
                         findGpu(document.at("target"))};
  options.gpu.sms = document.at("sms");
  document.at("cluster_groups").get_to(options.gpu.clusterGroups);
  return options;
}

class ChildCompiler : public Compiler {
public:
  explicit ChildCompiler(const Path &file)
      : origin(file.string()), text(readText(file)), problem(Problem::parse(text, origin)) {}

  std::string build() override { return sourceDigest(); }

  std::string ptxasVersion() override {
    static const std::string version = [] {
      std::string ptxas = findPtxas();
      ProcessResult result = runProcess({ptxas, "--version"}, 60);
      size_t start = result.output.find("release");
      if (!result.succeeded() || start == std::string::npos)
        throw InputError("`", ptxas, " --version` does not name a release of ptxas");
      return result.output.substr(start, result.output.find('\n', start) - start);
    }();
    return version;
  }

  Axes axes() override {
    std::lock_guard lock(mutex);
    return problem.axes();
  }

  Graph graph(const Axes &overrides) override {
    std::lock_guard lock(mutex);
    return problem.graph(overrides);
  }

  std::map<std::string, AxisUse> axisUses() override {
    std::lock_guard lock(mutex);
    return problem.axisUses();
  }

  Schedule complete(const CompileOptions &options, const Schedule &partial) override {
    std::lock_guard lock(mutex);
    return problem.complete(options, partial);
  }

  SearchSpace searchSpace(const CompileOptions &options, const Schedule &partial) override {
    std::lock_guard lock(mutex);
    return problem.searchSpace(options, partial);
  }

  Compiled compile(const CompileOptions &options, const Schedule &schedule,
                   const std::optional<std::string> &region, double seconds) override {
    TemporaryFolder folder;
    writeFile(folder / "problem.mlir", text);
    writeJson(folder / "request.json", {{"origin", origin},
                                        {"options", toJson(options)},
                                        {"schedule", kix::toJson(schedule)},
                                        {"region", region ? Json(*region) : Json()}});
    ProcessResult child =
        runProcess({executableFolder() / "kix-tune", "compile", folder.path()}, seconds);
    if (child.timedOut)
      throw CompileTimeout("the compiler took more than ", seconds, " s");
    if (child.signal == SIGINT || child.signal == SIGTERM || child.signal == SIGKILL)
      throw CompileStopped("the compiler was stopped: ", strsignal(child.signal));
    if (child.signal != 0)
      throw AssemblyError("the compiler crashed: ", strsignal(child.signal), ". ",
                          child.errors.substr(0, 500));
    if (child.status != 0)
      throw CompileStopped(child.errors.substr(0, child.errors.find_last_not_of('\n') + 1));

    Json reply = readJson(folder / "reply.json");
    if (reply.contains("illegal"))
      throw IllegalSchedule(reply["illegal"].get<std::string>());
    if (reply.contains("failed"))
      throw AssemblyError(reply["failed"].get<std::string>());
    if (reply.contains("bad_input"))
      throw InputError(reply["bad_input"].get<std::string>());
    return {readCase(folder / "case"), scheduleFromJson(reply.at("schedule"), origin),
            reply.at("launch_regions")};
  }

private:
  std::string origin;
  std::string text;
  Problem problem;
  std::mutex mutex;
};

} // namespace

std::unique_ptr<Compiler> openCompiler(const Path &problem) {
  return std::make_unique<ChildCompiler>(problem);
}

void serveCompile(const Path &folder) {
  // So that its temporary files go with the folder, even if it is killed.
  setenv("TMPDIR", folder.c_str(), 1);
  Json request = readJson(folder / "request.json");
  std::optional<std::string> region;
  if (request.at("region").is_string())
    region = request["region"].get<std::string>();

  Json reply;
  std::optional<Compiled> compiled;
  try {
    compiled = Problem::parse(readFile(folder / "problem.mlir"), request.at("origin"))
                   .compile(optionsFromJson(request.at("options")),
                            scheduleFromJson(request.at("schedule"), "the request"), region);
  } catch (const IllegalSchedule &error) {
    reply["illegal"] = error.what();
  } catch (const InputError &error) {
    reply["bad_input"] = error.what();
  } catch (const Error &error) {
    reply["failed"] = error.what();
  }
  if (compiled) {
    writeCase(compiled->program, folder / "case");
    reply = {{"schedule", toJson(compiled->schedule)}, {"launch_regions", compiled->launchRegions}};
  }
  writeJson(folder / "reply.json", reply);
}

} // namespace kix::tune
