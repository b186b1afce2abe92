// A PTX module, parsed and decoded once for any number of launches.
#pragma once

#include "kix/Program/Program.h"
#include "kix/Sim/Instruction.h"

#include <map>

namespace kix::sim {

/// A CTA's shared addresses start here, and carry its rank in the cluster from kRankShift up.
constexpr uint32_t kSharedStart = 1024;
constexpr int kRankShift = 24;

struct Parameter {
  std::string name;
  uint32_t offset = 0;
  uint32_t bytes = 0;
};

// clang-format off
enum class Special : uint8_t {
  Tid, Ntid, Ctaid, Nctaid, Clusterid, Nclusterid, ClusterCtaid, ClusterNctaid,
  ClusterCtarank, ClusterNctarank, IsExplicitCluster, Laneid, Warpid, Nwarpid, Smid, Nsmid, Gridid,
  LanemaskEq, LanemaskLe, LanemaskLt, LanemaskGe, LanemaskGt,
  DynamicSharedSize, TotalSharedSize, AggregateSharedSize,
  StaticShared,  ///< The address of the static shared variable at offset `detail`.
  DynamicShared, ///< The address of dynamic shared memory.
};
// clang-format on

/// A register that holds its value from the start.
struct Preset {
  Operand target;
  Special special = Special::Tid;
  uint32_t detail = 0; ///< An axis, or an offset.
};

struct Kernel {
  std::string name;
  int line = 0;
  std::vector<Parameter> parameters;
  uint32_t parameterBytes = 0;
  /// Rounded up to the alignment of dynamic shared memory, which follows it.
  uint32_t staticSharedBytes = 0;
  uint32_t localBytes = 0; ///< For each thread.

  std::optional<Dim3> maxThreads;
  std::optional<Dim3> requiredThreads;
  std::optional<Dim3> requiredCluster;
  bool explicitCluster = false;
  int minCtasPerSm = 0;
  int maxRegisters = 0;

  /// Starts at index 0 and never runs off its end.
  std::vector<Instruction> code;
  std::vector<Preset> presets;
  uint32_t registerCount = 0; ///< Predicates included.
  uint32_t predicateSlots = 0;
  uint32_t registerSlots = 0; ///< Of 4 bytes a lane.
  /// Each constant operand, once for each lane, at its slot.
  std::vector<uint32_t> constants;
};

/// A .global or .const variable. Both live in global memory.
struct Variable {
  std::string name;
  uint64_t address = 0;
  uint64_t bytes = 0;
  std::string initial; ///< Its first bytes; the rest are zero.
};

struct Module {
  std::map<std::string, Kernel, std::less<>> kernels;
  std::vector<Variable> variables;
  int lastLine = 0;

  /// Throws InputError.
  const Kernel &kernel(std::string_view name) const;
};

constexpr uint64_t kDefaultVariableBase = 0x1000'0000;

/// Throws an InputError that starts with "kernel.ptx:LINE:". Modules that share a GlobalMemory
/// need different bases.
Module parseModule(std::string_view ptx, uint64_t variableBase = kDefaultVariableBase);

} // namespace kix::sim
