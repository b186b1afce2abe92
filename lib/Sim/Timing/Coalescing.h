// What a warp's addresses cost: passes through the banks, and requests for lines.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace kix::sim::timing {

constexpr int kLineBytes = 128;
constexpr int kSectorBytes = 32;

using LaneAddresses = std::array<uint64_t, 32>;

/// The bytes of one 128-byte line that an access touches.
struct LineRequest {
  uint64_t line = 0;               ///< The address over 128.
  std::array<uint32_t, 4> bytes{}; ///< A bit a byte, by sector.

  void add(unsigned first, unsigned count);
  /// A bit for each sector that is touched.
  unsigned sectors() const {
    return (bytes[0] != 0) | (bytes[1] != 0) << 1 | (bytes[2] != 0) << 2 | (bytes[3] != 0) << 3;
  }
};

struct BankCost {
  int passes = 0;
  int conflicts = 0; ///< Passes beyond those of the same access without conflicts.
};

enum class BankRule : uint8_t {
  Plain,
  /// A wide load takes half as many passes when neighbouring lanes share an address.
  SharedLoad,
  /// Lanes that name the same word still take turns.
  Atomic,
};

BankCost bankCost(const LaneAddresses &addresses, uint32_t lanes, int bytes, BankRule rule);

/// Appends one request for each line that the lanes touch.
void coalesce(const LaneAddresses &addresses, uint32_t lanes, int bytes,
              std::vector<LineRequest> &requests);

/// Appends one request for each line of a contiguous range.
void coverRange(uint64_t address, uint64_t bytes, std::vector<LineRequest> &requests);

} // namespace kix::sim::timing
