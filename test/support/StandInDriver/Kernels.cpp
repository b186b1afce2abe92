// Modules, functions, tensor maps and launches.

#include "Card.h"

#include "kix/Sim/TensorMap.h"
#include "kix/Support/Error.h"

#include <unistd.h>

using namespace kix;
using namespace kix::standin;

struct CUfunc_st {
  /// Shared with queued launches.
  std::shared_ptr<const sim::Module> module;
  const sim::Kernel *kernel = nullptr;
  int64_t maxDynamicShared = 0;
  bool largeClusters = false;

  /// With no ptxas to ask, a kernel takes its .maxnreg, else few.
  int registers() const { return kernel->maxRegisters ? kernel->maxRegisters : 32; }

  int ctasPerSm(int64_t threads, int64_t dynamicShared) const {
    return card().gpu.ctasPerSm(static_cast<int>(threads), registers(),
                                kernel->staticSharedBytes + dynamicShared);
  }
};

struct CUmod_st {
  std::shared_ptr<const sim::Module> parsed;
  std::map<std::string, CUfunc_st> functions;
};

namespace {

constexpr int64_t kSharedWithoutOptIn = 48 << 10;
constexpr double kNewestPtxVersion = 9.0;
constexpr uint64_t kVariableBytesPerModule = 1 << 24;
constexpr double kMicrosecondsPerLaunch = 2;
constexpr double kMicrosecondsPerWarpInstruction = 0.001;

/// The word after a directive such as ".target".
std::string directive(std::string_view ptx, std::string_view name) {
  size_t at = ptx.find(name);
  std::string word;
  if (at != std::string_view::npos)
    std::istringstream(std::string(ptx.substr(at + name.size(), 32))) >> word;
  return word;
}

CUresult loadPtx(CUmodule *module, std::string_view ptx, std::string &log) {
  std::string version = directive(ptx, ".version");
  if (version.empty())
    return CUDA_ERROR_INVALID_IMAGE;
  if (std::atof(version.c_str()) > kNewestPtxVersion)
    return CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
  if (std::string target = directive(ptx, ".target");
      !target.starts_with("sm_") || std::atoi(target.c_str() + 3) > 90)
    return CUDA_ERROR_INVALID_PTX;
  try {
    static uint64_t variableBase = kHostAddressEnd;
    variableBase += kVariableBytesPerModule;
    auto parsed = std::make_shared<sim::Module>(sim::parseModule(ptx, variableBase));
    card().simulator->memory.mapVariables(*parsed);
    *module = new CUmod_st{parsed};
    ++card().counts.modulesHeld;
    return CUDA_SUCCESS;
  } catch (const Error &error) {
    log = error.what();
    return CUDA_ERROR_INVALID_PTX;
  }
}

CUresult loadImage(CUmodule *module, const void *image, std::string &log) {
  const auto *bytes = static_cast<const char *>(image);
  if (std::strncmp(bytes, "\177ELF", 4) != 0)
    return loadPtx(module, bytes, log);
  for (const auto &[cubin, ptx] : card().ptxOfCubin) {
    // Byte by byte: the image's size is unknown, and it may be the shorter.
    if (std::mismatch(cubin.begin(), cubin.end(), bytes).first == cubin.end()) {
      ++card().counts.cubinsLoaded;
      return loadPtx(module, ptx, log);
    }
  }
  return CUDA_ERROR_NO_BINARY_FOR_GPU;
}

/// `explicitCluster` tells a cluster of one from none.
Launch launchOf(const CUlaunchConfig &config, const sim::Kernel &kernel, bool &explicitCluster) {
  Launch launch{.kernel = kernel.name,
                .grid = {config.gridDimX, config.gridDimY, config.gridDimZ},
                .block = {config.blockDimX, config.blockDimY, config.blockDimZ},
                .cluster = kernel.requiredCluster.value_or(Dim3{1, 1, 1}),
                .shared = config.sharedMemBytes};
  explicitCluster = kernel.requiredCluster.has_value();
  for (const CUlaunchAttribute &attribute : std::span(config.attrs, config.numAttrs)) {
    const CUlaunchAttributeValue &value = attribute.value;
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) {
      launch.cluster = {value.clusterDim.x, value.clusterDim.y, value.clusterDim.z};
      explicitCluster = true;
    }
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE)
      launch.cooperative = value.cooperative;
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
      launch.overlap = value.programmaticStreamSerializationAllowed;
  }
  return launch;
}

bool within(const Dim3 &extent, const Dim3 &limit) {
  for (int axis = 0; axis < 3; ++axis)
    if (extent[axis] < 1 || extent[axis] > limit[axis])
      return false;
  return true;
}

bool acceptsCluster(const CUfunc_st &function, const Launch &launch) {
  int64_t limit = function.largeClusters ? 16 : 8;
  if (!within(launch.cluster, {limit, limit, limit}) || product(launch.cluster) > limit)
    return false;
  for (int axis = 0; axis < 3; ++axis)
    if (launch.grid[axis] % launch.cluster[axis] != 0)
      return false;
  return function.kernel->requiredCluster.value_or(launch.cluster) == launch.cluster;
}

