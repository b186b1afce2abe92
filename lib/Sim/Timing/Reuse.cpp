#include "Reuse.h"

namespace kix::sim::timing {
namespace {

struct DramBytes {
  double read = 0;
  double written = 0;
};

DramBytes dramBytes(const Sharing &sharing, const std::vector<BufferTraffic> &traffic) {
  DramBytes bytes;
  for (size_t buffer = 0; buffer < traffic.size(); ++buffer) {
    bytes.read += traffic[buffer].read * sharing.buffers[buffer].readMisses;
    bytes.written += traffic[buffer].written * sharing.buffers[buffer].writeMisses;
  }
  return bytes;
}

} // namespace

Reuse::Reuse(const Card &card, const std::vector<Contents::Extent> &extents)
    : card(card), extents(extents), lastWritten(extents.size()), lastUses(extents.size()),
      dirty(card.l2DirtyBytes) {}

/// Tensors of several sizes take turns in a scratch buffer. The sample may miss the end of one, and
/// several launches may have written it, so the larger of the two signs counts.
double Reuse::bytesInUse(size_t buffer, const BufferTraffic &traffic) const {
  const Contents::Extent &extent = extents[buffer];
  if (!extent.scratch || traffic.read == 0 || traffic.lastLine == 0)
    return extent.bytes;
  auto reached = double((traffic.lastLine + 1) * kLineBytes - extent.address);
  return std::min(extent.bytes, std::max({reached, lastWritten[buffer], traffic.written}));
}

double Reuse::footprint(size_t buffer, const BufferTraffic &traffic) const {
  return std::min(
      bytesInUse(buffer, traffic),
      std::max(traffic.read * (traffic.sliced ? traffic.distinct : 1), traffic.written));
}

double Reuse::lostAfter(double bytes) const {
  return std::clamp((bytes - card.l2KeepsBytes) / (card.l2LosesBytes - card.l2KeepsBytes), 0.0,
                    1.0);
}

double Reuse::residentFraction(size_t buffer, const BufferTraffic &traffic,
                               double launchBytes) const {
  const LastUse &last = lastUses[buffer];
  // A launch that read one part of a buffer is usually followed by one that reads another.
  if (last.bytes == 0 || (!last.written && last.bytes < bytesInUse(buffer, traffic) / 2))
    return 0;
  double distance = touched + launchBytes / 2 - last.middle;
  return (1 - lostAfter(distance)) *
         std::min(1.0, last.bytes / std::max(1.0, footprint(buffer, traffic)));
}

double Reuse::dirtyAfter(const Sharing &sharing, const std::vector<BufferTraffic> &traffic) const {
  DramBytes bytes = dramBytes(sharing, traffic);
  return std::clamp(dirty + card.dirtyEvictionsPerByte * (bytes.written - bytes.read), 0.0,
                    card.l2DirtyBytes);
}

Sharing Reuse::predict(const std::vector<BufferTraffic> &traffic) const {
  Sharing sharing{.buffers = std::vector<BufferSharing>(extents.size())};
  double launchBytes = 0;
  for (size_t buffer = 0; buffer < traffic.size(); ++buffer)
    launchBytes += footprint(buffer, traffic[buffer]);
  for (size_t buffer = 0; buffer < extents.size(); ++buffer) {
    BufferTraffic used = buffer < traffic.size() ? traffic[buffer] : BufferTraffic();
    BufferSharing &shared = sharing.buffers[buffer];
    shared.resident = residentFraction(buffer, used, launchBytes);
    double size = bytesInUse(buffer, used);
    // However many CTAs ask for a byte, DRAM supplies it once.
    double firstReads = std::min(1.0, size / std::max(1.0, used.read));
    double firstWrites = std::min(1.0, size / std::max(1.0, used.written));
    shared.readMisses =
        std::min(firstReads, used.sliced ? used.distinct : 1) * (1 - shared.resident);
    // Unless waves far apart come back to a buffer that L2 cannot keep. Each half of L2 holds a
    // copy of what many SMs read. Reuse of less than threefold is taken to be between neighbours.
    double returns = std::clamp(used.distinct / firstReads - 3, 0.0, 1.0);
    shared.readMisses =
        std::lerp(shared.readMisses, std::min(used.distinct, firstReads * used.passes),
                  returns * lostAfter(2 * size));
    shared.writeMisses = firstWrites * (lastUses[buffer].written ? 1 - shared.resident : 1);
    shared.readsCold = std::sqrt(std::min(1.0, shared.readMisses / used.distinct));
    shared.readTogether = 1 - used.distinct;
  }
  // Dirty lines leave, or gather, evenly over the launch.
  DramBytes bytes = dramBytes(sharing, traffic);
  double evicted = dirty - dirtyAfter(sharing, traffic);
  sharing.evictedPerRead = std::max(0.0, evicted) / std::max(1.0, bytes.read);
  sharing.keptPerWrite = std::max(0.0, -evicted) / std::max(1.0, bytes.written);
  return sharing;
}

void Reuse::record(const std::vector<BufferTraffic> &traffic) {
  dirty = dirtyAfter(predict(traffic), traffic);
  double launchBytes = 0;
  for (size_t buffer = 0; buffer < traffic.size(); ++buffer)
    launchBytes += footprint(buffer, traffic[buffer]);
  for (size_t buffer = 0; buffer < traffic.size(); ++buffer) {
    if (double bytes = footprint(buffer, traffic[buffer]); bytes > 0)
      lastUses[buffer] = {bytes, traffic[buffer].written > 0, touched + launchBytes / 2};
    if (traffic[buffer].written > 0)
      lastWritten[buffer] = traffic[buffer].written;
  }
  touched += launchBytes;
}

bool Reuse::agree(const Sharing &a, const Sharing &b, const std::vector<BufferTraffic> &traffic) {
  auto total = [&](const Sharing &sharing) {
    DramBytes bytes = dramBytes(sharing, traffic);
    return bytes.read * (1 + sharing.evictedPerRead) + bytes.written * (1 - sharing.keptPerWrite);
  };
  double asked = 0;
  for (const BufferTraffic &used : traffic)
    asked += used.read + used.written;
  constexpr double kTolerance = 0.01;
  return std::abs(total(a) - total(b)) <= kTolerance * (total(a) + asked / 4);
}

} // namespace kix::sim::timing
