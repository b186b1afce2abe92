#include "Shadow.h"

#include "../Execute/Numbers.h"

namespace kix::sim {
namespace {

/// A longer list of others is searched for repeats only when it fills up.
constexpr size_t kShortList = 24;
/// Of the clusters that have read one range, the first and the last few are remembered.
constexpr size_t kClustersKept = 2;

auto keyOf(const Record &record) {
  return std::tuple<uint16_t, uint16_t, uint8_t, uint32_t, uint32_t>(
      record.begin, record.end, uint8_t(record.traits), record.cluster, uint32_t(record.agent));
}

bool isRepeat(const Record &a, const Record &b) {
  return a.begin == b.begin && a.agent == b.agent && keyOf(a) == keyOf(b);
}

/// Calls `visit(word index, mask)` until it returns false.
template <typename Visit>
bool forEachWord(uint64_t first, uint64_t count, Visit visit) {
  for (uint64_t end = first + count; first < end; first = first / 64 * 64 + 64)
    if (!visit(first / 64, lowBits(std::min<uint64_t>(end - first, 64)) << first % 64))
      return false;
  return true;
}

} // namespace

LaneMask Record::lanesAt(uint32_t from, uint32_t to) const {
  if (shift == kAnyByte)
    return lanes;
  return lowBits(((to - 1) >> shift) - (from >> shift) + 1) << ((from >> shift) + lanes) % kLanes;
}

std::span<const Record> Block::writesOver(const Record &range) const {
  // A binary search without branches, which scattered accesses would mispredict.
  const Record *first = writes.data();
  for (size_t count = writes.size(); count > 0; count /= 2)
    first += first[count / 2].end <= range.begin ? count - count / 2 : 0;
  const Record *last = first;
  while (last != writes.data() + writes.size() && last->begin < range.end)
    ++last;
  return {first, last};
}

void Block::cutWrites(const Record &range, const Record *replacement) {
  std::span<const Record> covered = writesOver(range);
  std::array<Record, 3> pieces;
  size_t count = 0;
  if (!covered.empty() && covered.front().begin < range.begin)
    (pieces[count++] = covered.front()).end = range.begin;
  if (replacement)
    pieces[count++] = *replacement;
  if (!covered.empty() && covered.back().end > range.end)
    (pieces[count++] = covered.back()).begin = range.end;
  auto at = writes.begin() + (covered.data() - writes.data());
  size_t common = std::min(count, covered.size());
  at = std::copy_n(pieces.begin(), common, at);
  if (count > common)
    writes.insert(at, pieces.begin() + common, pieces.begin() + count);
  else
    writes.erase(at, at + (covered.size() - common));
}

void Block::cutOthers(const Record &range) {
  for (size_t index = rest.size(); index-- > 0;) {
    Record record = rest[index];
    if (!record.overlaps(range))
      continue;
    rest[index] = rest.back();
    rest.pop_back();
    if (record.begin < range.begin)
      rest.emplace_back(record).end = range.begin;
    if (record.end > range.end)
      rest.emplace_back(record).begin = range.end;
  }
  restMayWrite &= !rest.empty();
  restHashes = rest.empty() ? 0 : restHashes;
}

void Block::overwrite(const Record &write) {
  cutWrites(write, &write);
  cutOthers(write);
}

void Block::erase(const Record &range) {
  cutWrites(range, nullptr);
  cutOthers(range);
}

void Block::addOther(const Record &record) {
  restMayWrite |= record.is(Record::Writes);
  uint64_t hash = uint64_t{1} << (record.begin / 4 + record.begin / 256 + record.agent * 32) % 64;
  bool mayRepeat = std::exchange(restHashes, restHashes | hash) & hash;
  for (Record &known : std::span(rest).last(mayRepeat ? std::min(rest.size(), kShortList) : 0)) {
    if (!isRepeat(known, record))
      continue;
    bool isTogether = known.time == record.time && known.shift == Record::kAnyByte &&
                      record.shift == Record::kAnyByte;
    LaneMask together = isTogether ? known.lanes : 0;
    known = record;
    known.lanes |= together;
    return;
  }
  if (rest.size() == rest.capacity() && rest.size() > kShortList)
    thinOthers();
  rest.push_back(record);
}

/// Forgetting a record can hide a race, but never invents one.
void Block::thinOthers() {
  std::ranges::sort(rest, [](const Record &a, const Record &b) {
    return std::pair(keyOf(a), b.time) < std::pair(keyOf(b), a.time);
  });
  rest.erase(std::unique(rest.begin(), rest.end(), isRepeat), rest.end());
  auto kept = rest.begin();
  for (auto first = rest.begin(), last = first; first != rest.end(); first = last) {
    size_t clusters = 0;
    for (; last != rest.end() && last->begin == first->begin && last->end == first->end &&
           last->traits == first->traits;
         ++last)
      clusters += last == first || last->cluster != last[-1].cluster;
    size_t seen = 0;
    for (uint32_t previous = UINT32_MAX; const Record &record : std::span(first, last)) {
      seen += std::exchange(previous, record.cluster) != record.cluster;
      if (seen == 1 || seen + kClustersKept > clusters || record.is(Record::Echo))
        *kept++ = record;
    }
  }
  rest.erase(kept, rest.end());
  rest.reserve(2 * rest.size());
}

void Block::forgetStrongWrites(const Record &range) {
  if (restMayWrite)
    std::erase_if(rest, [&](const Record &record) {
      return record.is(Record::Writes) && record.is(Record::Strong) &&
             record.begin >= range.begin && record.end <= range.end;
    });
}

bool Block::compact(const std::function<bool(uint32_t)> &isSealed) {
  bool hasOpen = false;
  std::ranges::sort(rest, {}, [&](const Record &record) {
    return std::tuple(!isSealed(record.cluster), uint8_t(record.traits & ~Record::Merged),
                      record.begin);
  });
  for (std::vector<Record> *records : {&writes, &rest}) {
    std::vector<Record> joined;
    bool lastIsSealed = false;
    for (const Record &record : *records) {
      bool sealed = isSealed(record.cluster);
      hasOpen |= !sealed;
      if (Record *last = std::exchange(lastIsSealed, sealed) && sealed ? &joined.back() : nullptr;
          last && record.begin <= last->end && record.scope == last->scope &&
          (record.traits | Record::Merged) == (last->traits | Record::Merged)) {
        last->end = std::max(last->end, record.end);
        last->traits |= Record::Merged;
        last->shift = Record::kAnyByte;
        last->lanes = 0;
      } else {
        joined.push_back(record);
      }
    }
    joined.shrink_to_fit();
    *records = std::move(joined);
  }
  return hasOpen;
}

void Block::clear() {
  writes.clear();
  rest.clear();
  restMayWrite = false;
  restHashes = 0;
}

BitSet::BitSet(uint64_t size)
    : words(static_cast<uint64_t *>(std::calloc(size / 64 + 1, sizeof(uint64_t)))) {
  if (!words)
    throw std::bad_alloc();
}

bool BitSet::allInWords(uint64_t first, uint64_t count) const {
  return forEachWord(first, count, [&](uint64_t index, uint64_t mask) {
    return (std::atomic_ref(words[index]).load(std::memory_order_relaxed) & mask) == mask;
  });
}

void BitSet::assign(uint64_t first, uint64_t count, bool value) {
  forEachWord(first, count, [&](uint64_t index, uint64_t mask) {
    std::atomic_ref word(words[index]);
    if (mask == ~uint64_t{0})
      word.store(value ? mask : 0, std::memory_order_relaxed);
    else if ((word.load(std::memory_order_relaxed) & mask) != (value ? mask : 0))
      value ? word.fetch_or(mask) : word.fetch_and(~mask);
    return true;
  });
}

} // namespace kix::sim
