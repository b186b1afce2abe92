#include "Card.h"

#include "kix/Support/Error.h"

namespace kix::sim::timing {
namespace {

using Values = std::map<std::string, double>;

struct Target {
  bool calibrated;
  Values differences; ///< From Constants.def.
};

/// The PCIe card's clock and DRAM rate are its data sheet's (1755 MHz, 2000 GB/s), less the SXM
/// card's losses in proportion. Its L2 rates follow the clock.
const std::map<std::string, Target> kTargets = {
    {"h100-sxm", {true, {}}},
    {"h100-pcie",
     {false,
      {{"clock", 1.755},
       {"tensorClock", 1.62},
       {"dramReadBytesPerNs", 1890},
       {"dramWriteBytesPerNs", 1960},
       {"l2ReadBytesPerNs", 6800},
       {"l2SharedReadBytesPerNs", 10200},
       {"l2WriteBytesPerNs", 3550},
       {"l2AtomicBytesPerNs", 2750}}}},
};

void assign(Card &card, const Values &values) {
  static const std::map<std::string, double Card::*> fields = {
#define MEASURED(name, value) {#name, &Card::name},
#define FITTED(name, value) {#name, &Card::name},
#include "Constants.def"
  };
  for (const auto &[name, value] : values) {
    auto field = fields.find(name);
    if (field == fields.end())
      throw InputError("the timing model has no constant '", name, "'");
    if (!std::isfinite(value) || value <= 0)
      throw InputError("constant '", name, "' must be a positive number, got ", value);
    card.*field->second = value;
  }
}

} // namespace

Card describeCard(const Gpu &gpu, const Values &overrides) {
  auto target = kTargets.find(gpu.name);
  if (target == kTargets.end())
    throw InputError("the timing model has no constants for target '", gpu.name, "'");
  Card card{gpu, target->second.calibrated};
  assign(card, target->second.differences);
  assign(card, overrides);
  return card;
}

} // namespace kix::sim::timing
