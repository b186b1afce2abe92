// The limits on input, past which every tool refuses it. docs/limits.md states them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace kix::limits {

constexpr int64_t kTextBytes = int64_t{64} << 20;
constexpr int64_t kMlirBytes = int64_t{16} << 20;
constexpr int64_t kYamlBytes = int64_t{4} << 20;
constexpr int kJsonDepth = 64;
constexpr int kMlirDepth = 256;
constexpr int kRank = 32;
/// Ports count as ops, and a list as what it stands for.
constexpr int64_t kOps = 100'000;
/// Operands and the elements of list attributes, over all ops.
constexpr int64_t kArguments = 2'000'000;
constexpr int64_t kLaunches = 65'536;

/// Throws an InputError that starts with `origin` if `bytes` is over `most`.
void checkSize(int64_t bytes, int64_t most, std::string_view what, const std::string &origin);

/// Refuses text on which MLIR's parser would run out of stack or time: deep brackets, long chains
/// of operators, huge words, aliases that expand without bound, and bytecode. Throws an InputError
/// that starts with `origin`.
void checkMlirText(std::string_view text, const std::string &origin);

} // namespace kix::limits
