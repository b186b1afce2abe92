#pragma once

#include "llvm/ADT/StringRef.h"

namespace kix {

/// An attribute of a `kix.contract`, which changes no result. It lists the dimensions that count
/// within a pool's window, each of which follows the dimension that counts the windows.
inline constexpr llvm::StringLiteral kWindowsAttr = "kix.windows";

} // namespace kix
