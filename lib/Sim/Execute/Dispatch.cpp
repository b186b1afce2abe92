// Which handler runs an instruction, and the operands that each relies on.
#include "Handlers.h"
#include "Numbers.h"

namespace kix::sim {

std::optional<std::string> checkOperands(const Instruction &in) {
  size_t results = in.results.size();
  size_t sources = in.sources.size();
  auto require = [](bool holds, const char *problem) {
    return holds ? std::nullopt : std::optional<std::string>(problem);
  };
  const char *wrongLength = "has a vector of the wrong length";
  size_t hints = in.has(Flag::CacheHint);
  // A 128-bit register counts twice.
  if (classOf(in.op) == OpClass::Arithmetic && sources > Sources().size())
    return "cannot take 128-bit registers";
  switch (in.op) {
  case Op::ReadClock:
    return require(results == 1 && sources == 0 && in.type != Type::Pred,
                   "must read the clock into one register");
  case Op::Mov:
    return require(results == in.count, wrongLength);
  case Op::Pack:
    return require((sources == 2 || sources == 4) && in.type != Type::Pred && in.count == 1,
                   wrongLength);
  case Op::Unpack:
    return require(sources == 1 && (results == 2 || results == 4), wrongLength);
  case Op::Fma:
    return require(!in.has(Flag::ZeroesFill) || bitsOf(elementOf(in.type)) == 16,
                   "is only for f16 and bf16");
  case Op::Ld:
  case Op::Ldmatrix:
    return require(results == in.count, wrongLength);
  case Op::St:
  case Op::Stmatrix:
  case Op::StAsync:
  case Op::Red:
  case Op::RedAsync:
    if (in.space == Space::Const || in.space == Space::Param)
      return "writes to a read-only space";
    return require(sources == in.count || sources == in.count + hints, wrongLength);
  case Op::Atom: {
    size_t values = in.combine == Combine::Cas ? 2 * in.count : in.count;
    return require(results == in.count && (sources == values || sources == values + hints),
                   wrongLength);
  }
  case Op::CpAsync: {
    uint64_t bytes = in.sources[0].value;
    return require(bytes == 16 || (!in.has(Flag::BypassL1) && (bytes == 4 || bytes == 8)),
                   "copies 4, 8 or 16 bytes, and with .cg only 16");
  }
  case Op::BulkTensor:
  case Op::BulkPrefetchTensor: {
    if (in.has(Flag::Im2col) && in.count < 3)
      return "needs 3 to 5 dimensions";
    size_t values = in.count + im2colOffsetsOf(in) + in.has(Flag::Multicast);
    return require(sources == values || sources == values + hints, wrongLength);
  }
  case Op::Discard:
    return require(in.sources[0].value == 128, "discards 128 bytes");
  case Op::Setmaxnreg: {
    uint64_t count = in.sources[0].value;
    return require(count >= 24 && count <= 256 && count % 8 == 0,
                   "takes a multiple of 8 from 24 to 256");
  }
  case Op::MbarrierArrive:
    return require(sources == 1 || !in.has(Flag::ExpectBytes), "needs a number of bytes");
  case Op::Mma:
  case Op::Wgmma:
    return checkProductOperands(in);
  default:
    return std::nullopt;
  }
}

Handler handlerOf(const Instruction &in) {
  if (classOf(in.op) == OpClass::Arithmetic) {
    Handler vectorized = vectorizedHandlerOf(in);
    return vectorized ? vectorized : executeScalar;
  }
  static const std::map<Op, Handler> handlers = {
      {Op::Shfl, Executor::shuffle},
      {Op::Vote, Executor::vote},
      {Op::Match, Executor::match},
      {Op::Redux, Executor::redux},
      {Op::Elect, Executor::elect},
      {Op::Activemask, Executor::activemask},
      {Op::Movmatrix, Executor::movmatrix},
      {Op::Ld, Executor::load},
      {Op::St, Executor::store},
      {Op::Atom, Executor::atomic},
      {Op::Red, Executor::atomic},
      {Op::Ldmatrix, Executor::loadMatrices},
      {Op::Stmatrix, Executor::storeMatrices},
      {Op::Prefetch, Executor::prefetch},
      {Op::Discard, Executor::discard},
      {Op::TensormapReplace, Executor::replaceInTensorMap},
      {Op::TensormapCopy, Executor::copyTensorMap},
      {Op::CpAsync, Executor::copyAsync},
      {Op::CpAsyncArrive, Executor::mbarrier},
      {Op::Bulk, Executor::bulkCopy},
      {Op::BulkTensor, Executor::bulkCopy},
      {Op::BulkPrefetch, Executor::bulkCopy},
      {Op::BulkPrefetchTensor, Executor::bulkCopy},
      {Op::StAsync, Executor::storeAsync},
      {Op::RedAsync, Executor::storeAsync},
      {Op::Mma, Executor::mma},
      {Op::Wgmma, Executor::wgmma},
      {Op::WgmmaCommit, Executor::wgmmaCommit},
      {Op::WgmmaWait, Executor::wgmmaWait},
      {Op::BarSync, Executor::arriveAtBarrier},
      {Op::BarArrive, Executor::arriveAtBarrier},
      {Op::BarRed, Executor::arriveAtBarrier},
      {Op::ClusterArrive, Executor::clusterArrive},
      {Op::ClusterWait, Executor::clusterWait},
      {Op::Setmaxnreg, Executor::setRegisterBudget},
  };
  if (in.op >= Op::MbarrierInit && in.op <= Op::MbarrierPendingCount)
    return Executor::mbarrier;
  if (auto found = handlers.find(in.op); found != handlers.end())
    return found->second;
  // Copies finish as they issue, so the remaining fences and waits matter only to an observer.
  return [](Warp &, const Instruction &, LaneMask) {};
}

} // namespace kix::sim
