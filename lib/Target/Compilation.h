// One problem under one schedule, from core ops to tile IR.
#pragma once

#include "kix/Families/Family.h"
#include "kix/Target/Compiler.h"
#include "kix/Transforms/Graph.h"

#include <deque>
#include <set>

namespace kix {

/// What fusion may ask of the families.
FusionTarget fusionTargetOf(const Gpu &gpu, Precision precision);

/// A problem in core ops, simplified. It is where every schedule at the same axes starts.
struct CoreProblem {
  Axes axes;
  mlir::OwningOpRef<mlir::ModuleOp> module;
  /// Of every op as written, dead or alive.
  std::set<std::string, std::less<>> places;

  /// Throws InputError.
  static CoreProblem of(ProblemOp written, const Axes &overrides);
};

class Compilation {
public:
  /// Fuses the problem, and resolves every choice and knob. Throws IllegalSchedule.
  Compilation(const CoreProblem &core, const CompileOptions &options, const Schedule &partial);

  Schedule schedule() const;
  SearchSpace searchSpace() const;
  /// The tile module, with the kernels of one region or of all. Call it once.
  mlir::OwningOpRef<mlir::ModuleOp> emit(const std::optional<std::string> &onlyRegion);
  /// Gives the ports' buffers the types that tiles cannot tell apart, such as u8 and i8.
  void restorePortTypes(Program &compiled) const;

private:
  struct PlannedRegion {
    KernelRegion region;
    KnobSet knobs;
    std::unique_ptr<KernelPlan> plan;
  };

  void assignBuffers();
  void planRegions(const Schedule &partial);
  /// Has a producer split its result where every reader would otherwise pack it so.
  void chooseFormats();

  FamilyOptions familyOptions;
  mlir::OwningOpRef<mlir::ModuleOp> module;
  ProblemOp problem;
  GraphChoices choices;
  TileProgram program;
  std::deque<PlannedRegion> regions;
};

} // namespace kix
