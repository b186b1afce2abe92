#include "kix/Runtime/Launcher.h"

#include <algorithm>
#include <cstring>
#include <map>

namespace kix {
namespace {

constexpr int64_t kPortableClusterSize = 8;

/// As Driver::check, where an ordinary error is the program's doing.
void checkAccepted(const Driver &driver, CUresult result, std::string_view doing) {
  try {
    driver.check(result, doing);
  } catch (const DeviceFault &) {
    throw;
  } catch (const OutOfMemory &) {
    throw;
  } catch (const Error &error) {
    throw ProgramRefused(error.what());
  }
}

std::string describe(const Launch &launch) {
  auto extent = [](const Dim3 &size) { return concat(size[0], "x", size[1], "x", size[2]); };
  return concat(launch.kernel, " (grid ", extent(launch.grid), ", block ", extent(launch.block),
                ", cluster ", extent(launch.cluster), ", ", launch.shared, " shared bytes)");
}

template <typename Key, typename Value>
Value lookUp(const std::map<Key, Value> &table, const Key &key, const char *field) {
  auto found = table.find(key);
  if (found == table.end())
    throw ProgramRefused("a tensor map cannot have the ", field, " ", key);
  return found->second;
}

/// A tensor map's arguments as the driver takes them, and the map last encoded from them.
struct TensorMap {
  CUtensorMap encoded{};
  CUtensorMapDataType type;
  CUtensorMapSwizzle swizzle;
  CUtensorMapL2promotion promotion;
  cuuint32_t rank;
  // The driver refuses a null list of strides even at rank 1.
  std::array<cuuint64_t, 5> dims{}, strides{};
  std::array<cuuint32_t, 5> box{}, elementStrides{};

  explicit TensorMap(const TensorMapArgument &map) : rank(map.dims.size()) {
    static const std::map<std::string, CUtensorMapDataType> types = {
        {"f32", CU_TENSOR_MAP_DATA_TYPE_FLOAT32},
        {"f32_ftz", CU_TENSOR_MAP_DATA_TYPE_FLOAT32_FTZ},
        {"tf32", CU_TENSOR_MAP_DATA_TYPE_TFLOAT32},
        {"tf32_ftz", CU_TENSOR_MAP_DATA_TYPE_TFLOAT32_FTZ},
        {"f16", CU_TENSOR_MAP_DATA_TYPE_FLOAT16},
        {"bf16", CU_TENSOR_MAP_DATA_TYPE_BFLOAT16},
        {"f64", CU_TENSOR_MAP_DATA_TYPE_FLOAT64},
        {"bool", CU_TENSOR_MAP_DATA_TYPE_UINT8},
        {"i8", CU_TENSOR_MAP_DATA_TYPE_UINT8},
        {"u8", CU_TENSOR_MAP_DATA_TYPE_UINT8},
        {"i16", CU_TENSOR_MAP_DATA_TYPE_UINT16},
        {"u16", CU_TENSOR_MAP_DATA_TYPE_UINT16},
        {"i32", CU_TENSOR_MAP_DATA_TYPE_INT32},
        {"u32", CU_TENSOR_MAP_DATA_TYPE_UINT32},
        {"i64", CU_TENSOR_MAP_DATA_TYPE_INT64},
        {"u64", CU_TENSOR_MAP_DATA_TYPE_UINT64}};
    static const std::map<int, CUtensorMapSwizzle> swizzles = {{0, CU_TENSOR_MAP_SWIZZLE_NONE},
                                                               {32, CU_TENSOR_MAP_SWIZZLE_32B},
                                                               {64, CU_TENSOR_MAP_SWIZZLE_64B},
                                                               {128, CU_TENSOR_MAP_SWIZZLE_128B}};
    static const std::map<int, CUtensorMapL2promotion> promotions = {
        {0, CU_TENSOR_MAP_L2_PROMOTION_NONE},
        {64, CU_TENSOR_MAP_L2_PROMOTION_L2_64B},
        {128, CU_TENSOR_MAP_L2_PROMOTION_L2_128B},
        {256, CU_TENSOR_MAP_L2_PROMOTION_L2_256B}};
    if (map.isIm2col())
      throw ProgramRefused("only kix-sim takes an im2col tensor map");
    type = lookUp(types, map.dtype, "type");
    swizzle = lookUp(swizzles, map.swizzle, "swizzle");
    promotion = lookUp(promotions, map.l2Promotion, "L2 promotion");
    std::ranges::copy(map.dims, dims.begin());
    std::ranges::copy(map.strides, strides.begin());
    // Saturated, so that a value past 32 bits is refused and not wrapped into range.
    auto narrow = [](int64_t value) { return std::min<uint64_t>(value, UINT32_MAX); };
    std::ranges::transform(map.box, box.begin(), narrow);
    std::ranges::transform(map.elementStrides, elementStrides.begin(), narrow);
  }

