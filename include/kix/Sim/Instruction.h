// One decoded PTX instruction.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace kix::sim {

constexpr int kLanes = 32;
/// Bit i stands for lane i.
using LaneMask = uint32_t;
constexpr LaneMask kAllLanes = ~LaneMask{0};

// clang-format off
/// Grouped by OpClass, in its order.
enum class Op : uint8_t {
  // Arithmetic: each lane's results depend on its own sources alone.
  Mov, Pack, Unpack, Cvt, CvtPack, Cvta, Isspacep, Mapa, Getctarank, Createpolicy, ReadClock,
  Add, Sub, Addc, Subc, Madc, Mul, Mad, Fma, Mul24, Mad24, Sad, Div, Rem, Abs, Neg, Min, Max,
  Dp4a, Dp2a, Popc, Clz, Bfind, Fns, Brev, Bfe, Bfi, Bmsk, Szext,
  And, Or, Xor, Not, Cnot, Lop3, Shl, Shr, Shf, Prmt,
  Setp, Set, Selp, Slct, Testp, Copysign,
  Rcp, Sqrt, Rsqrt, Sin, Cos, Lg2, Ex2, Tanh,
  // Collective: lanes exchange values.
  Shfl, Vote, Match, Redux, Elect, Activemask, Movmatrix,
  // Memory.
  Ld, St, Atom, Red, Ldmatrix, Stmatrix, Prefetch, Discard, TensormapReplace, TensormapCopy,
  // Copy: asynchronous.
  CpAsync, CpAsyncCommit, CpAsyncWait, CpAsyncArrive,
  Bulk, BulkTensor, BulkPrefetch, BulkPrefetchTensor, BulkCommit, BulkWait, StAsync, RedAsync,
  // Tensor.
  Mma, Wgmma, WgmmaFence, WgmmaCommit, WgmmaWait,
  // Sync.
  WarpSync, BarSync, BarArrive, BarRed, ClusterArrive, ClusterWait,
  MbarrierInit, MbarrierInval, MbarrierArrive, MbarrierExpect, MbarrierComplete,
  MbarrierTestWait, MbarrierTryWait, MbarrierPendingCount,
  Fence, FenceProxyAsync, FenceOther, GridWait, GridLaunchDependents, Setmaxnreg,
  // Control. Calls are inlined, so a function's `ret` is a Bra.
  Bra, Brx, Exit, Trap, Nanosleep, Nop,
};
// clang-format on

enum class OpClass : uint8_t { Arithmetic, Collective, Memory, Copy, Tensor, Sync, Control };

constexpr OpClass classOf(Op op) {
  return op < Op::Shfl       ? OpClass::Arithmetic
         : op < Op::Ld       ? OpClass::Collective
         : op < Op::CpAsync  ? OpClass::Memory
         : op < Op::Mma      ? OpClass::Copy
         : op < Op::WarpSync ? OpClass::Tensor
         : op < Op::Bra      ? OpClass::Sync
                             : OpClass::Control;
}

// clang-format off
enum class Type : uint8_t {
  None, Pred, B1, B8, B16, B32, B64, B128, U2, U4, U8, U16, U32, U64,
  S2, S4, S8, S16, S32, S64, U16x2, S16x2,
  F16, BF16, TF32, F32, F64, E4M3, E5M2, F16x2, BF16x2, E4M3x2, E5M2x2,
};
// clang-format on

int bitsOf(Type type);
constexpr bool isFloat(Type type) { return type >= Type::F16; }
constexpr bool isSigned(Type type) {
  return (type >= Type::S2 && type <= Type::S64) || type == Type::S16x2;
}
/// F16 for F16x2, and so on. Any other type is its own element.
Type elementOf(Type type);

/// Shared is the CTA's own window; SharedCluster reaches the other CTAs' too.
enum class Space : uint8_t { Generic, Global, Shared, SharedCluster, Local, Const, Param };
enum class Rounding : uint8_t { Default, Nearest, Zero, Down, Up, NearestAway };
// clang-format off
enum class Compare : uint8_t {
  Eq, Ne, Lt, Le, Gt, Ge, Equ, Neu, Ltu, Leu, Gtu, Geu, Num, Nan,
};
// clang-format on
/// What an atomic, a reduction or a comparison combines with.
enum class Combine : uint8_t { None, And, Or, Xor, Add, Min, Max, Inc, Dec, Exch, Cas, Popc };
/// `volatile` is Relaxed at System scope. Defaults are filled in.
enum class Order : uint8_t { Weak, Relaxed, Acquire, Release, AcquireRelease };
enum class Scope : uint8_t { Cta, Cluster, Gpu, System };

