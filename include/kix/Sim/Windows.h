// Where each state space appears among generic addresses. Global and constant memory keep theirs.
#pragma once

#include "kix/Sim/Instruction.h"

namespace kix::sim {

constexpr int kWindowShift = 56;

constexpr uint64_t windowOf(Space space) {
  uint64_t number = space == Space::Shared || space == Space::SharedCluster ? 1
                    : space == Space::Local                                 ? 2
                    : space == Space::Param                                 ? 3
                                                                            : 0;
  return number << kWindowShift;
}

/// SharedCluster, Local, Param or Global.
constexpr Space spaceOf(uint64_t generic) {
  uint64_t number = generic >> kWindowShift;
  return number == 1   ? Space::SharedCluster
         : number == 2 ? Space::Local
         : number == 3 ? Space::Param
                       : Space::Global;
}

} // namespace kix::sim
