#include "Compilation.h"

#include "kix/Families/Fits.h"
#include "kix/Families/TensorFamilies.h"
#include "kix/Target/Pipeline.h"
#include "kix/Transforms/Frontend.h"

#include "llvm/Support/SHA256.h"

using namespace mlir;

namespace kix {
namespace {

void checkPlace(const CoreProblem &core, const char *what, StringRef name) {
  if (!core.places.contains(std::string_view(placeOf(name))))
    throw IllegalSchedule("the schedule has the ", what, " '", name.str(),
                          "', but the problem has no op '", placeOf(name).str(), "'");
  if (!isWellFormedKey(name))
    throw IllegalSchedule("the schedule has the ", what, " '", name.str(),
                          "', which no op can have");
}

const Knobs &checkedChoices(const CoreProblem &core, const Schedule &partial) {
  for (const auto &[name, value] : partial.graph) {
    if (std::optional<std::string> defect = GraphChoices::defectOf(name, value))
      throw IllegalSchedule(*defect);
    if (StringRef label = StringRef(name).rsplit(':').first; label != kEveryOp)
      checkPlace(core, "graph choice for", label);
  }
  for (const auto &[key, knobs] : partial.regions)
    checkPlace(core, "region", key);
  return partial.graph;
}

tile::BufferRole bufferRoleOf(Role role) { return *tile::symbolizeBufferRole(nameOf(role)); }

/// A digest of everything but names.
std::string fingerprintOf(FusedOp fused, const FamilyOptions &options) {
  std::string text = concat(nameOf(options.precision), " ", options.gpu.name, " ", options.gpu.sms);
  llvm::raw_string_ostream stream(text);
  DenseMap<Value, size_t> numbers;
  fused->walk<WalkOrder::PreOrder>([&](Operation *op) {
    NamedAttrList attributes(op->getAttrDictionary());
    attributes.erase("origin");
    attributes.erase("key");
    stream << "\n" << op->getName() << attributes.getDictionary(op->getContext());
    for (Value value : llvm::concat<Value>(op->getOperands(), op->getResults()))
      stream << " " << numbers.try_emplace(value, numbers.size()).first->second << value.getType();
  });
  return llvm::toHex(llvm::SHA256::hash(llvm::arrayRefFromStringRef(text)), /*LowerCase=*/true);
}

} // namespace

FusionTarget fusionTargetOf(const Gpu &gpu, Precision precision) {
  return {gpu, precision, canChain, fitResident, fitFolds, canStack};
}

CoreProblem CoreProblem::of(ProblemOp written, const Axes &overrides) {
  CoreProblem core{overrides, ModuleOp::create(written.getLoc()), {kOwnPlace.str()}};
  ProblemOp problem = written.clone();
  core.module->push_back(problem);
  Diagnostics diagnostics(*written.getContext());
  for (FusedOp fused : problem.getBody()->getOps<FusedOp>())
    diagnostics.require(fused.emitError("a problem to compile must not be fused already"));
  auto notePlaces = [&] {
    for (Operation &op : *problem.getBody())
      if (auto origin = op.getAttrOfType<StringAttr>("origin"))
        core.places.insert(placeOf(origin).str());
  };
  diagnostics.require(specialize(problem, overrides));
  notePlaces();
  diagnostics.require(decompose(problem));
  labelOps(problem);
  notePlaces();
  simplifyGraph(problem);
  return core;
}

Compilation::Compilation(const CoreProblem &core, const CompileOptions &options,
                         const Schedule &partial)
    : familyOptions{options.precision, options.gpu}, module(core.module.get().clone()),
      problem(*module->getOps<ProblemOp>().begin()), choices(checkedChoices(core, partial)),
      program(problem.getLoc()) {
  FusionTarget target = fusionTargetOf(options.gpu, options.precision);
  rewriteGraph(problem, choices, target);
  fuseGraph(problem, choices, target);
  assignBuffers();
  planRegions(partial);
  chooseFormats();
}

void Compilation::assignBuffers() {
  BufferTable &buffers = program.buffers();
  for (const ProblemPort &port : portsOf(problem)) {
    tile::BufferOp buffer =
        program.addBuffer(bufferRoleOf(port.role), port.name, port.value.getType());
    buffers[port.value] = buffer;
    if (port.updated)
      buffers[port.updated] = buffer;
  }
  auto all = llvm::to_vector(problem.getBody()->getOps<FusedOp>());
  for (FusedOp join : llvm::reverse(all)) {
    if (join.getKind() != RegionKind::Join)
      continue;
    SmallVector<Value> sharers{join.getResult(0)};
    join.walk([&](ReadOp read) { sharers.push_back(read.getSource()); });
    const Value *housed =
        llvm::find_if(sharers, [&](Value tensor) { return buffers.contains(tensor); });
    tile::BufferOp buffer = housed == sharers.end()
                                ? program.addIntermediate(join.getKey(), sharers[0].getType())
                                : buffers.at(*housed);
    for (Value tensor : sharers)
      buffers[tensor] = buffer;
  }
  for (FusedOp fused : all)
    for (Value result : fused.getResults())
      if (!buffers.contains(result))
        buffers[result] = program.addIntermediate(fused.getKey(), result.getType());
}

void Compilation::planRegions(const Schedule &partial) {
  for (FusedOp fused : problem.getBody()->getOps<FusedOp>()) {
    if (fused.getKind() == RegionKind::Join)
      continue;
    std::string key = fused.getKey().str();
    auto scheduled = partial.regions.find(key);
    PlannedRegion &planned = regions.emplace_back(
        KernelRegion(fused, program.buffers()),
        KnobSet(scheduled == partial.regions.end() ? Knobs() : scheduled->second));
    planned.plan = planRegion(planned.region, familyOptions, planned.knobs);
    if (!planned.plan)
      throw IllegalSchedule("region '", key, "': ", planned.knobs.defect().value_or("no plan"));
  }
}

void Compilation::chooseFormats() {
  DenseMap<Operation *, const KernelPlan *> plans;
  for (const PlannedRegion &planned : regions)
    plans[planned.region.op()] = planned.plan.get();
  auto wishOf = [&](Operation *user) -> std::optional<SplitFormat> {
    auto read = dyn_cast<ReadOp>(user);
    const KernelPlan *reader = read ? plans.lookup(read->getParentOfType<FusedOp>()) : nullptr;
    return reader ? reader->wantsSplit(read) : std::nullopt;
  };
  for (const PlannedRegion &planned : regions) {
    Value tensor = planned.region.op()->getResult(0);
    auto wishes = llvm::map_to_vector(tensor.getUsers(), wishOf);
    if (!wishes.empty() && wishes[0] && llvm::all_equal(wishes) &&
        planned.plan->storeSplit(*wishes[0]))
      program.setFormat(tensor, *wishes[0]);
  }
}

Schedule Compilation::schedule() const {
  Schedule complete;
  for (const GraphChoices::Made &choice : choices.made())
    complete.graph[choice.name] = choice.value;
  for (const PlannedRegion &planned : regions)
    for (const KnobSet::Declared &knob : planned.knobs.declared())
      complete.regions[planned.region.key().str()][knob.name] = knob.value;
  return complete;
}

SearchSpace Compilation::searchSpace() const {
  SearchSpace space;
  for (const GraphChoices::Made &choice : choices.made())
    space.graph.push_back({choice.name, choice.worthTrying});
  for (const PlannedRegion &planned : regions) {
    RegionSpace &region = space.regions.emplace_back();
    region.key = planned.region.key();
    region.fingerprint = fingerprintOf(planned.region.op(), familyOptions);
    for (const KnobSet::Declared &knob : planned.knobs.declared()) {
      region.knobs.push_back({knob.name, knob.worthTrying});
      if (knob.name == "family")
        region.family = knob.value;
    }
  }
  return space;
}

OwningOpRef<ModuleOp> Compilation::emit(const std::optional<std::string> &onlyRegion) {
  bool found = !onlyRegion;
  for (const PlannedRegion &planned : regions) {
    if (onlyRegion && planned.region.key() != *onlyRegion)
      continue;
    found = true;
    program.beginRegion(planned.region);
    planned.plan->emit(program);
  }
  if (!found)
    throw IllegalSchedule("under this schedule there is no region '", *onlyRegion, "'");
  return program.takeModule();
}

void Compilation::restorePortTypes(Program &compiled) const {
  for (auto [port, buffer] : llvm::zip(portsOf(problem), compiled.buffers))
    buffer.dtype = port.dtype;
}

} // namespace kix
