// The instructions that the simulator knows, with the modifiers and operands of each.
#include "Syntax.h"

namespace kix::sim {
namespace {

struct TypeInfo {
  std::string_view name;
  int bits;
};

// clang-format off
/// In the order of Type.
constexpr TypeInfo kTypes[] = {
    {"", 0}, {"pred", 1}, {"b1", 1}, {"b8", 8}, {"b16", 16}, {"b32", 32}, {"b64", 64},
    {"b128", 128}, {"u2", 2}, {"u4", 4}, {"u8", 8}, {"u16", 16}, {"u32", 32}, {"u64", 64},
    {"s2", 2}, {"s4", 4}, {"s8", 8}, {"s16", 16}, {"s32", 32}, {"s64", 64}, {"u16x2", 32},
    {"s16x2", 32}, {"f16", 16}, {"bf16", 16}, {"tf32", 32}, {"f32", 32}, {"f64", 64}, {"e4m3", 8},
    {"e5m2", 8}, {"f16x2", 32}, {"bf16x2", 32}, {"e4m3x2", 16}, {"e5m2x2", 16}};
// clang-format on

} // namespace

int bitsOf(Type type) { return kTypes[static_cast<int>(type)].bits; }

Type elementOf(Type type) {
  switch (type) {
  case Type::U16x2:
    return Type::U16;
  case Type::S16x2:
    return Type::S16;
  case Type::F16x2:
    return Type::F16;
  case Type::BF16x2:
    return Type::BF16;
  case Type::E4M3x2:
    return Type::E4M3;
  case Type::E5M2x2:
    return Type::E5M2;
  default:
    return type;
  }
}

namespace ptx {
namespace {

/// Operand letters. Those after `?` may be left out.
///   d result of the type     e the same, then an optional |predicate    p predicate result(s)
///   s source of the type     t source of the second type     x source of the result's width
///   u 32-bit source          w 64-bit source                 q predicate source
///   y u or q                 i constant                      l label
///   D, S a vector of results or sources, or one              a address
///   T tensor map and coordinates
/// In `modifiers`, a capitalised word stands for a group.
struct Opcode {
  std::string_view mnemonic;
  Op op;
  std::string_view operands;
  int types;
  std::string_view modifiers;
};

// clang-format off
const std::map<std::string_view, std::string_view> kGroups = {
    {"Bits", "b16 b32 b64"},
    {"Int", "u16 u32 u64 s16 s32 s64"},
    {"Half", "f16 bf16 f16x2 bf16x2"},
    {"Float", "f32 f64 ftz"},
    {"Data", "Bits Int b8 u8 s8 b128 f32 f64 v2 v4 v8"},
    {"Round", "rn rz rm rp"},
    {"Compare", "eq ne lt le gt ge lo ls hi hs equ neu ltu leu gtu geu num nan and or xor"},
    {"Shared", "shared shared::cta"},
    {"AnyShared", "Shared shared::cluster"},
    {"Spaces", "AnyShared global local const param param::entry param::func"},
    {"Scope", "cta cluster gpu sys"},
    {"Cache", "ca cg cs lu cv wb wt L1::evict_normal L1::evict_unchanged L1::evict_first "
              "L1::evict_last L1::no_allocate L2::cache_hint L2::64B L2::128B L2::256B"},
    {"Policy", "L2::evict_last L2::evict_normal L2::evict_first L2::evict_unchanged"},
    {"Reduce", "and or xor add inc dec min max b32 b64 u32 u64 s32 s64"},
    {"Atomic", "Reduce Half f32 f64 noftz v2 v4 v8 global AnyShared Scope relaxed release "
               "L2::cache_hint"},
    {"Bulk", "AnyShared global mbarrier::complete_tx::bytes bulk_group L2::cache_hint"},
    {"Rank", "1d 2d 3d 4d 5d tile"},
    {"Arrive", "AnyShared b64 release relaxed cta cluster expect_tx noComplete"},
    {"Wait", "Shared b64 acquire relaxed cta cluster parity"},
    {"Product", "sp sync aligned f16 bf16 tf32 f32 e4m3 e5m2 u8 s8 s32 b1 satfinite and popc"},
};

constexpr Opcode kOpcodes[] = {
    {"mov", Op::Mov, "DS", 1, "Bits Int b128 f32 f64 pred"},
    {"cvt", Op::Cvt, "dt", 2, "Int u8 s8 Half Float tf32 e4m3x2 e5m2x2 Round rna rni rzi rmi rpi "
                              "sat satfinite relu"},
    {"cvt.pack", Op::CvtPack, "duu?u", -1, "sat u16 s16 u8 s8 u4 s4 u2 s2 s32 b32"},
    {"cvta", Op::Cvta, "ds", 1, "to Spaces u32 u64"},
    {"isspacep", Op::Isspacep, "pw", 0, "Spaces"},
    {"mapa", Op::Mapa, "dsu", 1, "shared::cluster u32 u64"},
    {"getctarank", Op::Getctarank, "ds", 1, "shared::cluster u32 u64"},
    {"createpolicy.fractional", Op::Createpolicy, "d?u", 1, "Policy b64"},
    {"createpolicy.range", Op::Createpolicy, "dauu", 1, "Policy global b64"},
    {"createpolicy.cvt", Op::Createpolicy, "dw", 1, "L2 b64"},
    {"add", Op::Add, "dss", 1, "Int u16x2 s16x2 Half Float Round sat cc"},
    {"sub", Op::Sub, "dss", 1, "Int Half Float Round sat cc"},
    {"addc", Op::Addc, "dss", 1, "Int cc"},
    {"subc", Op::Subc, "dss", 1, "Int cc"},
    {"madc", Op::Madc, "dsss", 1, "Int lo hi cc"},
    {"mul", Op::Mul, "dss", 1, "Int lo hi wide Half Float Round sat"},
    {"mad", Op::Mad, "dssx", 1, "Int lo hi wide Float Round sat cc"},
    {"fma", Op::Fma, "dsss", 1, "Half Float Round sat relu oob"},
    {"mul24", Op::Mul24, "dss", 1, "u32 s32 lo hi"},
    {"mad24", Op::Mad24, "dsss", 1, "u32 s32 lo hi sat"},
    {"sad", Op::Sad, "dsss", 1, "Int"},
    {"div", Op::Div, "dss", 1, "Int Float Round approx full"},
    {"rem", Op::Rem, "dss", 1, "Int"},
    {"abs", Op::Abs, "ds", 1, "s16 s32 s64 Half Float"},
    {"neg", Op::Neg, "ds", 1, "s16 s32 s64 Half Float"},
    {"min", Op::Min, "dss", 1, "Int u16x2 s16x2 Half Float relu NaN xorsign abs"},
    {"max", Op::Max, "dss", 1, "Int u16x2 s16x2 Half Float relu NaN xorsign abs"},
    {"dp4a", Op::Dp4a, "duuu", 2, "u32 s32"},
    {"dp2a", Op::Dp2a, "duuu", 2, "u32 s32 lo hi"},
    {"popc", Op::Popc, "ds", 1, "b32 b64"},
    {"clz", Op::Clz, "ds", 1, "b32 b64"},
    {"bfind", Op::Bfind, "ds", 1, "u32 u64 s32 s64 shiftamt"},
    {"fns", Op::Fns, "duuu", 1, "b32"},
    {"brev", Op::Brev, "ds", 1, "b32 b64"},
    {"bfe", Op::Bfe, "dsuu", 1, "u32 u64 s32 s64"},
    {"bfi", Op::Bfi, "dssuu", 1, "b32 b64"},
    {"bmsk", Op::Bmsk, "duu", 1, "b32 clamp wrap"},
    {"szext", Op::Szext, "dsu", 1, "u32 s32 clamp wrap"},
    {"and", Op::And, "dss", 1, "Bits pred"},
    {"or", Op::Or, "dss", 1, "Bits pred"},
    {"xor", Op::Xor, "dss", 1, "Bits pred"},
    {"not", Op::Not, "ds", 1, "Bits pred"},
    {"cnot", Op::Cnot, "ds", 1, "Bits"},
    {"lop3", Op::Lop3, "esssi", 1, "b32 and or"},
    {"shl", Op::Shl, "dsu", 1, "Bits"},
    {"shr", Op::Shr, "dsu", 1, "Bits Int"},
    {"shf", Op::Shf, "dssu", 1, "b32 l r clamp wrap"},
    {"prmt", Op::Prmt, "dsss", 1, "b32 f4e b4e rc8 ecl ecr rc16"},
    {"setp", Op::Setp, "pss", 1, "Bits Int Half Float Compare"},
    {"set", Op::Set, "dtt", 2, "Bits Int Half Float Compare"},
    {"selp", Op::Selp, "dssq", 1, "Bits Int f32 f64"},
    {"slct", Op::Slct, "dsst", 2, "Bits Int Float"},
    {"testp", Op::Testp, "ps", 1, "f32 f64 finite infinite number notanumber normal subnormal"},
    {"copysign", Op::Copysign, "dss", 1, "f32 f64"},
    {"rcp", Op::Rcp, "ds", 1, "Float Round approx"},
    {"sqrt", Op::Sqrt, "ds", 1, "Float Round approx"},
    {"rsqrt.approx", Op::Rsqrt, "ds", 1, "Float"},
    {"sin.approx", Op::Sin, "ds", 1, "f32 ftz"},
    {"cos.approx", Op::Cos, "ds", 1, "f32 ftz"},
    {"lg2.approx", Op::Lg2, "ds", 1, "f32 ftz"},
    {"ex2.approx", Op::Ex2, "ds", 1, "f32 ftz Half"},
    {"tanh.approx", Op::Tanh, "ds", 1, "f32 Half"},

    {"shfl", Op::Shfl, "esuuu", 1, "sync b32 up down bfly idx"},
    {"vote", Op::Vote, "dqu", 1, "sync pred b32 all any uni ballot"},
    {"match", Op::Match, "esu", 1, "sync b32 b64 all any"},
    {"redux", Op::Redux, "dsu", 1, "sync add min max and or xor u32 s32 b32"},
    {"elect.sync", Op::Elect, "eu", 0, ""},
    {"activemask", Op::Activemask, "d", 1, "b32"},
    {"movmatrix", Op::Movmatrix, "du", 1, "sync aligned m8n8 trans b16"},

    {"ld", Op::Ld, "Da", 1, "Data Spaces Cache Scope weak volatile relaxed acquire mmio nc"},
    {"ldu", Op::Ld, "Da", 1, "Data global"},
    {"st", Op::St, "aS", 1, "Data Spaces Cache Scope weak volatile relaxed release mmio"},
    {"atom", Op::Atom, "DaS", 1, "Atomic acquire acq_rel exch cas b16 b128"},
    {"red", Op::Red, "aS", 1, "Atomic"},
    {"ldmatrix", Op::Ldmatrix, "Da", 1, "sync aligned m8n8 x1 x2 x4 trans Shared b16"},
    {"stmatrix", Op::Stmatrix, "aS", 1, "sync aligned m8n8 x1 x2 x4 trans Shared b16"},
    {"prefetch", Op::Prefetch, "a", 0, "global local const param L1 L2 Policy tensormap"},
    {"prefetchu", Op::Prefetch, "a", 0, "L1"},
    {"applypriority", Op::Nop, "ai", 0, "global L2::evict_normal"},
    {"discard", Op::Discard, "ai", 0, "global L2"},
    {"tensormap.replace.tile", Op::TensormapReplace, "as?s", 1,
     "global Shared b1024 b32 b64 global_address rank box_dim global_dim global_stride "
     "element_stride elemtype interleave_layout swizzle_mode fill_mode"},
    {"tensormap.cp_fenceproxy", Op::TensormapCopy, "aai", 0,
     "global Shared tensormap::generic release Scope sync aligned"},

    {"cp.async", Op::CpAsync, "aai?yw", 0, "Shared global Cache"},
    {"cp.async.commit_group", Op::CpAsyncCommit, "", 0, ""},
    {"cp.async.wait_group", Op::CpAsyncWait, "i", 0, ""},
    {"cp.async.wait_all", Op::CpAsyncWait, "", 0, ""},
    {"cp.async.mbarrier.arrive", Op::CpAsyncArrive, "a", 1, "noinc Shared b64"},
    {"cp.async.bulk", Op::Bulk, "aau", 0, "Bulk multicast::cluster"},
    {"cp.reduce.async.bulk", Op::Bulk, "aau", 1, "Bulk Reduce f16 bf16 f32 f64 noftz"},
    {"cp.async.bulk.tensor", Op::BulkTensor, "", 0, "Bulk Rank multicast::cluster im2col im2col_no_offs"},
    {"cp.reduce.async.bulk.tensor", Op::BulkTensor, "", 0, "Bulk Rank Reduce im2col_no_offs"},
    {"cp.async.bulk.prefetch", Op::BulkPrefetch, "au", 0, "L2 global L2::cache_hint"},
    {"cp.async.bulk.prefetch.tensor", Op::BulkPrefetchTensor, "T", 0,
     "Rank im2col L2 global L2::cache_hint"},
    {"cp.async.bulk.commit_group", Op::BulkCommit, "", 0, ""},
    {"cp.async.bulk.wait_group", Op::BulkWait, "i", 0, "read"},
    {"st.async", Op::StAsync, "aSa", 1,
     "weak cluster shared::cluster mbarrier::complete_tx::bytes Data"},
    {"red.async", Op::RedAsync, "aSa", 1,
     "relaxed cluster shared::cluster mbarrier::complete_tx::bytes Reduce"},

    {"mma", Op::Mma, "DSSS", 4, "Product sp::ordered_metadata row col f64 u4 s4 xor Round"},
    {"wgmma.mma_async", Op::Wgmma, "DSwy?iiii", 3, "Product"},
    {"wgmma.fence", Op::WgmmaFence, "", 0, "sync aligned"},
    {"wgmma.commit_group", Op::WgmmaCommit, "", 0, "sync aligned"},
    {"wgmma.wait_group", Op::WgmmaWait, "i", 0, "sync aligned"},

    {"bar.warp.sync", Op::WarpSync, "u", 0, ""},
    {"barrier.sync", Op::BarSync, "u?u", 0, "aligned"},
    {"barrier.arrive", Op::BarArrive, "uu", 0, "aligned"},
    {"barrier.red", Op::BarRed, "duy?q", 1, "aligned popc and or u32 pred"},
    {"barrier.cluster.arrive", Op::ClusterArrive, "", 0, "release relaxed aligned"},
    {"barrier.cluster.wait", Op::ClusterWait, "", 0, "acquire aligned"},
    {"mbarrier.init", Op::MbarrierInit, "au", 1, "Shared b64"},
    {"mbarrier.inval", Op::MbarrierInval, "a", 1, "Shared b64"},
    {"mbarrier.arrive", Op::MbarrierArrive, "da?u", 1, "Arrive"},
    {"mbarrier.arrive_drop", Op::MbarrierArrive, "da?u", 1, "Arrive"},
    {"mbarrier.expect_tx", Op::MbarrierExpect, "au", 1, "AnyShared b64 relaxed cta cluster"},
    {"mbarrier.complete_tx", Op::MbarrierComplete, "au", 1, "AnyShared b64 relaxed cta cluster"},
    {"mbarrier.test_wait", Op::MbarrierTestWait, "pas", 1, "Wait"},
    {"mbarrier.try_wait", Op::MbarrierTryWait, "pas?u", 1, "Wait"},
    {"mbarrier.pending_count", Op::MbarrierPendingCount, "ds", 1, "b64"},
    {"fence", Op::Fence, "", 0, "sc acq_rel acquire release Scope sync_restrict::shared::cta "
                                "sync_restrict::shared::cluster"},
    {"membar", Op::Fence, "", 0, "cta gl sys"},
    {"fence.proxy.async", Op::FenceProxyAsync, "", 0, "global AnyShared"},
    {"fence.proxy.async::generic", Op::FenceProxyAsync, "", 0,
     "acquire release cluster sync_restrict::shared::cta sync_restrict::shared::cluster"},
    {"fence.proxy.alias", Op::FenceOther, "", 0, ""},
    {"membar.proxy.alias", Op::FenceOther, "", 0, ""},
    {"fence.proxy.tensormap::generic", Op::FenceOther, "?ai", 0, "acquire release Scope"},
    {"fence.mbarrier_init", Op::FenceOther, "", 0, "release cluster"},
    {"griddepcontrol.wait", Op::GridWait, "", 0, ""},
    {"griddepcontrol.launch_dependents", Op::GridLaunchDependents, "", 0, ""},
    {"setmaxnreg.inc", Op::Setmaxnreg, "i", 1, "sync aligned u32"},
    {"setmaxnreg.dec", Op::Setmaxnreg, "i", 1, "sync aligned u32"},

    {"bra", Op::Bra, "l", 0, "uni"},
    {"brx.idx", Op::Brx, "ul", 0, "uni"},
    {"ret", Op::Exit, "", 0, "uni"},
    {"exit", Op::Exit, "", 0, ""},
    {"trap", Op::Trap, "", 0, ""},
    {"brkpt", Op::Trap, "", 0, ""},
    {"nanosleep", Op::Nanosleep, "u", 1, "u32"},
    {"pmevent", Op::Nop, "i", 0, "mask"},
};

template <typename Value>
using Names = std::map<std::string_view, Value>;

const Names<Space> kSpaces = {
    {"global", Space::Global}, {"shared", Space::Shared}, {"shared::cta", Space::Shared},
    {"shared::cluster", Space::SharedCluster}, {"local", Space::Local}, {"const", Space::Const},
    {"param", Space::Param}, {"param::entry", Space::Param}, {"param::func", Space::Param}};
const Names<Rounding> kRoundings = {
    {"rn", Rounding::Nearest}, {"rz", Rounding::Zero}, {"rm", Rounding::Down},
    {"rp", Rounding::Up}, {"rna", Rounding::NearestAway}, {"rni", Rounding::Nearest},
    {"rzi", Rounding::Zero}, {"rmi", Rounding::Down}, {"rpi", Rounding::Up}};
const Names<Compare> kCompares = {
    {"eq", Compare::Eq}, {"ne", Compare::Ne}, {"lt", Compare::Lt}, {"le", Compare::Le},
    {"gt", Compare::Gt}, {"ge", Compare::Ge}, {"lo", Compare::Lt}, {"ls", Compare::Le},
    {"hi", Compare::Gt}, {"hs", Compare::Ge}, {"equ", Compare::Equ}, {"neu", Compare::Neu},
    {"ltu", Compare::Ltu}, {"leu", Compare::Leu}, {"gtu", Compare::Gtu}, {"geu", Compare::Geu},
    {"num", Compare::Num}, {"nan", Compare::Nan}};
const Names<Combine> kCombines = {
    {"and", Combine::And}, {"or", Combine::Or}, {"xor", Combine::Xor}, {"add", Combine::Add},
    {"min", Combine::Min}, {"max", Combine::Max}, {"inc", Combine::Inc}, {"dec", Combine::Dec},
    {"exch", Combine::Exch}, {"cas", Combine::Cas}, {"popc", Combine::Popc}};
const Names<Order> kOrders = {
    {"relaxed", Order::Relaxed}, {"volatile", Order::Relaxed}, {"acquire", Order::Acquire},
    {"release", Order::Release}, {"acq_rel", Order::AcquireRelease}};
const Names<Scope> kScopes = {
    {"cta", Scope::Cta}, {"cluster", Scope::Cluster}, {"gpu", Scope::Gpu}, {"gl", Scope::Gpu},
    {"sys", Scope::System}, {"volatile", Scope::System}};
const Names<Mode> kModes = {
    {"lo", Mode::Lo}, {"hi", Mode::Hi}, {"wide", Mode::Wide}, {"l", Mode::Left},
    {"r", Mode::Right}, {"up", Mode::Up}, {"down", Mode::Down}, {"bfly", Mode::Butterfly},
    {"idx", Mode::Index}, {"all", Mode::All}, {"any", Mode::Any}, {"uni", Mode::Uniform},
    {"ballot", Mode::Ballot}, {"f4e", Mode::Forward4}, {"b4e", Mode::Backward4},
    {"rc8", Mode::Replicate8}, {"ecl", Mode::EdgeLeft}, {"ecr", Mode::EdgeRight},
    {"rc16", Mode::Replicate16}, {"finite", Mode::Finite}, {"infinite", Mode::Infinite},
    {"number", Mode::Number}, {"notanumber", Mode::NotANumber}, {"normal", Mode::Normal},
    {"subnormal", Mode::Subnormal}, {"global_address", Mode::GlobalAddress}, {"rank", Mode::Rank},
    {"box_dim", Mode::BoxDim}, {"global_dim", Mode::GlobalDim},
    {"global_stride", Mode::GlobalStride}, {"element_stride", Mode::ElementStride},
    {"elemtype", Mode::ElementType}, {"interleave_layout", Mode::Interleave},
    {"swizzle_mode", Mode::Swizzle}, {"fill_mode", Mode::FillMode}};
const Names<uint8_t> kCounts = {
    {"v2", 2}, {"v4", 4}, {"v8", 8}, {"x2", 2}, {"x4", 4}, {"2d", 2}, {"3d", 3}, {"4d", 4},
    {"5d", 5}};
const Names<Flag> kFlags = {
    {"ftz", Flag::Ftz}, {"sat", Flag::Sat}, {"satfinite", Flag::SatFinite}, {"relu", Flag::Relu},
    {"NaN", Flag::NaN}, {"xorsign", Flag::XorSign}, {"abs", Flag::Abs}, {"approx", Flag::Approx},
    {"full", Flag::Full}, {"rni", Flag::ToInteger}, {"rzi", Flag::ToInteger},
    {"rmi", Flag::ToInteger}, {"rpi", Flag::ToInteger}, {"cc", Flag::CarryOut},
    {"clamp", Flag::Clamp}, {"shiftamt", Flag::ShiftAmount}, {"to", Flag::To},
    {"aligned", Flag::Aligned}, {"trans", Flag::Transpose}, {"nc", Flag::NonCoherent},
    {"cg", Flag::BypassL1}, {"cv", Flag::BypassL1}, {"L1::no_allocate", Flag::BypassL1},
    {"cs", Flag::EvictFirst}, {"lu", Flag::EvictFirst}, {"L2::evict_first", Flag::EvictFirst},
    {"L2::evict_last", Flag::EvictLast}, {"L2::cache_hint", Flag::CacheHint},
    {"volatile", Flag::Volatile}, {"multicast::cluster", Flag::Multicast},
    {"tensormap", Flag::Tensormap}, {"read", Flag::Read}, {"wait_all", Flag::WaitAll},
    {"expect_tx", Flag::ExpectBytes}, {"arrive_drop", Flag::Drop},
    {"noComplete", Flag::NoComplete}, {"noinc", Flag::NoIncrement}, {"parity", Flag::Parity},
    {"sp", Flag::Sparse}, {"sp::ordered_metadata", Flag::Sparse}, {"im2col", Flag::Im2col},
    {"im2col_no_offs", Flag::Im2col}, {"oob", Flag::ZeroesFill}};
// clang-format on

bool allows(std::string_view modifiers, std::string_view word) {
  return std::ranges::any_of(split(modifiers, ' '), [&](std::string_view allowed) {
    auto group = kGroups.find(allowed);
    return group == kGroups.end() ? allowed == word : allows(group->second, word);
  });
}

template <typename Value>
bool lookUp(const Names<Value> &names, std::string_view word, Value &value) {
  auto found = names.find(word);
  if (found != names.end())
    value = found->second;
  return found != names.end();
}

/// The longest mnemonic that `form` starts with.
const Opcode *findOpcode(std::string_view form) {
  const Opcode *best = nullptr;
  for (const Opcode &opcode : kOpcodes) {
    size_t size = opcode.mnemonic.size();
    if (form.starts_with(opcode.mnemonic) && (form.size() == size || form[size] == '.') &&
        (!best || size > best->mnemonic.size()))
      best = &opcode;
  }
  return best;
}

void setDefaultOrder(Instruction &in) {
  auto set = [&](Order order, Scope scope) {
    std::tie(in.order, in.scope) = std::pair(order, scope);
  };
  if (in.op == Op::Atom || in.op == Op::Red)
    set(Order::Relaxed, Scope::Gpu);
  else if (in.op == Op::Fence)
    set(Order::AcquireRelease, Scope::Gpu);
  else if (in.op == Op::MbarrierArrive)
    set(Order::Release, Scope::Cta);
  else if (in.op == Op::MbarrierTestWait || in.op == Op::MbarrierTryWait)
    set(Order::Acquire, Scope::Cta);
  else if (in.op == Op::ClusterArrive)
    set(Order::Release, Scope::Cluster);
}

void applyModifier(Instruction &in, std::string_view word) {
  lookUp(kRoundings, word, in.rounding);
  lookUp(kOrders, word, in.order);
  lookUp(kScopes, word, in.scope);
  lookUp(kCounts, word, in.count);
  if (in.op == Op::Setp || in.op == Op::Set)
    lookUp(kCompares, word, in.compare);
  else
    lookUp(kModes, word, in.mode);
  // In "and.popc" the first word is the one that varies.
  if (in.combine == Combine::None)
    lookUp(kCombines, word, in.combine);
  if (Flag flag{}; lookUp(kFlags, word, flag))
    in.set(flag);
  if (Space space{}; lookUp(kSpaces, word, space))
    (in.space == Space::Generic ? in.space : in.sourceSpace) = space;
}

bool needsMode(const Instruction &in) {
  if (in.op == Op::Mul || in.op == Op::Mad)
    return !isFloat(in.type);
  return in.op == Op::Shf || in.op == Op::Shfl || in.op == Op::Vote || in.op == Op::Match ||
         in.op == Op::Testp || in.op == Op::TensormapReplace;
}

bool needsCombine(const Instruction &in) {
  return in.op == Op::Atom || in.op == Op::Red || in.op == Op::RedAsync || in.op == Op::Redux ||
         in.op == Op::BarRed || in.form.starts_with("cp.reduce");
}

bool hasValidSpaces(const Instruction &in) {
  auto isShared = [](Space space) {
    return space == Space::Shared || space == Space::SharedCluster;
  };
  if (in.has(Flag::Multicast) && in.sourceSpace != Space::Global)
    return false;
  // Only a store goes without offsets.
  if (in.has(Flag::Im2col) &&
      (in.sourceSpace == Space::Shared) != (in.form.find("no_offs") != std::string::npos))
    return false;
  if (in.op == Op::CpAsync)
    return in.space == Space::Shared && in.sourceSpace == Space::Global;
  if (in.op == Op::Bulk && in.space == Space::SharedCluster && in.sourceSpace == Space::Shared)
    return true;
  if (in.op == Op::Bulk || in.op == Op::BulkTensor)
    return (in.space == Space::Global && in.sourceSpace == Space::Shared) ||
           (isShared(in.space) && in.sourceSpace == Space::Global && in.combine == Combine::None);
  return in.op == Op::TensormapCopy || in.sourceSpace == Space::Generic;
}

/// The operands that modifiers add to an opcode's own.
std::string operandsOf(const Instruction &in, const Opcode &opcode) {
  std::string operands(opcode.operands);
  bool toShared = in.space != Space::Global;
  if (in.op == Op::BulkTensor)
    operands = toShared ? "aT" : "Ta";
  if ((in.op == Op::Bulk || in.op == Op::BulkTensor) && toShared)
    operands += 'a';
  if (in.has(Flag::Im2col) && in.sourceSpace != Space::Shared)
    operands += 'S';
  if (in.has(Flag::Multicast))
    operands += 'u';
  // The metadata, and which threads give it.
  if (in.has(Flag::Sparse))
    operands.insert(in.op == Op::Mma ? operands.size() : operands.find('y'), "ui");
  if ((in.op == Op::Setp || in.op == Op::Set || in.op == Op::Lop3) && in.combine != Combine::None)
    operands += 'q';
  if (in.op == Op::Cvt && elementOf(in.type) != in.type && in.type2 == Type::F32)
    operands += 't';
  if (in.combine == Combine::Cas)
    operands += 'S';
  if (in.has(Flag::CacheHint) && in.op != Op::CpAsync)
    operands += "?w";
  return operands;
}

} // namespace

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> words;
  for (size_t start = 0; start <= text.size() && !text.empty();) {
    size_t end = std::min(text.find(separator, start), text.size());
    words.push_back(text.substr(start, end - start));
    start = end + 1;
  }
  return words;
}

std::optional<Type> parseType(std::string_view name) {
  for (size_t index = 1; index < std::size(kTypes); ++index)
    if (kTypes[index].name == name)
      return static_cast<Type>(index);
  return std::nullopt;
}

std::string decodeOpcode(Instruction &in) {
  auto refuse = [&](const std::string &why) {
    failAt(in.line, "unknown instruction '", in.form, "'", why);
  };
  // bar{.cta}.X is barrier{.cta}.X.aligned.
  std::string form = in.form;
  for (std::string_view prefix : {"barrier.cta.", "bar.cta.", "bar."})
    if (form.starts_with(prefix) && form != "bar.warp.sync")
      form = "barrier." + form.substr(prefix.size());
  const Opcode *opcode = findOpcode(form);
  if (!opcode)
    refuse("");
  in.op = opcode->op;
  setDefaultOrder(in);
  if (opcode->mnemonic == "setmaxnreg.inc")
    in.set(Flag::Increase);
  for (Flag flag{}; std::string_view word : split(opcode->mnemonic, '.'))
    if (word != "abs" && word != "expect_tx" && lookUp(kFlags, word, flag))
      in.set(flag);

  Type *types[] = {&in.type, &in.type2, &in.type3, &in.type4};
  int typeCount = 0;
  std::string_view modifiers = form;
  std::vector<std::string_view> words = split(modifiers.substr(opcode->mnemonic.size()), '.');
  for (size_t index = 1; index < words.size(); ++index) {
    std::string word(words[index]);
    int length = 0;
    if ((in.op == Op::Mma || in.op == Op::Wgmma) &&
        sscanf(word.c_str(), "m%3hun%3huk%3hu%n", &in.m, &in.n, &in.k, &length) == 3 &&
        length == std::ssize(word))
      continue;
    if (!allows(opcode->modifiers, word))
      refuse(concat(": ", opcode->mnemonic, " has no modifier .", word));
    if (std::optional<Type> type = parseType(word))
      *types[std::min(typeCount++, 3)] = *type;
    else
      applyModifier(in, word);
  }
  if (opcode->types >= 0 ? typeCount != opcode->types : typeCount < 2)
    refuse(concat(": it names ", typeCount, " types"));
  if ((needsMode(in) && in.mode == Mode::None) || (needsCombine(in) && in.combine == Combine::None))
    refuse(": a modifier is missing");
  if (!hasValidSpaces(in))
    refuse(": it cannot use these state spaces");
  if (in.op == Op::Mad && isFloat(in.type))
    in.op = Op::Fma;
  if (in.op == Op::FenceProxyAsync && form.find("sync_restrict") != form.npos)
    in.space = Space::SharedCluster;
  // A 128-bit register is held as two of 64 bits.
  if (in.type == Type::B128)
    std::tie(in.type, in.count) = std::pair(Type::B64, in.count * 2);
  if (in.count * bitsOf(in.type) > 128)
    refuse(": sm_90 moves at most 128 bits a thread");
  return operandsOf(in, *opcode);
}

} // namespace ptx
} // namespace kix::sim
