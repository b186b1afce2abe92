#include "Footprint.h"

using namespace mlir;

namespace kix::tile {
namespace {

Footprint::Box boxOf(StoreOp store) {
  Ranges ranges = rangesOf(store.getValue().getType().getShape(), store.getSymbols());
  return llvm::map_to_vector<4>(store.getMap().getResults(),
                                [&](AffineExpr index) { return rangeOf(index, ranges); });
}

bool overlap(const Footprint::Box &first, const Footprint::Box &second) {
  // A store may also index its buffer as if it were flat.
  return first.size() != second.size() || llvm::all_of(llvm::seq(first.size()), [&](size_t dim) {
           return first[dim].low <= second[dim].high && second[dim].low <= first[dim].high;
         });
}

} // namespace

Footprint Footprint::of(KernelOp kernel) {
  Footprint footprint;
  kernel.walk([&](Operation *op) {
    for (NamedAttribute attribute : op->getAttrDictionary()) {
      auto name = dyn_cast<FlatSymbolRefAttr>(attribute.getValue());
      auto store = dyn_cast<StoreOp>(op);
      if (name && isa<LoadOp, CopyOp>(op))
        footprint.loaded.insert(name);
      else if (name)
        footprint.stored[name].push_back(store ? boxOf(store) : Box());
    }
  });
  return footprint;
}

void Footprint::add(const Footprint &other) {
  loaded.insert_range(other.loaded);
  for (const auto &[name, boxes] : other.stored)
    stored[name].append(boxes);
}

bool Footprint::conflictsWith(const Footprint &other) const {
  for (const auto &[name, boxes] : other.stored) {
    if (loaded.contains(name))
      return true;
    if (auto own = stored.find(name); own != stored.end())
      for (const Box &box : boxes)
        if (llvm::any_of(own->second, [&](const Box &mine) { return overlap(box, mine); }))
          return true;
  }
  return llvm::any_of(other.loaded, [&](Attribute name) { return stored.contains(name); });
}

} // namespace kix::tile
