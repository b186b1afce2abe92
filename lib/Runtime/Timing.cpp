#include "kix/Runtime/Timing.h"

#include "kix/Support/Error.h"

#include <numeric>

namespace kix {
namespace {

// Above the H100's dense 16-bit rate and the H200's DRAM rate.
constexpr double kPeakFlopsPerMicrosecond = 1100e6;
constexpr double kPeakBytesPerMicrosecond = 5000e3;
/// So much may stay in L2 when the last kernel ends.
constexpr double kCachedBytes = 60 << 20;

constexpr int kMaxTrials = 1'000'000;

} // namespace

void validate(const TimingProtocol &protocol) {
  if (protocol.trials < 1 || protocol.trials > kMaxTrials)
    throw InputError("the number of trials must be 1 to ", kMaxTrials, ", not ", protocol.trials);
  if (protocol.warmups < 0 || protocol.discarded < 0 || protocol.flushBytes < 0)
    throw InputError("warm-ups, discarded trials and flushed bytes must not be negative");
}

double Timing::mean() const {
  return std::reduce(microseconds.begin(), microseconds.end()) /
         static_cast<double>(microseconds.size());
}

Work leastWork(const Program &program) {
  Work work;
  for (const Buffer &buffer : program.buffers)
    if (buffer.role == Role::Output)
      work.bytes += static_cast<double>(buffer.bytes());
  return work;
}

double floorMicroseconds(const Work &work) {
  return std::max({0.0, work.flops / kPeakFlopsPerMicrosecond,
                   (work.bytes - kCachedBytes) / kPeakBytesPerMicrosecond});
}

} // namespace kix