// clang-format off
/// Modifiers that exclude one another within an instruction.
enum class Mode : uint8_t {
  None, Lo, Hi, Wide,                                            // mul, mad, dp2a, clocks
  Left, Right,                                                   // shf
  Up, Down, Butterfly, Index,                                    // shfl
  All, Any, Uniform, Ballot,                                     // vote, match
  Forward4, Backward4, Replicate8, EdgeLeft, EdgeRight, Replicate16, // prmt
  Finite, Infinite, Number, NotANumber, Normal, Subnormal,       // testp
  GlobalAddress, Rank, BoxDim, GlobalDim, GlobalStride, ElementStride, // tensormap.replace
  ElementType, Interleave, Swizzle, FillMode,
};
// clang-format on

// clang-format off
enum class Flag : uint8_t {
  Ftz, Sat, SatFinite, Relu, NaN, XorSign, Abs, Approx, Full,
  ToInteger,   ///< .rni, .rzi, .rmi, .rpi
  CarryOut, Clamp, ShiftAmount,
  To,          ///< cvta.to
  Aligned, Transpose,
  NonCoherent, ///< ld.global.nc
  BypassL1,    ///< .cg, .cv, .L1::no_allocate
  EvictFirst,  ///< .cs, .lu, .L2::evict_first
  EvictLast, CacheHint, Volatile, Multicast, Tensormap,
  Read,        ///< cp.async.bulk.wait_group.read
  WaitAll,     ///< cp.async.wait_all
  ExpectBytes, Drop, NoComplete, NoIncrement, Parity,
  Increase,    ///< setmaxnreg.inc
  RegisterA,   ///< A wgmma whose A is in registers.
  Sparse,      ///< A product whose A holds half of each row.
  Im2col,      ///< .im2col and .im2col_no_offs
  ZeroesFill,  ///< fma.oob
  TooDeep,     ///< A Trap in place of a recursive call that is not inlined.
  Nanoseconds, ///< ReadClock of %globaltimer.
};
// clang-format on

struct Operand {
  enum Kind : uint8_t { None, Register, Predicate, Constant };
  Kind kind = None; ///< None is the sink `_`, or an optional operand left out.
  bool negated = false;
  /// Of each lane's storage: 4 or 8. Narrower values lie in the low bits.
  uint8_t bytes = 4;
  /// A register's or predicate's number, below Kernel::registerCount. A special register or the
  /// address of a shared variable is a register that is set before the first instruction.
  uint32_t id = 0;
  /// Where it is stored. Registers that are never live together share a slot.
  uint32_t slot = 0;
  uint64_t value = 0; ///< A constant's bits.

  bool isVariable() const { return kind == Register || kind == Predicate; }
};

struct Address {
  Operand base;
  int64_t offset = 0;
};

class Warp;
struct Instruction;
using Handler = void (*)(Warp &, const Instruction &, LaneMask);

/// Operands keep PTX's order within `results`, `sources` and `addresses`, with vectors flattened.
/// A tensor copy's coordinates are its first sources, and any im2col offsets follow. A wgmma's
/// accumulators are its results, and are also in `reads`.
struct Instruction {
  Handler execute = nullptr;
  Op op = Op::Nop;
  /// In PTX's order: the result and the source of cvt and set; D, A, B and C of a product.
  Type type = Type::None, type2 = Type::None, type3 = Type::None, type4 = Type::None;
  /// A copy goes to `space` from `sourceSpace`. A proxy fence of every space has Generic.
  Space space = Space::Generic, sourceSpace = Space::Generic;
  Rounding rounding = Rounding::Default;
  Compare compare = Compare::Eq;
  Combine combine = Combine::None;
  Order order = Order::Weak;
  Scope scope = Scope::Gpu;
  Mode mode = Mode::None;
  /// The length of a vector, the matrices of ldmatrix and stmatrix, or a tensor copy's rank.
  uint8_t count = 1;
  uint16_t m = 0, n = 0, k = 0;
  uint64_t flags = 0;

  Operand guard;
  std::vector<Operand> results;
  std::vector<Operand> sources;
  std::vector<Address> addresses;
  std::vector<uint32_t> targets; ///< Indices of the instructions that a branch may go to.

  /// The ids of every register and predicate read (the guard too), and written.
  std::vector<uint32_t> reads;
  std::vector<uint32_t> writes;

  uint32_t index = 0; ///< In Kernel::code.
  /// Diverged lanes at the lowest rank run first, which makes them meet again.
  uint32_t rank = 0;
  int line = 0;
  std::string form; ///< The opcode with its modifiers, as written.

  bool has(Flag flag) const { return flags >> static_cast<int>(flag) & 1; }
  void set(Flag flag) { flags |= uint64_t{1} << static_cast<int>(flag); }
};

} // namespace kix::sim
