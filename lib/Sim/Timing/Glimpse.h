// A look at how the CTAs of a launch's first wave begin.
#pragma once

#include "Tracer.h"

namespace kix::sim::timing {

/// For each buffer, the fraction of distinct 64-byte pieces among those that each CTA reads first.
std::vector<double> distinctReads(const Card &card, KernelPlan &plan, const Grid &grid,
                                  size_t buffers);

} // namespace kix::sim::timing
