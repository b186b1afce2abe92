// The stand-in against what an H100's driver answered, as test/data/h100/micro recorded it.
#include "Fixtures.h"

#include "kix/Runtime/Driver.h"

namespace kix::test {
namespace {

std::vector<std::string> split(const std::string &text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream >> std::ws, part, separator);)
    parts.push_back(part);
  return parts;
}

/// By call, then by case.
const std::map<std::string, std::map<std::string, int>> &recorded() {
  static const auto table = [] {
    std::map<std::string, std::map<std::string, int>> rows;
    for (std::string line : split(readText("test/data/h100/micro/driver-errors.csv"), '\n')) {
      std::erase(line, '"');
      size_t first = line.find(','), result = line.rfind(',', line.rfind(',') - 1);
      rows[line.substr(0, first)][line.substr(first + 1, result - first - 1)] =
          std::atoi(&line[result + 1]);
    }
    return rows;
  }();
  return table;
}

void expectRecorded(const std::string &call, const std::string &situation, CUresult result) {
  EXPECT_EQ(result, recorded().at(call).at(situation)) << call << ": " << situation;
}

class StandIn : public OnStandIn {
protected:
  void SetUp() override {
    OnStandIn::SetUp();
    CUcontext context = nullptr;
    ASSERT_EQ(cuDevicePrimaryCtxRetain(&context, 0), CUDA_SUCCESS);
    cuCtxSetCurrent(context);
  }

  CUfunction kernel(const std::string &directives = "", const std::string &body = "") {
    std::string ptx = ptxModule(".visible .entry k() " + directives + " {\n" + body + "\nret;\n}");
    CUfunction function = nullptr;
    EXPECT_EQ(cuModuleLoadData(&module, ptx.c_str()), CUDA_SUCCESS) << ptx;
    EXPECT_EQ(cuModuleGetFunction(&function, module, "k"), CUDA_SUCCESS);
    return function;
  }

  struct Shape {
    std::array<unsigned, 3> grid{1, 1, 1}, block{32, 1, 1};
    std::optional<std::array<unsigned, 3>> cluster;
    unsigned shared = 0;
    bool cooperative = false;
  };

  static CUresult launch(CUfunction function, const Shape &shape) {
    std::array<CUlaunchAttribute, 2> attributes{};
    attributes[0].id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
    attributes[0].value.cooperative = shape.cooperative;
    if (const auto &cluster = shape.cluster) {
      attributes[1].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
      attributes[1].value.clusterDim = {(*cluster)[0], (*cluster)[1], (*cluster)[2]};
    }
    CUlaunchConfig config{
        shape.grid[0],  shape.grid[1], shape.grid[2], shape.block[0],    shape.block[1],
        shape.block[2], shape.shared,  nullptr,       attributes.data(), 2};
    return cuLaunchKernelEx(&config, function, nullptr, nullptr);
  }

  /// Launches with the shape that a case's text names, as in "grid 4x1, cluster 2x2".
  static void expectLaunch(CUfunction function, const std::string &situation, Shape shape) {
    std::istringstream words(situation);
    auto extent = [&] {
      std::array<unsigned, 3> size{1, 1, 1};
      std::string text;
      words >> text;
      std::ranges::transform(split(text, 'x'), size.begin(), [](auto &n) { return std::stoul(n); });
      return size;
    };
    for (std::string word; words >> word && word != "with";) {
      shape.cooperative |= word == "cooperative,";
      if (word == "grid")
        shape.grid = extent();
      if (word == "block")
        shape.block = extent();
      if (word == "cluster" && words.peek() == ' ' && std::isdigit(situation[1 + words.tellg()]))
        shape.cluster = extent();
      if (word == "shared" && std::isdigit(situation[1 + words.tellg()]))
        shape.shared = extent()[0];
    }
    expectRecorded("cuLaunchKernelEx", situation, launch(function, shape));
  }

  static void expectLaunches(CUfunction function, std::initializer_list<std::string> situations) {
    for (const std::string &situation : situations)
      expectLaunch(function, situation, {});
  }

