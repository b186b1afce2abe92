// A launch: what the driver checks, its parameters, and its clusters.
#include "Handlers.h"

namespace kix::sim {
namespace {

constexpr int kMaxClusterSize = 16;
constexpr uint32_t kMaxStaticSharedBytes = 48 << 10;
constexpr int kWaitsDescribed = 8;

std::string describe(const Dim3 &extent) {
  return concat(extent[0], " x ", extent[1], " x ", extent[2]);
}

template <typename... Parts>
[[noreturn]] void refuse(const Kernel &kernel, const Parts &...parts) {
  throw InputError("cannot launch '", kernel.name, "' (kernel.ptx:", kernel.line, "): ", parts...);
}

bool fitsWithin(const Dim3 &extent, const Dim3 &limit) {
  return std::ranges::equal(extent, limit,
                            [](int64_t size, int64_t most) { return size >= 1 && size <= most; });
}

void checkShape(const Kernel &kernel, const Launch &launch) {
  if (!fitsWithin(launch.block, {1024, 1024, 64}) || product(launch.block) > 1024)
    refuse(kernel, "a block of ", describe(launch.block), " threads is out of range");
  if (!fitsWithin(launch.grid, {INT32_MAX, 65535, 65535}))
    refuse(kernel, "a grid of ", describe(launch.grid), " CTAs is out of range");
  if (kernel.requiredThreads && launch.block != *kernel.requiredThreads)
    refuse(kernel, "its .reqntid is ", describe(*kernel.requiredThreads), ", not ",
           describe(launch.block));
  if (kernel.maxThreads && product(launch.block) > product(*kernel.maxThreads))
    refuse(kernel, "its .maxntid is ", product(*kernel.maxThreads), ", less than ",
           product(launch.block));
  if (kernel.requiredCluster && launch.cluster != *kernel.requiredCluster)
    refuse(kernel, "its .reqnctapercluster is ", describe(*kernel.requiredCluster), ", not ",
           describe(launch.cluster));
  if (!fitsWithin(launch.cluster, {16, 16, 16}) || product(launch.cluster) > kMaxClusterSize)
    refuse(kernel, "a cluster of ", describe(launch.cluster), " CTAs is out of range");
  for (int axis = 0; axis < 3; ++axis)
    if (launch.grid[axis] % launch.cluster[axis])
      refuse(kernel, "clusters of ", describe(launch.cluster), " do not divide a grid of ",
             describe(launch.grid));
}

std::string describe(const Cluster &cluster, const Warp &warp) {
  const Wait &wait = warp.wait();
  if (wait.kind == Wait::None)
    return concat("spins near line ", warp.next()->line, " on a value that nothing will change");
  std::string text = concat("waits at line ", wait.instruction->line, " for ");
  switch (wait.kind) {
  case Wait::Barrier:
    if (wait.detail == kClusterBarrier)
      return concat(text, "the cluster barrier (", cluster.barrier.arrived, " warps have arrived)");
    return concat(text, "barrier ", wait.detail, " (", warp.cta().barriers[wait.detail].arrived,
                  " warps have arrived)");
  case Wait::Mbarrier: {
    const Mbarrier &mbarrier =
        cluster.ctas[rankOf(wait.detail)].mbarriers.at(offsetOf(wait.detail));
    return concat(text, "the mbarrier at ", describeShared(cluster, wait.detail), " (phase ",
                  mbarrier.phase, " lacks ", mbarrier.pending, " arrivals and ",
                  mbarrier.pendingBytes, " bytes)");
  }
  case Wait::MbarrierInit:
    return concat(text, "an mbarrier at ", describeShared(cluster, wait.detail),
                  " that is not initialised");
  case Wait::Lanes:
    return concat(text, "its lanes ", hex(wait.detail));
  case Wait::Warpgroup:
    return text + "the rest of its warpgroup to issue the wgmma";
  default:
    return concat(text, "registers (", warp.cta().freeRegisters, " a thread are free)");
  }
}

} // namespace

std::string packParameters(const Kernel &kernel, const Launch &launch, const GlobalMemory &memory) {
  if (launch.args.size() != kernel.parameters.size())
    refuse(kernel, "it has ", kernel.parameters.size(), " parameters, but gets ",
           launch.args.size());
  std::string packed(kernel.parameterBytes, 0);
  for (size_t index = 0; index < launch.args.size(); ++index) {
    const Parameter &parameter = kernel.parameters[index];
    auto put = [&](const auto &value) {
      // The driver copies as many bytes as the parameter has, so a narrow integer may come as i32.
      if (sizeof(value) != parameter.bytes && !(sizeof(value) == 4 && parameter.bytes < 4))
        refuse(kernel, "parameter ", index, " has ", parameter.bytes,
               " bytes, but its argument has ", sizeof(value));
      std::memcpy(&packed[parameter.offset], &value, parameter.bytes);
    };
    const Argument &argument = launch.args[index];
    if (const auto *pointer = std::get_if<BufferArgument>(&argument))
      put(memory.addressOf(pointer->buffer) + pointer->offset);
    else if (const auto *map = std::get_if<TensorMapArgument>(&argument))
      put(encodeTensorMap(*map, memory.addressOf(map->buffer)));
    else
      std::visit(
          [&]<typename Value>(const Value &value) {
            if constexpr (std::is_arithmetic_v<Value>)
              put(value);
          },
          argument);
  }
  return packed;
}

Grid::Grid(const Kernel &kernel, const Launch &given, std::string parameters, GlobalMemory &memory,
           const Gpu &gpu, ExecutorOptions options)
    : kernel(kernel), launch(given), parameters(std::move(parameters)), memory(memory),
      options(options), sms(gpu.sms) {
  launch.args.clear();
  if (kernel.requiredCluster && launch.cluster == Dim3{1, 1, 1})
    launch.cluster = *kernel.requiredCluster;
  checkShape(kernel, launch);
  if (this->parameters.size() != kernel.parameterBytes)
    refuse(kernel, "its parameters take ", kernel.parameterBytes, " bytes, not ",
           this->parameters.size());
  if (kernel.staticSharedBytes > kMaxStaticSharedBytes || launch.shared < 0 ||
      launch.shared > gpu.sharedBytesPerCta - kernel.staticSharedBytes)
    refuse(kernel, kernel.staticSharedBytes, " static and ", launch.shared,
           " dynamic bytes of shared memory are too many; a CTA has ", gpu.sharedBytesPerCta,
           ", of which ", kMaxStaticSharedBytes, " may be static");
  threadsPerCta = product(launch.block);
  warpsPerCta = (threadsPerCta + kLanes - 1) / kLanes;
  ctasPerCluster = product(launch.cluster);
  sharedBytes = kernel.staticSharedBytes + launch.shared;
  ctasPerSm = gpu.ctasPerSm(threadsPerCta, launch.registers, sharedBytes);
  clusterCount = product(launch.grid) / ctasPerCluster;
  residentClusters = gpu.residentCtas(ctasPerCluster, ctasPerSm) / ctasPerCluster;
  if (residentClusters == 0)
    refuse(kernel, threadsPerCta, " threads of ", launch.registers, " registers do not fit an SM");
  if (launch.cooperative && clusterCount > residentClusters)
    refuse(kernel, "a cooperative grid of ", product(launch.grid), " CTAs is larger than the ",
           residentClusters * ctasPerCluster, " that ", gpu.name, " holds at once");
}

std::string Cta::describe() const { return concat("CTA (", id[0], ", ", id[1], ", ", id[2], ")"); }

Dim3 ctaId(const Dim3 &grid, const Dim3 &clusterShape, int64_t cluster, int rank) {
  Dim3 id;
  for (int axis = 0; axis < 3; ++axis) {
    int64_t size = clusterShape[axis];
    int64_t clusters = grid[axis] / size;
    id[axis] = cluster % clusters * size + rank % size;
    cluster /= clusters;
    rank /= size;
  }
  return id;
}

Cluster::Cluster(const Grid &grid, Observer &observer)
    : grid(grid), observer(observer), ctas(grid.ctasPerCluster), executed(grid.kernel.code.size()) {
}

void Cluster::start(int64_t clusterIndex) {
  index = clusterIndex;
  barrier = {};
  liveWarps = grid.ctasPerCluster * grid.warpsPerCta;
  for (int rank = 0; rank < grid.ctasPerCluster; ++rank) {
    Cta &cta = ctas[rank];
    cta.cluster = this;
    cta.rank = rank;
    cta.id = ctaId(grid.launch.grid, grid.launch.cluster, index, rank);
    cta.liveWarps = grid.warpsPerCta;
    // Unwritten floats read as NaN. A swizzle may reach to the end of the last 128 bytes.
    cta.shared.assign(kSharedStart + grid.sharedBytes + 128, grid.options.movesData ? 0xff : 0);
    cta.barriers = {};
    cta.mbarriers.clear();
    cta.freeRegisters = 0;
    cta.warps.resize(grid.warpsPerCta);
    for (int warp = 0; warp < grid.warpsPerCta; ++warp)
      Executor::start(cta.warps[warp], cta, warp);
  }
}

Fault Cluster::describeDeadlock() const {
  Fault fault{.kind = "deadlock", .kernel = grid.kernel.name, .message = "no thread can go on"};
  // A wait at a barrier is usually the consequence of another, so the line is that of the other.
  auto blameOf = [](const Wait &wait) {
    return wait.kind == Wait::MbarrierInit ? 3 : wait.kind == Wait::Barrier ? 1 : 2;
  };
  int highestBlame = 0;
  std::set<std::string> described;
  for (const Cta &cta : ctas) {
    for (const Warp &warp : cta.warps) {
      if (warp.exited())
        continue;
      const Wait &wait = warp.wait();
      if (blameOf(wait) > highestBlame) {
        highestBlame = blameOf(wait);
        fault.line = (wait.kind == Wait::None ? warp.next() : wait.instruction)->line;
      }
      if (wait.kind == Wait::MbarrierInit)
        fault.kind = "uninitialized";
      std::string text = describe(*this, warp);
      if (described.size() < kWaitsDescribed && described.insert(text).second)
        fault.message += concat("; ", warp.describe(), " ", text);
    }
  }
  return fault;
}

} // namespace kix::sim
