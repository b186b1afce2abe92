// The families that run at the speed of memory. Together they express every core op but kix.recur.
#pragma once

#include "kix/Families/Family.h"

namespace kix {

extern const Family loopFamily;
extern const Family transposeFamily;
extern const Family reduceFamily;
extern const Family scanFamily;
extern const Family residentFamily;
extern const Family windowFamily;

struct ThreadKnobs;
std::unique_ptr<KernelPlan> planLoop(const KernelRegion &region, const ThreadKnobs &knobs);

} // namespace kix
