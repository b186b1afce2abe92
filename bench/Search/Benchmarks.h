#pragma once

#include "kix/Records/Table.h"
#include "kix/Support/Files.h"

namespace kix::tune {

inline constexpr double kCloseEnough = 1.02;

inline std::string percentOver(double ratio) {
  return records::formatFixed(100 * (ratio - 1), 1) + "%";
}

/// Each of `problems` is FILE, or FILE:KEY for the kernels whose key starts so. Up to `most`
/// programs are tried for a kernel, beside the search's own. With 0 they are only counted.
void benchExhaustive(const Path &cache, int most, const std::vector<std::string> &problems);
void benchReplay(const Path &cache, const Path &folder);

} // namespace kix::tune
