#pragma once

#include <cstdint>
#include <functional>

namespace kix::ref {

/// Calls `body(begin, end)` on ranges that cover [0, count), on all cores if that pays. `cost` is
/// about the number of operations for one index. Rethrows what a call throws.
void parallelFor(int64_t count, int64_t cost, const std::function<void(int64_t, int64_t)> &body);

} // namespace kix::ref
