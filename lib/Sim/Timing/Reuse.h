// Which of a launch's bytes L2 saves from DRAM: those that CTAs share, and those that earlier
// launches left there. It works on whole buffers, since only a sample of addresses is ever seen.
#pragma once

#include "Contents.h"
#include "Memory.h"

namespace kix::sim::timing {

class Reuse {
public:
  /// L2 starts full of dirty lines of no buffer, as a flush leaves it.
  Reuse(const Card &card, const std::vector<Contents::Extent> &extents);

  /// For a launch whose CTAs, over the whole grid, make this traffic. Empty for a first guess.
  Sharing predict(const std::vector<BufferTraffic> &traffic) const;
  /// Takes the launch as done.
  void record(const std::vector<BufferTraffic> &traffic);

  /// Whether the two would move so nearly the same bytes that either will do.
  static bool agree(const Sharing &a, const Sharing &b, const std::vector<BufferTraffic> &traffic);

private:
  struct LastUse {
    double bytes = 0;
    bool written = false;
    double middle = 0; ///< `touched`, half way through that launch.
  };

  double bytesInUse(size_t buffer, const BufferTraffic &traffic) const;
  double footprint(size_t buffer, const BufferTraffic &traffic) const;
  double lostAfter(double bytes) const;
  double residentFraction(size_t buffer, const BufferTraffic &traffic, double launchBytes) const;
  double dirtyAfter(const Sharing &sharing, const std::vector<BufferTraffic> &traffic) const;

  const Card &card;
  const std::vector<Contents::Extent> &extents;
  std::vector<double> lastWritten; ///< By the latest launch that wrote each buffer.
  std::vector<LastUse> lastUses;
  double touched = 0; ///< The sum of the footprints of all launches so far.
  double dirty;
};

} // namespace kix::sim::timing
