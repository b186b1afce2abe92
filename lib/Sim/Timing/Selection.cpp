#include "Selection.h"
#include "Slice.h"

namespace kix::sim::timing {
namespace {

/// `instructions` take an issue slot each; together they hold `pipe` for `pipeCycles`.
MachineOp arithmetic(Pipe pipe, float instructions, float pipeCycles, float latency) {
  return {.pipe = pipe,
          .instructions = instructions,
          .issueCycles = instructions,
          .pipeCycles = pipeCycles,
          .latency = latency};
}

MachineOp logic(float count = 1) {
  return arithmetic(Pipe::Logic, count, 2 * count, 2 + 2 * count);
}
MachineOp special(float instructions, float latency) {
  return arithmetic(Pipe::Special, instructions, 8, latency);
}
/// Adds and moves go to whichever of two pipes is free.
MachineOp simple(float count = 1) { return arithmetic(Pipe::None, count, 0, 3 + count); }

MachineOp selectFloat(const Instruction &in, const Card &card) {
  if (in.type == Type::F64) {
    if (in.op == Op::Div || in.op == Op::Rcp || in.op == Op::Sqrt || in.op == Op::Rsqrt)
      return arithmetic(Pipe::Double, 18, 26, in.op == Op::Div ? 125 : 92);
    return arithmetic(Pipe::Double, 1, 2, 8);
  }
  bool approximate = in.has(Flag::Approx);
  // Without .ftz, a subnormal operand is scaled before and after.
  bool scales = !in.has(Flag::Ftz) && in.type == Type::F32;
  switch (in.op) {
  case Op::Div:
    if (in.has(Flag::Full) || (approximate && scales))
      return special(in.sources[1].isVariable() ? 6 : 1, 45);
    return approximate ? special(2, 23) : special(15, 57);
  case Op::Rcp:
    return approximate ? special(scales ? 7 : 1, scales ? 41 : 18) : special(13, 77);
  case Op::Sqrt:
  case Op::Rsqrt:
    return approximate ? special(scales ? 4 : 1, scales ? 36 : 17) : special(12, 56);
  case Op::Ex2:
  case Op::Lg2:
    return special(scales ? 4 : 1, scales ? 36 : 17);
  case Op::Sin:
  case Op::Cos:
    return special(2, 23);
  case Op::Tanh:
    return special(1, 17);
  case Op::Min:
  case Op::Max:
  case Op::Setp:
  case Op::Set:
  case Op::Testp:
  case Op::Copysign:
    return logic();
  default:
    break;
  }
  MachineOp op = arithmetic(Pipe::None, 1, 0, in.type == Type::F32 ? 4 : 6);
  op.action = Action::Float;
  // Three operands in two register banks sometimes take a second cycle to read.
  std::set<uint32_t> operands(in.reads.begin(), in.reads.end());
  if (in.op == Op::Fma && operands.size() >= 3)
    op.issueCycles = float(card.threeOperandIssue);
  return op;
}

MachineOp selectConversion(const Instruction &in) {
  Type to = in.type, from = in.type2;
  if (to == Type::F64 || from == Type::F64 || in.has(Flag::ToInteger) ||
      (to == Type::BF16 && from == Type::F32) || (isFloat(to) && bitsOf(from) == 64))
    return special(1, 18);
  if (in.rounding == Rounding::NearestAway)
    return arithmetic(Pipe::Logic, 3, 4, 24);
  if (from == Type::F16 || from == Type::BF16)
    return arithmetic(Pipe::Multiply, 1, 2, 5);
  if (to == Type::F32 && from == Type::F32)
    return simple();
  return logic();
}

MachineOp selectInteger(const Instruction &in) {
  bool wide = bitsOf(in.type) == 64;
  switch (in.op) {
  case Op::Add:
  case Op::Sub:
  case Op::Neg:
    return wide ? arithmetic(Pipe::Logic, 1.7F, 2, 8) : simple();
  case Op::Shl:
    return wide ? logic(2) : simple();
  case Op::Mul:
  case Op::Mad:
  case Op::Madc:
  case Op::Mul24:
  case Op::Mad24:
  case Op::Dp2a:
  case Op::Dp4a:
    if (wide)
      return in.mode == Mode::Hi ? arithmetic(Pipe::Multiply, 7, 17, 37)
                                 : arithmetic(Pipe::Multiply, 4, 8, 18);
    if (in.mode == Mode::Wide)
      return arithmetic(Pipe::Multiply, 1.3F, 3, 8);
    return in.mode == Mode::Hi ? arithmetic(Pipe::Multiply, 1, 4, 9)
                               : arithmetic(Pipe::Multiply, 1, 2, 4);
  case Op::Div:
  case Op::Rem:
    if (!in.sources[1].isVariable())
      return arithmetic(Pipe::Multiply, wide ? 16 : 8, wide ? 24 : 11, 53);
    return wide ? arithmetic(Pipe::Multiply, 80, 128, 319)
                : arithmetic(Pipe::Multiply, 21, 30, 135);
  case Op::Popc:
  case Op::Clz:
  case Op::Bfind:
  case Op::Brev:
    return special(1, 17);
  case Op::Bfe:
  case Op::Bfi:
    return logic(2);
  default:
    return logic(wide ? 2 : 1);
  }
}

MachineOp selectArithmetic(const Instruction &in, const Card &card, bool uniform) {
  if (in.op == Op::Mov || in.op == Op::ReadClock) {
    // A special register is slow to read; one instruction zeroes two registers.
    bool zero = in.op == Op::Mov && !in.sources[0].isVariable() && in.sources[0].value == 0;
    return zero ? simple(0.5) : simple();
  }
  if (in.op == Op::Cvt)
    return selectConversion(in);
  if (isFloat(in.type) && in.op != Op::Selp)
    return selectFloat(in, card);
  MachineOp op = selectInteger(in);
  if (uniform && op.instructions <= 4) {
    op.pipe = Pipe::None;
    op.pipeCycles = 0;
    op.latency = float(card.uniformLatency);
  }
  return op;
}

MachineOp selectProduct(const Instruction &in, const Card &card) {
  MachineOp op;
  op.power = float(in.type2 == Type::TF32   ? card.tf32Power
                   : in.type2 == Type::BF16 ? card.bf16Power
                                            : 1);
  // A sparse product is taken to go twice as far along K in the same time.
  float reach = in.has(Flag::Sparse) ? 2 : 1;
  if (in.op == Op::Mma) {
    // m16n8 over 32 bytes of K takes six cycles.
    float work = float(in.m * in.n * in.k * bitsOf(in.type2)) / (16 * 8 * 256) / reach;
    op.action = Action::Mma;
    op.pipe = Pipe::Mma;
    op.pipeCycles = std::max(2.0F, 6 * work);
    op.issueCycles = float(card.mmaIssue);
    op.latency = 18 + op.pipeCycles;
    op.power *= 2.0F / 3;
    return op;
  }
  bool registers = in.has(Flag::RegisterA);
  float bankCycles = reach * float(in.n) / 4 + (registers ? 0 : 16);
  op.action = Action::Wgmma;
  op.pipe = registers ? Pipe::WgmmaFromRegisters : Pipe::WgmmaFromShared;
  op.pipeCycles = std::max({float(in.n) / 2, bankCycles, 13.0F});
  op.bankShare = bankCycles / op.pipeCycles;
  op.power *= float(in.n) / 2 / op.pipeCycles;
  op.latency = float(card.wgmmaLatency) + (registers ? 0 : 13);
  return op;
}

Action actionOf(const Instruction &in) {
  bool global = mayBeGlobal(in.space);
  switch (in.op) {
  case Op::Ld:
  case Op::Ldmatrix:
    return global && in.op == Op::Ld ? Action::LoadGlobal : Action::LoadShared;
  case Op::St:
  case Op::Stmatrix:
    return global && in.op == Op::St ? Action::StoreGlobal : Action::StoreShared;
  case Op::Atom:
  case Op::Red:
    return global ? Action::AtomicGlobal : Action::StoreShared;
  case Op::Prefetch:
    return in.has(Flag::Tensormap) ? Action::Compute : Action::Prefetch;
  case Op::CpAsync:
    return Action::AsyncCopy;
  case Op::CpAsyncCommit:
    return Action::AsyncCommit;
  case Op::CpAsyncWait:
    return Action::AsyncWait;
  case Op::CpAsyncArrive:
    return Action::AsyncArrive;
  case Op::Bulk:
  case Op::BulkTensor:
    if (in.space == Space::Global)
      return in.combine == Combine::None ? Action::BulkStore : Action::BulkReduce;
    return in.sourceSpace == Space::Global ? Action::BulkLoad : Action::RemoteStore;
  case Op::BulkPrefetch:
  case Op::BulkPrefetchTensor:
    return Action::BulkPrefetch;
  case Op::BulkCommit:
    return Action::BulkCommit;
  case Op::BulkWait:
    return Action::BulkWait;
  case Op::StAsync:
  case Op::RedAsync:
    return Action::RemoteStore;
  case Op::WgmmaCommit:
    return Action::WgmmaCommit;
  case Op::WgmmaWait:
    return Action::WgmmaWait;
  case Op::BarSync:
  case Op::BarRed:
    return Action::BarrierSync;
  case Op::BarArrive:
    return Action::BarrierArrive;
  case Op::ClusterArrive:
    return Action::ClusterArrive;
  case Op::ClusterWait:
    return Action::ClusterWait;
  case Op::MbarrierInit:
    return Action::MbarrierInit;
  case Op::MbarrierArrive:
  case Op::MbarrierExpect:
  case Op::MbarrierComplete:
    return Action::MbarrierSignal;
  case Op::MbarrierTryWait:
    return Action::MbarrierWait;
  case Op::MbarrierTestWait:
    return Action::MbarrierTest;
  case Op::Fence:
  case Op::FenceProxyAsync:
    return Action::Fence;
  default:
    return isBranch(in) ? Action::Branch : Action::Compute;
  }
}

bool releasesBeyondCta(const Instruction &in) {
  if (in.op == Op::FenceProxyAsync)
    return mayBeGlobal(in.space);
  return in.op != Op::FenceOther && in.order >= Order::Release && in.scope != Scope::Cta;
}

MachineOp shuffle(float passes, float latency) {
  return {
      .action = Action::Shuffle, .pipe = Pipe::LoadStore, .pipeCycles = passes, .latency = latency};
}

} // namespace

MachineOp selectOp(const Instruction &in, const Card &card, bool uniform) {
  if (classOf(in.op) == OpClass::Arithmetic)
    return selectArithmetic(in, card, uniform);
  if (in.op == Op::Mma || in.op == Op::Wgmma)
    return selectProduct(in, card);
  if (in.op == Op::Shfl || in.op == Op::Movmatrix || in.op == Op::Match)
    return shuffle(1, 23);
  if (in.op == Op::Redux)
    return special(1, 40);
  if (classOf(in.op) == OpClass::Collective)
    return arithmetic(Pipe::Logic, 2, 4, 12);
  if (isPure(in))
    return arithmetic(Pipe::None, 1, 0, 30);
  if (in.space == Space::Local && classOf(in.op) == OpClass::Memory)
    return shuffle(std::max(1.0F, float(in.count * bitsOf(in.type)) / 32), float(card.l1Latency));

  MachineOp op{.action = actionOf(in), .releases = releasesBeyondCta(in)};
  if ((op.action >= Action::LoadShared && op.action <= Action::AsyncCopy) || in.op == Op::StAsync ||
      in.op == Op::RedAsync)
    op.pipe = Pipe::LoadStore;
  bool strong = in.order != Order::Weak && in.scope != Scope::Cta;
  // .L1::no_allocate still hits in L1.
  op.bypassesL1 = strong || in.op == Op::Prefetch ||
                  (in.has(Flag::BypassL1) && in.form.find("no_allocate") == std::string::npos);
  op.polls = strong && mayBeGlobal(in.space) && (in.op != Op::Atom || polls(in));
  // Their operands must first be moved to uniform registers.
  if (in.op >= Op::Bulk && in.op <= Op::BulkPrefetchTensor)
    op.instructions = op.issueCycles = 10;
  if (op.action >= Action::MbarrierInit && op.action <= Action::Fence)
    op.instructions = op.issueCycles = 2;
  // A wgmma carries its own commit, and a converged warp needs no instruction to meet.
  if (in.op == Op::WgmmaCommit || in.op == Op::WarpSync)
    op.instructions = op.issueCycles = 0;
  return op;
}

} // namespace kix::sim::timing
