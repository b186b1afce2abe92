// Instruction selection: what each PTX instruction costs once ptxas is done with it.
#pragma once

#include "Card.h"
#include "Flow.h"
#include "MachineOp.h"

namespace kix::sim::timing {

/// The op that an instruction becomes by itself, from the card's measured rates and latencies.
/// `uniform` says that every lane has the same operands.
MachineOp selectOp(const Instruction &in, const Card &card, bool uniform);

/// Which instructions ptxas removes, hoists or merges into their users.
class Folding {
public:
  explicit Folding(const Flow &flow);

  enum class Fate : uint8_t {
    Issued,
    Merged, ///< Its users wait for its sources instead.
    Joined, ///< A load that an earlier, wider one does.
    Free,   ///< A constant, or hoisted out of its loop.
  };
  Fate fateOf(const Instruction &in) const { return fates[in.index]; }
  /// For a load from shared memory that stands for its neighbours too, how many bytes it reads.
  int joinedBytes(const Instruction &in) const { return joins[in.index].bytes; }
  uint32_t leaderOf(const Instruction &in) const { return joins[in.index].leader; }
  bool isUniform(const Instruction &in) const;
  /// How many of a thread's registers hold it.
  int wordsOf(uint32_t id) const { return words[id]; }

private:
  struct Join {
    uint32_t leader = 0;
    int bytes = 0;
  };

  void findUniformRegisters();
  void joinLoads(const Block &block, const std::vector<uint8_t> &alignments);
  bool isConstant(const Operand &operand) const;
  bool isInvariant(const Instruction &in) const;
  bool isCopy(const Instruction &in) const;
  bool onlyAddresses(uint32_t id) const;
  bool mergesInto(const Instruction &in, const Instruction &user) const;
  Fate decide(const Instruction &in);

  const Flow &flow;
  std::vector<Fate> fates;
  std::vector<Join> joins;
  std::vector<bool> absorbs; ///< By instruction: another has merged into it already.
  std::vector<bool> varies;
  std::vector<bool> constant;
  std::vector<uint8_t> words;
};

} // namespace kix::sim::timing