  static CUresult allowShared(CUfunction function, int bytes) {
    return cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes);
  }

  CUmodule module = nullptr;
  CUdeviceptr address = 0;
  int number = 0;
};

TEST_F(StandIn, NeedsInitialisingAndAContext) {
  kixStandInRestart();
  expectRecorded("cuDeviceGetCount", "before cuInit", cuDeviceGetCount(&number));
  expectRecorded("cuMemAlloc", "before cuInit", cuMemAlloc(&address, 16));
  expectRecorded("cuInit", "flags 1", cuInit(1));
  cuInit(0);
  expectRecorded("cuMemAlloc", "no current context", cuMemAlloc(&address, 16));
  expectRecorded("cuCtxSynchronize", "no current context", cuCtxSynchronize());
  expectRecorded("cuDeviceGet", "ordinal 1 of 1", cuDeviceGet(&number, 1));
}

TEST_F(StandIn, RefusesBadAllocationsAndCopies) {
  std::string host(4097, 'x');
  expectRecorded("cuMemAlloc", "0 bytes", cuMemAlloc(&address, 0));
  expectRecorded("cuMemAlloc", "1 TiB", cuMemAlloc(&address, size_t{1} << 40));
  expectRecorded("cuMemAlloc", "16 bytes after running out", cuMemAlloc(&address, 4096));
  EXPECT_EQ(address % 512, 0u);
  expectRecorded("cuMemcpyHtoD", "4097 bytes into 4096", cuMemcpyHtoD(address, host.data(), 4097));
  expectRecorded("cuMemcpyDtoH", "4097 bytes out of 4096", cuMemcpyDtoH(&host[0], address, 4097));
  expectRecorded("cuMemcpyHtoD", "0 bytes", cuMemcpyHtoD(address, host.data(), 0));
  expectRecorded("cuMemcpyHtoD", "null destination", cuMemcpyHtoD(0, host.data(), 4));
  expectRecorded("cuMemsetD8", "4097 bytes into 4096", cuMemsetD8Async(address, 0, 4097, nullptr));
  expectRecorded("cuMemsetD32", "address 2 bytes in", cuMemsetD32Async(address + 2, 0, 1, nullptr));
  expectRecorded("cuMemFree", "null", cuMemFree(0));
  expectRecorded("cuMemFree", "address 256 bytes in", cuMemFree(address + 256));
  EXPECT_EQ(cuMemFree(address), CUDA_SUCCESS);
  expectRecorded("cuMemFree", "second time", cuMemFree(address));
}

TEST_F(StandIn, RefusesBadModules) {
  const std::string entry = "\n.address_size 64\n.visible .entry k() {\n";
  for (const auto &[situation, image] : std::map<std::string, std::string>{
           {"text that is not PTX", "hello"},
           {"PTX with an unknown instruction", ".version 8.0\n.target sm_90a" + entry + "frob;\n}"},
           {"PTX version 9.9", ".version 9.9\n.target sm_90a" + entry + "ret;\n}"},
           {"PTX for sm_100a", ".version 8.8\n.target sm_100a" + entry + "ret;\n}"},
           {"cubin for sm_80", "\177ELF of another card"},
           {"PTX 8.0 for sm_90a", ".version 8.0\n.target sm_90a" + entry + "ret;\n}"}})
    expectRecorded("cuModuleLoadData", situation, cuModuleLoadData(&module, image.c_str()));
  CUfunction function = kernel();
  expectRecorded("cuModuleGetFunction", "unknown name",
                 cuModuleGetFunction(&function, module, "x"));
}

