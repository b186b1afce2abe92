#include "Mutation.h"

#include "kix/Ref/Check.h"
#include "test/support/Graphs/RandomGraph.h"

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Regex.h"

namespace kix::fuzz {
namespace {

struct Mutant {
  std::string change;
  Program program;
  /// The first run is the original's, so that what it leaves behind is right.
  bool startsRight = false;
};

using Mutants = std::vector<Mutant>;

/// A mutant for each line of PTX that `pattern` matches.
Mutants editLines(const Program &program, const char *pattern, const char *replacement) {
  llvm::Regex regex(pattern);
  Mutants mutants;
  int number = 0;
  for (size_t begin = 0, end; (end = program.ptx.find('\n', begin)) != std::string::npos;
       begin = end + 1) {
    std::string line = program.ptx.substr(begin, end - begin);
    ++number;
    if (regex.match(line))
      mutants.emplace_back(concat("line ", number, ":", line.substr(0, 100)), program)
          .program.ptx.replace(begin, end - begin, regex.sub(replacement, line));
  }
  return mutants;
}

Mutants withoutLastCluster(const Program &program) {
  Mutants mutants;
  for (size_t i = 0; i < program.launches.size(); ++i)
    if (const Launch &launch = program.launches[i]; launch.grid[0] > launch.cluster[0])
      mutants.emplace_back(launch.kernel, program).program.launches[i].grid[0] -= launch.cluster[0];
  return mutants;
}

Mutants withoutLaunch(const Program &program, bool startsRight) {
  Mutants mutants;
  for (int64_t i = 0; i < std::ssize(program.launches); ++i) {
    std::vector<Launch> &launches =
        mutants.emplace_back(program.launches[i].kernel, program, startsRight).program.launches;
    launches.erase(launches.begin() + i);
  }
  return mutants;
}

Mutants offByOne(const Program &program) {
  Mutants mutants = editLines(program, R"(setp\.([lg])t(\.[su][36]))", R"(setp.\1e\2)");
  std::ranges::move(editLines(program, R"(setp\.([lg])e(\.[su][36]))", R"(setp.\1t\2)"),
                    std::back_inserter(mutants));
  return mutants;
}

/// Every rounding of an f32 to a narrower type, by an instruction or by TMA, becomes a truncation.
Mutants truncating(const Program &original) {
  Program program = original;
  const llvm::Regex rounding(R"(cvt\.rna?(\.(relu\.)?(tf32|b?f16|b?f16x2)\.f32))");
  bool rounds = rounding.match(program.ptx);
  while (rounding.match(program.ptx))
    program.ptx = rounding.sub(R"(cvt.rz\1)", program.ptx);
  for (Launch &launch : program.launches) {
    for (Argument &argument : launch.args) {
      if (auto *map = std::get_if<TensorMapArgument>(&argument); map && map->dtype == "tf32") {
        map->dtype = "f32";
        rounds = true;
      }
    }
  }
  return rounds ? Mutants{{"all kernels", program}} : Mutants();
}

std::map<std::string, Mutants> mutantsOf(const Program &program) {
  return {{"dropped tile", withoutLastCluster(program)},
          {"dropped store", editLines(program, R"((@!?%p[0-9]+ )?st\.global[^;]*;)", "")},
          {"dropped product", editLines(program, R"(wgmma\.mma_async[^;]*;)", "")},
          {"dropped launch", withoutLaunch(program, /*startsRight=*/false)},
          {"stale output", withoutLaunch(program, /*startsRight=*/true)},
          {"off-by-one mask", offByOne(program)},
          {"truncation", truncating(program)}};
}

class LoadedMutant final : public LoadedProgram {
public:
  LoadedMutant(Device &device, const Program &original, const Mutant &mutant)
      : first(mutant.startsRight ? device.load(original) : nullptr),
        later(device.load(mutant.program)) {}

  const Program &program() const override { return later->program(); }
  void write(const std::string &buffer, std::string_view bytes, int64_t offset) override {
    current().write(buffer, bytes, offset);
  }
  void fill(const std::string &buffer, uint8_t value) override { current().fill(buffer, value); }
  std::string read(const std::string &buffer, int64_t offset, int64_t size) override {
    return current().read(buffer, offset, size);
  }
  Timing time(const TimingProtocol &protocol) override { return later->time(protocol); }

  void run() override {
    current().run();
    if (std::unique_ptr<LoadedProgram> done = std::move(first))
      for (const Buffer &buffer : program().buffers)
        later->write(buffer.name, done->read(buffer.name));
  }

private:
  LoadedProgram &current() { return first ? *first : *later; }

  std::unique_ptr<LoadedProgram> first, later;
};

constexpr int kOtherSeeds = 2;
constexpr uint64_t kFirstOtherSeed = 1 << 30;

/// The bytes of all ports after runs on inputs that the check has not seen.
std::string resultsOnOtherInputs(const Graph &graph, LoadedProgram &loaded) {
  std::string bytes;
  for (uint64_t draw = 0; draw < uint64_t{2} * kOtherSeeds; ++draw) {
    auto distribution = draw % 2 ? ref::Distribution::Signed : ref::Distribution::Own;
    for (const auto &[name, tensor] :
         ref::generateInputs(graph, {distribution, kFirstOtherSeed + draw / 2}))
      loaded.write(name, tensor.bytes);
    try {
      loaded.run();
    } catch (const DeviceFault &fault) {
      return fault.what();
    }
    for (const Port &port : graph.ports)
      bytes += loaded.read(port.name);
  }
  return bytes;
}

} // namespace

void mutate(const Graph &graph, const CompileOptions &options, uint64_t seed, size_t each,
            MutationReport &report) {
  Program original = Problem::parse(test::problemText(graph), graph.name)
                         .compile(options, {{{"*:tensor_cores", true}}, {}})
                         .program;
  original.cubin.clear();
  // A GPU finds no hazards, so only the check's own clauses and bad addresses count.
  std::unique_ptr<Device> device = openDevice("sim", {.checkHazards = false});
  ref::Checker checker(graph, options.precision);
  if (!checker.check(original, *device).passed())
    return;
  std::string expected = resultsOnOtherInputs(graph, *device->load(original));

  std::mt19937_64 engine(seed);
  for (auto &[kind, mutants] : mutantsOf(original)) {
    std::ranges::shuffle(mutants, engine);
    mutants.resize(std::min(mutants.size(), each));
    MutantCounts &counts = report[kind];
    for (const Mutant &mutant : mutants) {
      auto load = [&] { return std::make_unique<LoadedMutant>(*device, original, mutant); };
      ++counts.made;
      if (!checker.check(*load()).passed()) {
        ++counts.caught;
      } else if (resultsOnOtherInputs(graph, *load()) == expected) {
        ++counts.equivalent;
      } else {
        ref::CheckResult again = checker.check(*load(), {kOtherSeeds, kFirstOtherSeed});
        bool isClose = again.shareOfLimit() > 1 && again.shareOfLimit() < 2;
        ++(again.passed() ? counts.withinPolicy : isClose ? counts.borderline : counts.missed);
        std::cout << graph.name << " under " << nameOf(options.precision) << ", " << kind << ", "
                  << mutant.change << "\n  on other inputs: " << again.summary() << std::endl;
      }
    }
  }
}

} // namespace kix::fuzz
