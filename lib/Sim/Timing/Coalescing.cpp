#include "Coalescing.h"

namespace kix::sim::timing {
namespace {

/// The most distinct addresses that meet in one bank.
int worstBank(const LaneAddresses &addresses, uint32_t lanes, int widthShift, bool broadcasts) {
  unsigned bankMask = (kLineBytes >> widthShift) - 1;
  std::array<uint8_t, 32> depth{};
  std::array<std::array<uint32_t, 32>, 32> seen;
  int worst = 0;
  for (; lanes; lanes &= lanes - 1) {
    auto word = uint32_t(addresses[std::countr_zero(lanes)] >> widthShift);
    unsigned bank = word & bankMask;
    auto end = seen[bank].begin() + depth[bank];
    if (broadcasts && std::find(seen[bank].begin(), end, word) != end)
      continue;
    *end = word;
    worst = std::max<int>(worst, ++depth[bank]);
  }
  return worst;
}

bool neighboursShare(const LaneAddresses &addresses, uint32_t lanes, int distance) {
  for (int lane = 0; lane < 32; ++lane) {
    int other = lane ^ distance;
    if ((lanes >> lane & lanes >> other & 1) && addresses[lane] != addresses[other])
      return false;
  }
  return true;
}

} // namespace

void LineRequest::add(unsigned first, unsigned count) {
  while (count) {
    unsigned start = first % kSectorBytes;
    unsigned length = std::min(count, kSectorBytes - start);
    bytes[first / kSectorBytes] |= uint32_t(((uint64_t(1) << length) - 1) << start);
    first += length;
    count -= length;
  }
}

BankCost bankCost(const LaneAddresses &addresses, uint32_t lanes, int bytes, BankRule rule) {
  int width = std::clamp(bytes, 4, 16);
  int lanesPerPass = kLineBytes / width;
  if (rule == BankRule::SharedLoad && width > 4 &&
      (neighboursShare(addresses, lanes, 1) || neighboursShare(addresses, lanes, 2)))
    lanesPerPass *= 2;
  BankCost cost;
  for (int first = 0; first < 32; first += lanesPerPass) {
    uint32_t group = lanes & uint32_t(((uint64_t(1) << lanesPerPass) - 1) << first);
    if (!group)
      continue;
    int passes =
        worstBank(addresses, group, std::countr_zero(unsigned(width)), rule != BankRule::Atomic);
    cost.passes += passes;
    cost.conflicts += passes - 1;
  }
  return cost;
}

void coalesce(const LaneAddresses &addresses, uint32_t lanes, int bytes,
              std::vector<LineRequest> &requests) {
  size_t first = requests.size();
  // An aligned access of at most 32 bytes stays within a sector.
  uint64_t byteMask = (uint64_t(1) << bytes) - 1;
  for (; lanes; lanes &= lanes - 1) {
    uint64_t address = addresses[std::countr_zero(lanes)];
    uint64_t line = address / kLineBytes;
    size_t end = requests.size();
    while (end > first && requests[end - 1].line != line)
      --end;
    LineRequest &request = end > first ? requests[end - 1] : requests.emplace_back(line);
    request.bytes[address / kSectorBytes % 4] |= uint32_t(byteMask << address % kSectorBytes);
  }
}

void coverRange(uint64_t address, uint64_t bytes, std::vector<LineRequest> &requests) {
  while (bytes) {
    unsigned first = address % kLineBytes;
    auto count = unsigned(std::min<uint64_t>(bytes, kLineBytes - first));
    requests.emplace_back(address / kLineBytes).add(first, count);
    address += count;
    bytes -= count;
  }
}

} // namespace kix::sim::timing