TEST_F(StandIn, RefusesBadGridsAndBlocks) {
  set("DRY", "1");
  expectLaunches(kernel(),
                 {"grid 0x1x1", "grid 1x0x1", "grid 1x65535x1", "grid 1x65536x1", "grid 1x1x65536",
                  "grid 2147483648x1x1", "block 0x1x1", "block 1024x1x1", "block 1025x1x1",
                  "block 32x33x1", "block 1x1x64", "block 1x1x65"});
  expectLaunches(kernel(".reqntid 128"),
                 {"block 64 with .reqntid 128", "block 64x2 with .reqntid 128"});
  expectLaunches(kernel(".maxntid 128"), {"block 129 with .maxntid 128"});
  expectLaunches(kernel(".maxnreg 168"),
                 {"block 384 with 168 registers", "block 385 with 168 registers"});
  expectLaunches(kernel(".maxnreg 200"), {"block 288 with 200 registers"});
}

TEST_F(StandIn, LargeSharedMemoryNeedsOptingIn) {
  set("DRY", "1");
  CUfunction function = kernel();
  auto expectShared = [&](unsigned bytes, const char *when) {
    expectRecorded("cuLaunchKernelEx", concat(bytes, " dynamic shared bytes ", when),
                   launch(function, {.shared = bytes}));
  };
  auto expectAllowing = [&](int bytes, const char *rest = "") {
    expectRecorded("cuFuncSetAttribute", concat("max dynamic shared ", bytes, rest),
                   allowShared(function, bytes));
  };
  expectShared(49152, "without opting in");
  expectShared(49153, "without opting in");
  for (int bytes : {232449, -1, 1024})
    expectAllowing(bytes);
  expectShared(2048, "after setting the maximum to 1024");
  expectAllowing(232448);
  expectShared(232448, "after opting in");
  expectShared(232449, "after opting in");
  function = kernel("", ".shared .b32 fixed[512];\nst.shared.b32 [fixed], 0;");
  expectAllowing(230400, " with 2048 static");
  expectAllowing(230401, " with 2048 static");
}

TEST_F(StandIn, RefusesBadClustersAndCooperativeGrids) {
  set("DRY", "1");
  CUfunction function = kernel();
  allowShared(function, 232448);
  expectLaunches(function, {"grid 3, cluster 2", "grid 3, cluster 3", "grid 4x1, cluster 2x2"});
  Shape divisible{.grid = {32 * 9 * 17, 1, 1}};
  for (const char *situation :
       {"cluster 0", "cluster 8", "cluster 9 without the non-portable attribute",
        "cluster 16 without the non-portable attribute"})
    expectLaunch(function, situation, divisible);
  cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
  for (const char *situation : {"cluster 16", "cluster 17", "cluster 32"})
    expectLaunch(function, situation, divisible);
  for (const char *rest : {"no cluster attribute", "cluster 4", "grid 3"})
    expectLaunch(kernel(".reqnctapercluster 2"), concat(".reqnctapercluster 2, ", rest), divisible);

  for (const auto &[situation, result] : recorded().at("cuLaunchKernelEx")) {
    if (situation.starts_with("cooperative")) {
      expectLaunch(function, situation, {});
      ++number;
    }
  }
  EXPECT_EQ(number, 10);
}

/// Encodes the table's base case with a row's changes, such as "swizzle=64; box=16x8".
CUresult encodeChanged(const std::string &changes) {
  std::map<std::string, std::string> fields = {
      {"dims", "64x64"}, {"strides", "256"}, {"box", "32x8"}, {"element_strides", "1x1x1x1x1x1"}};
  for (const std::string &change : split(changes, ';'))
    fields[change.substr(0, change.find('='))] = change.substr(change.find('=') + 1);
  auto number = [&](const char *name) { return std::atoi(fields[name].c_str()); };
  auto list = [&]<typename Number>(const char *name, Number) {
    std::array<Number, 6> values{};
    std::ranges::transform(split(fields[name], 'x'), values.begin(),
                           [](const std::string &text) { return std::atoll(text.c_str()); });
    return values;
  };
  auto dims = list("dims", cuuint64_t{}), strides = list("strides", cuuint64_t{});
  auto box = list("box", 0u), elementStrides = list("element_strides", 0u);
  const std::map<std::string, int> types = {{"", 7}, {"i32", 3}, {"f16", 6}, {"tf32", 11}};
  int type = number("dtype_enum") ? number("dtype_enum") : types.at(fields["dtype"]);
  int swizzle = number("swizzle_enum") + std::bit_width(unsigned(number("swizzle")) / 32);
  uintptr_t address = fields["address"] == "null" ? 0 : 4096 + number("address_offset");
  CUtensorMap map;
  return cuTensorMapEncodeTiled(
      &map, CUtensorMapDataType(type),
      fields["rank"] == "0" ? 0 : split(fields["dims"], 'x').size(),
      reinterpret_cast<void *>(address), dims.data(),
      fields["strides"] == "null" ? nullptr : strides.data(), box.data(), elementStrides.data(),
      CUtensorMapInterleave(!fields["interleave"].empty()), CUtensorMapSwizzle(swizzle),
      CUtensorMapL2promotion(number("l2_promotion_enum")),
      CUtensorMapFloatOOBfill(!fields["fill"].empty()));
}