  CUresult encode(const Driver &driver, CUdeviceptr address) {
    return driver.cuTensorMapEncodeTiled(&encoded, type, rank, reinterpret_cast<void *>(address),
                                         dims.data(), strides.data(), box.data(),
                                         elementStrides.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                                         swizzle, promotion, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  }
};

struct Parameter {
  uint64_t word = 0; ///< A scalar's bits, or an address.
  size_t size = sizeof(word);
  std::unique_ptr<TensorMap> map;
  int64_t offset = 0;
};

struct PreparedLaunch {
  std::string description;
  CUfunction function = nullptr;
  CUlaunchConfig config{};
  std::vector<CUlaunchAttribute> attributes;
  std::vector<Parameter> parameters;
  std::vector<void *> pointers; ///< To each parameter's bytes.
};

CUlaunchAttribute attribute(CUlaunchAttributeID id) {
  CUlaunchAttribute result;
  std::memset(&result, 0, sizeof(result));
  result.id = id;
  return result;
}

void configure(PreparedLaunch &prepared, const Launch &launch) {
  // The cluster comes first: the occupancy query takes that attribute alone.
  if (product(launch.cluster) > 1) {
    auto &size = prepared.attributes.emplace_back(attribute(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION))
                     .value.clusterDim;
    size.x = launch.cluster[0];
    size.y = launch.cluster[1];
    size.z = launch.cluster[2];
  }
  if (launch.cooperative)
    prepared.attributes.emplace_back(attribute(CU_LAUNCH_ATTRIBUTE_COOPERATIVE)).value.cooperative =
        1;
  if (launch.overlap)
    prepared.attributes
        .emplace_back(attribute(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION))
        .value.programmaticStreamSerializationAllowed = 1;

  CUlaunchConfig &config = prepared.config;
  config.gridDimX = launch.grid[0];
  config.gridDimY = launch.grid[1];
  config.gridDimZ = launch.grid[2];
  config.blockDimX = launch.block[0];
  config.blockDimY = launch.block[1];
  config.blockDimZ = launch.block[2];
  config.sharedMemBytes = launch.shared;
  config.attrs = prepared.attributes.data();
  config.numAttrs = prepared.attributes.size();
}

} // namespace

struct Launcher::State {
  const Driver &driver;
  CUmodule module = nullptr;
  int sms = 0;
  std::string cubinRefusal;
  std::vector<PreparedLaunch> launches;

  struct BoundBuffer {
    std::string name;
    std::optional<CUdeviceptr> address;
    std::vector<Parameter *> uses;
  };
  std::vector<BoundBuffer> buffers;
  std::map<std::string, size_t> bufferIndex;

  explicit State(const Driver &driver) : driver(driver) {}
  ~State() {
    if (module)
      driver.cuModuleUnload(module);
  }

  void loadModule(const Program &program);
  CUfunction findKernel(const Launch &launch);
  void prepareArguments(PreparedLaunch &prepared, const Launch &launch);
  void checkSignature(const PreparedLaunch &prepared) const;
  void checkResidency(const PreparedLaunch &prepared, const Launch &launch) const;

