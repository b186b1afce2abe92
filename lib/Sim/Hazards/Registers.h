// Registers whose contents are still on their way: those of a wgmma in flight, and of shared loads.
#pragma once

#include "Ordering.h"

namespace kix::sim {

class Registers {
public:
  Registers(const Grid &grid, Ordering &ordering);

  void start();
  void onInstruction(const Warp &warp, const Instruction &in, LaneMask lanes) {
    if (isNeeded)
      track(warp, in, lanes);
  }
  void onSharedLoad(const Warp &warp, const Instruction &in, uint32_t time);

private:
  struct State {
    /// The numbers of the last wgmma that writes it, that reads it, and that reads a copy of it.
    uint32_t accumulatedBy = 0, readBy = 0, copyReadBy = 0;
    uint32_t fencesBeforeWrite = 0;
    uint32_t loadTime = 0; ///< Of the shared load that it comes from, if nothing has used that yet.
    /// The register and the version of it that this one is a copy of, if not itself.
    uint32_t original = 0, originalVersion = 0;
    uint32_t version = 0;
  };

  struct WarpState {
    uint32_t issued = 0, completed = 0, fences = 0;
    bool isFenced = false; ///< Since the last commit.
    std::deque<uint32_t> groups;
    std::deque<int> lines; ///< Of the wgmma in flight.
  };

  void track(const Warp &warp, const Instruction &in, LaneMask lanes);
  void issueWgmma(const Warp &warp, const Instruction &in, WarpState &state, State *registers);
  [[noreturn]] void report(const Warp &warp, const Instruction &in, LaneMask lanes, uint32_t wgmma,
                           const char *what);

  const Grid &grid;
  Ordering &ordering;
  bool isNeeded;
  std::vector<WarpState> warps;
  std::vector<State> states;
};

} // namespace kix::sim