TEST_F(StandIn, EncodesTheTensorMapsThatTheCardEncodes) {
  for (const auto &[situation, result] : recorded().at("cuTensorMapEncodeTiled")) {
    if (situation.find('=') < situation.find(' ')) {
      EXPECT_EQ(encodeChanged(situation), result) << situation;
      ++number;
    }
  }
  EXPECT_GT(number, 50);
}

TEST_F(StandIn, AFaultShowsAtTheNextWaitAndThenAlways) {
  for (const auto &[fault, body] : std::map<std::string, std::string>{
           {"a trap", "trap;"},
           {"a misaligned shared load", ".shared .align 4 .b32 s[4];\n.reg .b32 %r;\n"
                                        "ld.volatile.shared.b32 %r, [s+2];"}}) {
    SetUp();
    CUfunction function = kernel("", body);
    CUcontext context = nullptr;
    std::string after = "after " + fault;
    expectRecorded("cuLaunchKernelEx", "kernel that makes " + fault, launch(function, {}));
    expectRecorded("cuCtxSynchronize", after, cuCtxSynchronize());
    expectRecorded("cuCtxSynchronize", after + " (again)", cuCtxSynchronize());
    expectRecorded("cuLaunchKernelEx", after, launch(function, {}));
    expectRecorded("cuMemAlloc", after, cuMemAlloc(&address, 16));
    expectRecorded("cuMemFree", after, cuMemFree(0));
    expectRecorded("cuModuleUnload", after, cuModuleUnload(module));
    expectRecorded("cuTensorMapEncodeTiled", after, encodeChanged(""));
    expectRecorded("cuCtxGetCurrent", after, cuCtxGetCurrent(&context));
    expectRecorded("cuDeviceGetAttribute", after,
                   cuDeviceGetAttribute(&number, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0));
    expectRecorded("cuDevicePrimaryCtxRelease", after, cuDevicePrimaryCtxRelease(0));
    expectRecorded("cuDevicePrimaryCtxRetain", after + " (after the release)",
                   cuDevicePrimaryCtxRetain(&context, 0));
  }
}

TEST_F(StandIn, AnEventHasNoTimeUntilItsWorkIsDone) {
  CUevent start = nullptr, end = nullptr;
  float milliseconds = 0;
  cuEventCreate(&start, 0);
  cuEventCreate(&end, 0);
  auto elapsed = [&] { return cuEventElapsedTime(&milliseconds, start, end); };
  expectRecorded("cuEventElapsedTime", "never recorded", elapsed());
  cuEventRecord(start, nullptr);
  kixStandInEnqueue(nullptr, 250, [] {});
  cuEventRecord(end, nullptr);
  expectRecorded("cuEventElapsedTime", "kernel still running", elapsed());
  cuCtxSynchronize();
  EXPECT_EQ(elapsed(), CUDA_SUCCESS);
  EXPECT_FLOAT_EQ(milliseconds, 0.25);
}

} // namespace
} // namespace kix::test