CUresult refusal(const CUfunc_st &function, const Launch &launch, bool explicitCluster) {
  const sim::Kernel &kernel = *function.kernel;
  if (!within(launch.grid, {INT32_MAX, 65535, 65535}) || !within(launch.block, {1024, 1024, 64}))
    return CUDA_ERROR_INVALID_VALUE;
  int64_t threads = product(launch.block);
  if (threads > product(kernel.maxThreads.value_or(Dim3{1024, 1, 1})) ||
      kernel.requiredThreads.value_or(launch.block) != launch.block ||
      launch.shared > function.maxDynamicShared)
    return CUDA_ERROR_INVALID_VALUE;
  if (!acceptsCluster(function, launch) || (kernel.explicitCluster && !explicitCluster))
    return CUDA_ERROR_INVALID_CLUSTER_SIZE;
  int perSm = function.ctasPerSm(threads, launch.shared);
  if (perSm == 0)
    return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
  if (launch.cooperative &&
      product(launch.grid) >
          card().gpu.residentCtas(static_cast<int>(product(launch.cluster)), perSm))
    return CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE;
  return CUDA_SUCCESS;
}

CUresult errorOf(const sim::Fault &fault) {
  std::cerr << "stand-in driver: " << fault.kind << " in " << fault.kernel << ", line "
            << fault.line << ": " << fault.message << "\n";

  // Python's tests have no worker to kill.
  if (fault.kind == "deadlock" && !setting("KIX_STAND_IN_HOST", 0))
    while (true)
      pause();
  if (fault.kind == "out-of-bounds")
    return CUDA_ERROR_ILLEGAL_ADDRESS;
  if (fault.kind == "misaligned")
    return CUDA_ERROR_MISALIGNED_ADDRESS;
  if (fault.kind == "illegal-instruction")
    return CUDA_ERROR_ILLEGAL_INSTRUCTION;
  return CUDA_ERROR_LAUNCH_FAILED;
}

void execute(const sim::Kernel &kernel, const Launch &launch, const std::string &parameters,
             CUstream_st &stream) {
  sim::Simulator &simulator = *card().simulator;
  uint64_t before = simulator.warpInstructions;
  try {
    if (std::optional<sim::Fault> fault = simulator.launch(kernel, launch, parameters))
      card().fault = errorOf(*fault);
  } catch (const Error &error) {
    std::cerr << "stand-in driver: " << error.what() << "\n";
    card().fault = CUDA_ERROR_ILLEGAL_INSTRUCTION;
  }
  stream.clock +=
      kMicrosecondsPerLaunch +
      kMicrosecondsPerWarpInstruction * static_cast<double>(simulator.warpInstructions - before);
}

} // namespace

void kixStandInTeachCubin(const std::string &cubin, const std::string &ptx) {
  std::lock_guard lock(card().mutex);
  card().ptxOfCubin[cubin] = ptx;
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count,
                            CUjit_option *options, void **values) {
  return withContext([&] {
    std::string log;
    CUresult result = loadImage(module, image, log);
    std::map<CUjit_option, void *> given;
    for (unsigned index = 0; index < count; ++index)
      given[options[index]] = values[index];
    if (void *buffer = given[CU_JIT_ERROR_LOG_BUFFER])
      std::snprintf(static_cast<char *>(buffer),
                    reinterpret_cast<size_t>(given[CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]), "%s",
                    log.c_str());
    return result;
  });
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  return cuModuleLoadDataEx(module, image, 0, nullptr, nullptr);
}

CUresult cuModuleUnload(CUmodule module) {
  return withContext([&] {
    delete module;
    --card().counts.modulesHeld;
    return CUDA_SUCCESS;
  });
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  return withContext([&] {
    auto found = module->parsed->kernels.find(name);
    if (found == module->parsed->kernels.end())
      return CUDA_ERROR_NOT_FOUND;
    const sim::Kernel &kernel = found->second;
    CUfunc_st fresh{module->parsed, &kernel, kSharedWithoutOptIn - kernel.staticSharedBytes};
    *function = &module->functions.try_emplace(name, fresh).first->second;
    return CUDA_SUCCESS;
  });
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
  return withContext([&] {
    const std::map<CUfunction_attribute, int64_t> values = {
        {CU_FUNC_ATTRIBUTE_NUM_REGS, function->registers()},
        {CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function->kernel->staticSharedBytes},
        {CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, function->kernel->localBytes},
        {CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, function->maxDynamicShared}};
    if (!values.contains(attribute))
      return CUDA_ERROR_INVALID_VALUE;
    *value = static_cast<int>(values.at(attribute));
    return CUDA_SUCCESS;
  });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  return withContext([&] {
    switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
      if (value < 0 || value > card().gpu.sharedBytesPerCta - function->kernel->staticSharedBytes)
        return CUDA_ERROR_INVALID_VALUE;
      function->maxDynamicShared = value;
      return CUDA_SUCCESS;
    case CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED:
      function->largeClusters = value != 0;
      return CUDA_SUCCESS;
    case CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT:
      return value >= -1 && value <= 100 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    default:
      return CUDA_ERROR_INVALID_VALUE;
    }
  });
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *size) {
  return withContext([&] {
    if (index >= function->kernel->parameters.size())
      return CUDA_ERROR_INVALID_VALUE;
    *offset = function->kernel->parameters[index].offset;
    *size = function->kernel->parameters[index].bytes;
    return CUDA_SUCCESS;
  });
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *count, CUfunction function, int threads,
                                                     size_t shared) {
  return withContext([&] {
    auto bytes = static_cast<int64_t>(shared);
    *count = bytes > function->maxDynamicShared ? 0 : function->ctasPerSm(threads, bytes);
    return CUDA_SUCCESS;
  });
}

