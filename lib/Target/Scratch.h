#pragma once

#include "kix/Program/Program.h"

namespace kix {

/// Removes the scratch buffers that no launch names, and lets those whose launches do not overlap
/// share one buffer. Each starts at its beginning, so the simulator's bounds checks stay tight.
void reuseScratch(Program &program);

} // namespace kix
