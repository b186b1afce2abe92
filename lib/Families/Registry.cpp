// The list of families, and which one a region gets.
#include "Convolution/Convolution.h"
#include "MemoryFamilies.h"

#include "kix/Families/TensorFamilies.h"

using namespace mlir;

namespace kix {
namespace {

/// A region's default is the first family that accepts and prefers it, else the last that accepts.
const Family *const kFamilies[] = {
    &windowFamily,   &transposeFamily,   &loopFamily,        &scanFamily,    &reduceFamily,
    &residentFamily, &convolutionFamily, &contractionFamily, &chainedFamily, &recurrentFamily,
};

} // namespace

std::unique_ptr<KernelPlan> planRegion(const KernelRegion &region, const FamilyOptions &options,
                                       KnobSet &knobs) {
  auto able = llvm::filter_to_vector(kFamilies,
                                     [&](const Family *family) { return family->accepts(region); });
  if (able.empty()) {
    (void)knobs.reject("no kernel family accepts it");
    return nullptr;
  }
  const Family *fallback = *std::find_if(able.begin(), able.end() - 1, [&](const Family *family) {
    return !family->prefers || family->prefers(region);
  });
  auto names = llvm::map_to_vector(able, [](const Family *family) { return family->name; });
  std::string name = knobs.choice("family", fallback->name, names, {fallback->name});
  const Family *chosen = able[llvm::find(names, name) - names.begin()];
  std::unique_ptr<KernelPlan> plan = chosen->plan(region, options, knobs);
  return knobs.defect() ? nullptr : std::move(plan);
}

} // namespace kix