CUresult cuOccupancyMaxActiveClusters(int *count, CUfunction function,
                                      const CUlaunchConfig *config) {
  return withContext([&] {
    bool explicitCluster = false;
    Launch launch = launchOf(*config, *function->kernel, explicitCluster);
    if (!explicitCluster || !acceptsCluster(*function, launch))
      return CUDA_ERROR_INVALID_CLUSTER_SIZE;
    if (launch.shared > function->maxDynamicShared)
      return CUDA_ERROR_INVALID_VALUE;
    *count = card().gpu.residentClusters(static_cast<int>(product(launch.cluster)),
                                         function->ctasPerSm(product(launch.block), launch.shared));
    return CUDA_SUCCESS;
  });
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *encoded, CUtensorMapDataType type, cuuint32_t rank,
                                void *address, const cuuint64_t *dims, const cuuint64_t *strides,
                                const cuuint32_t *box, const cuuint32_t *elementStrides,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  return withContext([&] {
    if (rank < 1 || rank > 5 || !strides || type > CU_TENSOR_MAP_DATA_TYPE_TFLOAT32_FTZ ||
        interleave != CU_TENSOR_MAP_INTERLEAVE_NONE || swizzle > CU_TENSOR_MAP_SWIZZLE_128B ||
        static_cast<int>(promotion) > CU_TENSOR_MAP_L2_PROMOTION_L2_256B)
      return CUDA_ERROR_INVALID_VALUE;
    sim::TensorMap map{.address = reinterpret_cast<uint64_t>(address),
                       .rank = static_cast<uint8_t>(rank),
                       .type = static_cast<sim::MapType>(type),
                       .fillsNan = fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
                       .swizzle = static_cast<uint16_t>(swizzle ? 16 << swizzle : 0),
                       .l2Promotion = static_cast<uint16_t>(promotion ? 32 << promotion : 0)};
    std::copy_n(dims, rank, map.dims.begin());
    std::copy_n(strides, rank - 1, map.strides.begin());
    std::copy_n(box, rank, map.box.begin());
    for (cuuint32_t axis = 0; axis < rank; ++axis)
      map.elementStrides[axis] = std::min(elementStrides[axis], 255u);
    if (sim::whyRefused(map))
      return CUDA_ERROR_INVALID_VALUE;
    std::memcpy(static_cast<void *>(encoded), &map, sizeof(map));
    ++card().counts.tensorMapsEncoded;
    return CUDA_SUCCESS;
  });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments,
                          void **) {
  return withContext([&] {
    const sim::Kernel &kernel = *function->kernel;
    bool explicitCluster = false;
    Launch launch = launchOf(*config, kernel, explicitCluster);
    launch.registers = function->registers();
    if (CUresult refused = refusal(*function, launch, explicitCluster))
      return refused;
    // On a guessed count, setmaxnreg would wait for registers that ptxas does allot.
    launch.registers = kernel.maxRegisters;
    if (!arguments && !kernel.parameters.empty())
      return CUDA_ERROR_INVALID_VALUE;
    std::string parameters(kernel.parameterBytes, '\0');
    for (size_t index = 0; index < kernel.parameters.size(); ++index)
      std::memcpy(&parameters[kernel.parameters[index].offset], arguments[index],
                  kernel.parameters[index].bytes);
    ++card().counts.launches;
    if (setting("KIX_STAND_IN_DRY", 0))
      return CUDA_SUCCESS;
    return card().enqueue(config->hStream, [module = function->module, &kernel, launch,
                                            parameters](CUstream_st &stream) {
      execute(kernel, launch, parameters, stream);
    });
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned gridX, unsigned gridY, unsigned gridZ,
                        unsigned blockX, unsigned blockY, unsigned blockZ, unsigned shared,
                        CUstream stream, void **arguments, void **extra) {
  CUlaunchConfig config{gridX, gridY, gridZ, blockX, blockY, blockZ, shared, stream};
  return cuLaunchKernelEx(&config, function, arguments, extra);
}