  struct Kernel {
    CUfunction function = nullptr;
    int64_t shared = 0;
  };
  std::map<std::string, Kernel> kernels;
};

void Launcher::State::loadModule(const Program &program) {
  CUmodule loaded = nullptr;
  if (!program.cubin.empty()) {
    CUresult result = driver.cuModuleLoadData(&loaded, program.cubin.data());
    if (result == CUDA_SUCCESS) {
      module = loaded;
      return;
    }
    // A driver older than ptxas refuses its cubins, but may still compile the PTX.
    cubinRefusal = driver.errorName(result);
  }
  std::array<char, 4096> log{};
  std::array options{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  std::array values{static_cast<void *>(log.data()), reinterpret_cast<void *>(log.size() - 1)};
  CUresult result = driver.cuModuleLoadDataEx(&loaded, program.ptx.c_str(), options.size(),
                                              options.data(), values.data());
  if (result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
    throw ProgramRefused("the CUDA driver is too old for this PTX version; update the driver");
  checkAccepted(driver, result,
                log[0] ? concat("load the PTX (", log.data(), ")") : "load the PTX");
  module = loaded;
}

CUfunction Launcher::State::findKernel(const Launch &launch) {
  Kernel &kernel = kernels[launch.kernel];
  if (!kernel.function)
    checkAccepted(driver,
                  driver.cuModuleGetFunction(&kernel.function, module, launch.kernel.c_str()),
                  "find the kernel " + launch.kernel);
  // The limit belongs to the kernel, so it must cover the largest of its launches.
  if (launch.shared > kernel.shared) {
    kernel.shared = launch.shared;
    checkAccepted(driver,
                  driver.cuFuncSetAttribute(kernel.function,
                                            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                            std::min<int64_t>(launch.shared, INT32_MAX)),
                  concat("give ", launch.kernel, " ", launch.shared, " bytes of shared memory"));
  }
  if (product(launch.cluster) > kPortableClusterSize)
    checkAccepted(driver,
                  driver.cuFuncSetAttribute(kernel.function,
                                            CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1),
                  "allow large clusters for " + launch.kernel);
  return kernel.function;
}

void Launcher::State::prepareArguments(PreparedLaunch &prepared, const Launch &launch) {
  prepared.parameters.resize(launch.args.size());
  for (size_t index = 0; index < launch.args.size(); ++index) {
    Parameter &parameter = prepared.parameters[index];
    auto prepare = [&]<typename Value>(const Value &value) {
      if constexpr (std::is_arithmetic_v<Value>) {
        parameter.size = sizeof(value);
        std::memcpy(&parameter.word, &value, sizeof(value));
      } else {
        parameter.offset = value.offset;
        buffers[bufferIndex.at(value.buffer)].uses.push_back(&parameter);
      }
      if constexpr (std::is_same_v<Value, TensorMapArgument>) {
        parameter.size = sizeof(CUtensorMap);
        parameter.map = std::make_unique<TensorMap>(value);
      }
    };
    std::visit(prepare, launch.args[index]);
    prepared.pointers.push_back(parameter.map ? static_cast<void *>(&parameter.map->encoded)
                                              : &parameter.word);
  }
}

/// The driver trusts the list of arguments, and would read past the end of a short one.
void Launcher::State::checkSignature(const PreparedLaunch &prepared) const {
  size_t given = prepared.parameters.size();
  for (size_t index = 0; index <= given; ++index) {
    size_t offset = 0, size = 0;
    if (driver.cuFuncGetParamInfo(prepared.function, index, &offset, &size) != CUDA_SUCCESS ||
        size == 0)
      return;
    if (index == given)
      throw ProgramRefused(prepared.description, " takes more than the ", given,
                           " arguments given");
    if (size > prepared.parameters[index].size)
      throw ProgramRefused("argument ", index, " of ", prepared.description, " has ",
                           prepared.parameters[index].size, " bytes, but the kernel takes ", size);
  }
}

void Launcher::State::checkResidency(const PreparedLaunch &prepared, const Launch &launch) const {
  if (!launch.cooperative)
    return;
  int64_t resident = 0;
  int count = 0;
  std::string doing = "find the occupancy of " + prepared.description;
  if (int64_t clusterSize = product(launch.cluster); clusterSize > 1) {
    CUlaunchConfig config = prepared.config;
    config.numAttrs = 1;
    checkAccepted(driver, driver.cuOccupancyMaxActiveClusters(&count, prepared.function, &config),
                  doing);
    resident = count * clusterSize;
  } else {
    int threads = std::min<int64_t>(product(launch.block), INT32_MAX);
    checkAccepted(driver,
                  driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(&count, prepared.function,
                                                                     threads, launch.shared),
                  doing);
    resident = int64_t{count} * sms;
  }
  if (product(launch.grid) > resident)
    throw ProgramRefused(prepared.description, " needs its ", product(launch.grid),
                         " CTAs to run at once, but this GPU holds ", resident,
                         "; was it compiled for another --target?");
}

void requireSm90(const Driver &driver, CUdevice device) {
  int major = 0, minor = 0;
  driver.check(
      driver.cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device),
      "read the GPU's architecture");
  driver.check(
      driver.cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device),
      "read the GPU's architecture");
  if (major == 9 && minor == 0)
    return;
  std::array<char, 256> name{};
  driver.check(driver.cuDeviceGetName(name.data(), name.size() - 1, device), "read the GPU's name");
  throw InputError("cuda:", device, " is an ", name.data(), " (sm_", major, minor,
                   "), and kix runs only on sm_90: H100 or H200");
}

Launcher::Launcher(const Driver &driver, CUdevice device, const Program &program)
    : state(std::make_unique<State>(driver)) {
  try {
    validate(program);
  } catch (const InputError &error) {
    throw ProgramRefused(error.what());
  }
  driver.check(
      driver.cuDeviceGetAttribute(&state->sms, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device),
      "count the GPU's SMs");
  for (const Buffer &buffer : program.buffers) {
    state->bufferIndex[buffer.name] = state->buffers.size();
    state->buffers.push_back({buffer.name});
  }
  if (program.launches.empty())
    return;

  state->loadModule(program);
  // Sized once: launches hold pointers into themselves.
  state->launches.resize(program.launches.size());
  for (size_t index = 0; index < program.launches.size(); ++index) {
    const Launch &launch = program.launches[index];
    PreparedLaunch &prepared = state->launches[index];
    prepared.description = describe(launch);
    prepared.function = state->findKernel(launch);
    configure(prepared, launch);
    state->prepareArguments(prepared, launch);
    state->checkSignature(prepared);
    state->checkResidency(prepared, launch);
  }
}

Launcher::~Launcher() = default;

void Launcher::bind(std::span<const CUdeviceptr> addresses) {
  if (addresses.size() != state->buffers.size())
    throw Error("the program has ", state->buffers.size(), " buffers, not ", addresses.size());
  for (size_t index = 0; index < addresses.size(); ++index) {
    State::BoundBuffer &buffer = state->buffers[index];
    if (buffer.address == addresses[index])
      continue;
    buffer.address.reset();
    for (Parameter *parameter : buffer.uses) {
      parameter->word = addresses[index] + parameter->offset;
      if (!parameter->map)
        continue;
      if (CUresult result = parameter->map->encode(state->driver, parameter->word))
        checkAccepted(state->driver, result, "encode a tensor map of '" + buffer.name + "'");
    }
    buffer.address = addresses[index];
  }
}

void Launcher::enqueue(CUstream stream) {
  for (PreparedLaunch &launch : state->launches) {
    launch.config.hStream = stream;
    if (CUresult result = state->driver.cuLaunchKernelEx(&launch.config, launch.function,
                                                         launch.pointers.data(), nullptr))
      checkAccepted(state->driver, result, "launch " + launch.description);
  }
}

const std::string &Launcher::cubinRefusal() const { return state->cubinRefusal; }

} // namespace kix
