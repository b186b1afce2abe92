// Instructions in which a warp's lanes exchange values. Diverged lanes may take part through
// different instructions, so each lane uses the operands of its own.
#include "Handlers.h"
#include "Numbers.h"

namespace kix::sim {
namespace {

using LaneValues = std::array<uint64_t, kLanes>;

class Party {
public:
  Party(Warp &warp, const Instruction &in, LaneMask lanes) : warp(warp), lanes(lanes) {
    for (int lane = 0; lane < kLanes; ++lane)
      instructions[lane] = &Executor::instructionOf(warp, in, lane);
  }

  uint64_t source(size_t index, int lane) const {
    return warp.value(instructions[lane]->sources[index], lane);
  }

  /// Read before any result is written, since a result may be the same register.
  LaneValues sources(size_t index) const {
    LaneValues values;
    for (int lane = 0; lane < kLanes; ++lane)
      values[lane] = source(index, lane);
    return values;
  }

  /// Never empty, even for the timing model, which does not check masks.
  LaneMask members(int lane) const {
    return laneBit(lane) | (lanes & source(instructions[lane]->sources.size() - 1, lane));
  }

  void setResults(int lane, uint64_t value, bool flag = false) {
    const std::vector<Operand> &results = instructions[lane]->results;
    warp.setValue(results[0], lane, value);
    if (results.size() > 1)
      warp.setValue(results[1], lane, flag);
  }

private:
  Warp &warp;
  LaneMask lanes;
  std::array<const Instruction *, kLanes> instructions;
};

} // namespace

void Executor::shuffle(Warp &warp, const Instruction &in, LaneMask lanes) {
  Party party(warp, in, lanes);
  std::array<uint8_t, kLanes> from{};
  LaneMask inRange = 0;
  for (int lane : LanesOf(lanes)) {
    int distance = party.source(1, lane) % kLanes;
    uint32_t control = party.source(2, lane);
    int segment = control >> 8 & 31;
    int limit = (lane & segment) | (control & 31 & ~segment);
    int source = in.mode == Mode::Up          ? lane - distance
                 : in.mode == Mode::Down      ? lane + distance
                 : in.mode == Mode::Butterfly ? lane ^ distance
                                              : (lane & segment) | (distance & ~segment);
    bool isValid = in.mode == Mode::Up ? source >= limit : source <= limit;
    from[lane] = isValid ? source : lane;
    inRange |= LaneMask{isValid} << lane;
  }
  warp.cluster().observer.onShuffle(warp, in, lanes, from);
  LaneValues values = party.sources(0);
  for (int lane : LanesOf(lanes))
    party.setResults(lane, values[from[lane]], inRange >> lane & 1);
}

void Executor::vote(Warp &warp, const Instruction &in, LaneMask lanes) {
  Party party(warp, in, lanes);
  LaneMask ballot = 0;
  for (int lane : LanesOf(lanes))
    ballot |= party.source(0, lane) << lane;
  for (int lane : LanesOf(lanes)) {
    LaneMask members = party.members(lane);
    LaneMask ayes = ballot & members;
    party.setResults(lane, in.mode == Mode::Ballot ? ayes
                           : in.mode == Mode::Any  ? ayes != 0
                           : in.mode == Mode::All  ? ayes == members
                                                   : ayes == members || ayes == 0);
  }
}

void Executor::match(Warp &warp, const Instruction &in, LaneMask lanes) {
  Party party(warp, in, lanes);
  LaneValues values = party.sources(0);
  for (int lane : LanesOf(lanes)) {
    LaneMask members = party.members(lane);
    LaneMask equal = 0;
    for (int other : LanesOf(members))
      equal |= LaneMask{values[other] == values[lane]} << other;
    party.setResults(lane, in.mode == Mode::Any || equal == members ? equal : 0, equal == members);
  }
}

void Executor::redux(Warp &warp, const Instruction &in, LaneMask lanes) {
  Party party(warp, in, lanes);
  LaneValues values = party.sources(0);
  LaneMask reduced = 0;
  uint64_t total = 0;
  for (int lane : LanesOf(lanes)) {
    if (LaneMask members = party.members(lane); members != reduced) {
      reduced = members;
      total = values[firstLane(members)];
      for (int other : LanesOf(members & (members - 1)))
        total = combineValues(in.combine, in.type, total, values[other]);
    }
    party.setResults(lane, total);
  }
}

void Executor::elect(Warp &warp, const Instruction &in, LaneMask lanes) {
  Party party(warp, in, lanes);
  for (int lane : LanesOf(lanes)) {
    int leader = firstLane(party.members(lane));
    party.setResults(lane, leader, lane == leader);
  }
}

void Executor::activemask(Warp &warp, const Instruction &in, LaneMask lanes) {
  for (int lane : LanesOf(lanes))
    warp.setValue(in.results[0], lane, lanes);
}

void Executor::movmatrix(Warp &warp, const Instruction &in, LaneMask lanes) {
  Party party(warp, in, lanes);
  LaneValues values = party.sources(0);
  auto element = [&](int row, int column) {
    return values[row * 4 + column / 2] >> column % 2 * 16 & 0xffff;
  };
  for (int lane : LanesOf(lanes))
    party.setResults(lane, element(lane % 4 * 2, lane / 4) | element(lane % 4 * 2 + 1, lane / 4)
                                                                 << 16);
}

} // namespace kix::sim
