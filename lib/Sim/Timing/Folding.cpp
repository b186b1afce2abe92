#include "Selection.h"

namespace kix::sim::timing {
namespace {

bool isInteger(const Instruction &in) { return !isFloat(in.type) && in.type != Type::Pred; }
bool adds(const Instruction &in) { return in.op == Op::Add || in.op == Op::Sub; }
bool isLogic(const Instruction &in) { return in.op >= Op::And && in.op <= Op::Not; }
bool isLiteral(const Operand &operand) { return operand.kind == Operand::Constant; }

bool variesByLane(Special special) {
  return special == Special::Tid || special == Special::Laneid ||
         (special >= Special::LanemaskEq && special <= Special::LanemaskGt);
}

bool isInConstantBank(Special special) {
  return special == Special::Ntid || special == Special::Nctaid ||
         special >= Special::DynamicSharedSize;
}

constexpr int kWidestAccessBits = 4;

/// For each register, how many of its low four bits are known to be zero.
std::vector<uint8_t> findAlignments(const Kernel &kernel) {
  std::vector<uint8_t> zeros(kernel.registerCount, kWidestAccessBits);
  for (const Preset &preset : kernel.presets)
    zeros[preset.target.id] =
        preset.special < Special::StaticShared ? 0 : std::countr_zero(preset.detail | 16);
  auto zerosAfter = [&](const Instruction &in) -> int {
    auto of = [&](size_t index) -> int {
      const Operand &source = in.sources[index];
      return source.isVariable() ? zeros[source.id] : std::countr_zero(source.value | 16);
    };
    if (isFloat(in.type) || in.mode == Mode::Hi)
      return 0;
    switch (in.op) {
    case Op::Mov:
    case Op::Cvta:
      return of(0);
    case Op::Add:
    case Op::Sub:
    case Op::Or:
    case Op::Xor:
    case Op::Selp:
      return std::min(of(0), of(1));
    case Op::And:
      return std::max(of(0), of(1));
    case Op::Shl:
      return of(0) + (isLiteral(in.sources[1]) ? int(in.sources[1].value % 64) : 0);
    case Op::Mul:
      return of(0) + of(1);
    case Op::Mad:
      return std::min(of(0) + of(1), of(2));
    default:
      return 0;
    }
  };
  for (bool changed = true; std::exchange(changed, false);)
    for (const Instruction &in : kernel.code)
      for (uint32_t id : in.writes)
        if (int known = zerosAfter(in); known < zeros[id]) {
          zeros[id] = known;
          changed = true;
        }
  return zeros;
}

} // namespace

Folding::Folding(const Flow &flow)
    : flow(flow), fates(flow.kernel.code.size()), joins(fates.size()), absorbs(fates.size()),
      varies(flow.kernel.registerCount), constant(varies.size()), words(varies.size()) {
  findUniformRegisters();
  for (const Instruction &in : flow.kernel.code) {
    fates[in.index] = decide(in);
    for (const Operand &result : in.results) {
      if (result.kind != Operand::Register || !varies[result.id])
        continue;
      // A merged offset or extension lives on only as its source.
      if (fates[in.index] != Fate::Merged || isCopy(in))
        words[result.id] = result.bytes / 4;
    }
  }
  std::vector<uint8_t> alignments = findAlignments(flow.kernel);
  for (const Block &block : flow.blocks)
    joinLoads(block, alignments);
}

/// Shared loads that together cover an aligned 8 or 16 bytes become one.
void Folding::joinLoads(const Block &block, const std::vector<uint8_t> &alignments) {
  for (int bytes : {16, 8}) {
    // By the stores so far, the base and the piece: the bytes covered, and the loads.
    std::map<std::tuple<int, uint32_t, int64_t>, std::pair<uint32_t, std::vector<uint32_t>>> pieces;
    int stores = 0;
    for (uint32_t index = block.first; index <= block.last; ++index) {
      const Instruction &in = flow.kernel.code[index];
      stores += classOf(in.op) >= OpClass::Memory && in.op != Op::Ld;
      if (in.op != Op::Ld || in.space != Space::Shared || in.order != Order::Weak ||
          isGuarded(in) || joins[index].bytes > 0)
        continue;
      auto [base, offset] = in.addresses[0];
      int size = in.count * bitsOf(in.type) / 8;
      if (!base.isVariable() || 1 << alignments[base.id] < bytes || size >= bytes || offset < 0 ||
          flow.writers[base.id].size() > 1)
        continue;
      auto &[covered, loads] = pieces[{stores, base.id, offset / bytes}];
      covered |= ((1U << size) - 1) << offset % bytes;
      loads.push_back(index);
    }
    for (const auto &[key, piece] : pieces) {
      const auto &[covered, loads] = piece;
      if (std::popcount(covered) != bytes)
        continue;
      for (uint32_t load : loads) {
        joins[load] = {loads[0], bytes};
        fates[load] = load == loads[0] ? Fate::Issued : Fate::Joined;
      }
    }
  }
}

void Folding::findUniformRegisters() {
  for (const Preset &preset : flow.kernel.presets) {
    varies[preset.target.id] = variesByLane(preset.special);
    constant[preset.target.id] = isInConstantBank(preset.special);
  }
  auto broadcasts = [](const Instruction &in) {
    return in.op == Op::Shfl && in.mode == Mode::Index && !isFloat(in.type);
  };
  for (const Instruction &in : flow.kernel.code)
    if ((!isPure(in) && !broadcasts(in)) ||
        (isFloat(in.type) && in.op != Op::Mov && in.op != Op::Ld))
      for (uint32_t id : in.writes)
        varies[id] = true;
  flow.spreadForward(varies, [&](const Instruction &in) { return !broadcasts(in); });
}

bool Folding::isUniform(const Instruction &in) const {
  return std::ranges::none_of(in.writes, [&](uint32_t id) { return varies[id]; });
}

bool Folding::isConstant(const Operand &operand) const {
  return !operand.isVariable() || constant[operand.id];
}

bool Folding::isInvariant(const Instruction &in) const {
  int loop = flow.loopOf(in);
  return loop >= 0 && std::ranges::all_of(in.reads, [&](uint32_t id) {
           return std::ranges::all_of(flow.writers[id], [&](uint32_t writer) {
             return !flow.contains(loop, flow.loopOf(flow.kernel.code[writer])) ||
                    fates[writer] == Fate::Free;
           });
         });
}

bool Folding::isCopy(const Instruction &in) const {
  if (in.op == Op::Pack || in.op == Op::Unpack)
    return bitsOf(in.type) > 32 || in.op == Op::Unpack;
  if (in.op == Op::Cvt)
    return !isFloat(in.type) && !isFloat(in.type2) && bitsOf(in.type) <= bitsOf(in.type2);
  return in.op == Op::Mov || in.op == Op::Cvta;
}

bool Folding::onlyAddresses(uint32_t id) const {
  return std::ranges::all_of(flow.readers[id], [&](uint32_t reader) {
    const Instruction &user = flow.kernel.code[reader];
    if (isCopy(user) && user.writes.size() == 1 && flow.soleWriter(user.writes[0]) &&
        reader > flow.writers[id][0])
      return onlyAddresses(user.writes[0]);
    return user.op != Op::BulkTensor && std::ranges::any_of(user.addresses, [&](const Address &at) {
             return at.base.isVariable() && at.base.id == id;
           });
  });
}

/// Whether one machine instruction does both.
bool Folding::mergesInto(const Instruction &in, const Instruction &user) const {
  if (isFloat(in.type)) {
    if (in.op == Op::Neg || in.op == Op::Abs)
      return isFloat(user.type) || isFloat(user.type2);
    return in.op == Op::Mul && adds(user) && in.type == user.type && !absorbs[user.index] &&
           in.rounding == Rounding::Default && user.rounding == Rounding::Default;
  }
  if (in.op == Op::Cvt) // An extension to 64 bits.
    return !isFloat(in.type2) && bitsOf(in.type) == 64 && isInteger(user);
  if (in.op == Op::Not)
    return isLogic(user) || in.type == Type::Pred;
  if (absorbs[user.index] || flow.loopOf(in) != flow.loopOf(user))
    return false;
  bool single = flow.readers[in.writes[0]].size() == 1;
  if (in.op == Op::Setp)
    return single && isLogic(user);
  if (in.op == Op::Selp) // A predicate that inline assembly passed through an integer.
    return user.op == Op::Setp && isLiteral(in.sources[0]) && isLiteral(in.sources[1]);
  if (isLogic(in))
    return single && isLogic(user) && !absorbs[in.index];
  if (!adds(user) || !isInteger(user))
    return false;
  if (in.op == Op::Mul)
    return in.mode == Mode::Wide || (in.mode == Mode::Lo && single);
  if (in.op == Op::Shl)
    return isLiteral(in.sources[1]);
  return adds(in) && single && !absorbs[in.index];
}

Folding::Fate Folding::decide(const Instruction &in) {
  if (in.op == Op::Ld || in.op == Op::St) {
    // ptxas keeps a call's parameters, and any other local at a known place, in registers.
    if (in.space == Space::Local && isLiteral(in.addresses[0].base))
      return Fate::Free;
  }
  if (in.op == Op::GridWait || in.op == Op::GridLaunchDependents || in.op == Op::Discard)
    return Fate::Issued;
  if (!isPure(in) || isGuarded(in) || in.writes.empty())
    return Fate::Issued;
  bool single = std::ranges::all_of(in.writes, [&](uint32_t id) { return flow.soleWriter(id); });
  bool constantSources =
      std::ranges::all_of(in.reads, [&](uint32_t id) { return bool(constant[id]); });
  if (single && constantSources &&
      (isCopy(in) || in.op == Op::Ld || in.reads.empty() ||
       (in.op == Op::Add && isLiteral(in.sources[1])))) {
    for (uint32_t id : in.writes)
      constant[id] = true;
    return Fate::Free;
  }
  if (single && isInvariant(in))
    return Fate::Free;
  if (isCopy(in)) {
    bool readsSpecial = !in.reads.empty() && flow.writers[in.reads[0]].empty();
    return constantSources || readsSpecial ? Fate::Issued : Fate::Merged;
  }
  if (!single || in.writes.size() != 1)
    return Fate::Issued;

  uint32_t result = in.writes[0];
  if ((in.op == Op::Add || in.op == Op::Or) && isInteger(in) &&
      (isLiteral(in.sources[1]) || (bitsOf(in.type) == 32 && isConstant(in.sources[0]))) &&
      onlyAddresses(result))
    return Fate::Merged;
  if (in.op == Op::Setp && isLiteral(in.sources[1]))
    if (const Instruction *source = flow.soleWriter(in.sources[0]);
        source && source->op == Op::Selp && fates[source->index] == Fate::Merged)
      return Fate::Merged;
  const std::vector<uint32_t> &readers = flow.readers[result];
  if (!std::ranges::all_of(
          readers, [&](uint32_t reader) { return mergesInto(in, flow.kernel.code[reader]); }))
    return Fate::Issued;
  if (in.op != Op::Cvt && in.op != Op::Not && in.op != Op::Neg && in.op != Op::Abs)
    for (uint32_t reader : readers)
      absorbs[reader] = true;
  return Fate::Merged;
}

} // namespace kix::sim::timing
