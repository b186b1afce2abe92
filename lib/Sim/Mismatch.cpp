// Compares a run's buffers with what the case expects.
#include "Execute/Numbers.h"
#include "kix/Sim/Run.h"

#include <cmath>
#include <cstring>

namespace kix::sim {
namespace {

Type typeOf(DType dtype) {
  // In the order of DType.
  constexpr Type kTypes[] = {Type::F32, Type::F16, Type::BF16, Type::F64, Type::U8,
                             Type::S8,  Type::U8,  Type::S16,  Type::S32, Type::S64};
  return kTypes[static_cast<int>(dtype)];
}

double numberOf(uint64_t bits, Type type) {
  return isFloat(type) ? decodeFloat(bits, type) : static_cast<int64_t>(extend(bits, type));
}

bool isClose(double actual, double expected, const Tolerance &tolerance) {
  if (!std::isfinite(actual) || !std::isfinite(expected))
    return actual == expected || (std::isnan(actual) && std::isnan(expected));
  return std::abs(actual - expected) <= tolerance.atol + tolerance.rtol * std::abs(expected);
}

} // namespace

std::vector<Mismatch> findMismatches(const Program &program, const Memory &memory) {
  std::vector<Mismatch> mismatches;
  bool isExact = program.tolerance.atol == 0 && program.tolerance.rtol == 0;
  for (const Buffer &buffer : program.buffers) {
    if (!buffer.after)
      continue;
    const std::string &contents = memory.at(buffer.name);
    Type type = typeOf(buffer.dtype);
    size_t size = byteSize(buffer.dtype);
    Mismatch mismatch{.buffer = buffer.name};
    for (size_t offset = 0; offset < contents.size(); offset += size) {
      uint64_t actual = 0;
      uint64_t expected = 0;
      std::memcpy(&actual, &contents[offset], size);
      std::memcpy(&expected, &(*buffer.after)[offset], size);
      if (actual == expected || (!isExact && isClose(numberOf(actual, type),
                                                     numberOf(expected, type), program.tolerance)))
        continue;
      if (mismatch.count++ == 0) {
        mismatch.firstIndex = offset / size;
        mismatch.actual = numberOf(actual, type);
        mismatch.expected = numberOf(expected, type);
      }
    }
    if (mismatch.count)
      mismatches.push_back(mismatch);
  }
  return mismatches;
}

} // namespace kix::sim
