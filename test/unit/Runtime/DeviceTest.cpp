// Both devices, the GPU through the stand-in driver.
#include "Fixtures.h"

#include "kix/Runtime/CudaDevice.h"
#include "kix/Runtime/Launcher.h"

namespace kix::test {
namespace {

using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::SizeIs;

Program recordedCase(const std::string &name) {
  return readCase("test/data/h100/conformance/" + name);
}

std::string filledWith(double value) {
  return ref::HostTensor::of(DType::F32, {kElements}, std::vector(kElements, value)).bytes;
}

/// Negates `out` in place, `launches` times.
Program repeated(int launches) {
  Program program = negating();
  program.launches[0].args[0] = BufferArgument{"out"};
  program.launches.resize(launches, Launch(program.launches[0]));
  return program;
}

class EitherDevice : public OnStandIn, public testing::WithParamInterface<const char *> {
protected:
  std::unique_ptr<LoadedProgram> load(const Program &program, const DeviceOptions &options = {}) {
    if (!device)
      device = openDevice(GetParam(), options);
    return device->load(program);
  }

  std::unique_ptr<Device> device;
};
INSTANTIATE_TEST_SUITE_P(, EitherDevice, testing::Values("sim", "cuda"));

TEST_P(EitherDevice, GivesWhatTheCardGave) {
  for (const char *name : {"multicast", "dependent-launch", "grid-flags", "tma-load-1d",
                           "tma-store-5d", "cluster-memory"}) {
    Program program = recordedCase(name);
    auto loaded = load(program);
    loaded->run();
    for (const Buffer &buffer : program.buffers)
      EXPECT_TRUE(!buffer.after || loaded->read(buffer.name) == buffer.after) << name;
  }
}

TEST_P(EitherDevice, KeepsBuffersFromRunToRun) {
  auto loaded = load(repeated(1));
  loaded->write("out", filledWith(3));
  loaded->run();
  EXPECT_EQ(loaded->read("out"), filledWith(-3));
  loaded->run();
  EXPECT_EQ(loaded->read("out"), filledWith(3));
  loaded->fill("out", 'a');
  loaded->write("out", "bc", 5);
  EXPECT_EQ(loaded->read("out", 4, 4), "abca");
}

TEST_P(EitherDevice, RefusesRangesOutsideABuffer) {
  auto loaded = load(negating());
  EXPECT_THAT([&] { loaded->read("missing"); }, throws<InputError>("no buffer 'missing'"));
  EXPECT_THAT([&] { loaded->write("out", "ab", 255); }, throws<InputError>("outside 'out'"));
  EXPECT_THAT([&] { loaded->read("out", -1, 1); }, throws<InputError>("outside 'out'"));
}

TEST_P(EitherDevice, TakesEmptyBuffersAndNoLaunches) {
  auto loaded =
      load({.ptx = ptxModule(""), .buffers = {{"out", DType::F32, {2, 0}, Role::Output}}});
  loaded->fill("out", 1);
  loaded->run();
  EXPECT_EQ(loaded->read("out"), "");
}

TEST_P(EitherDevice, RefusesWhatTheDriverRefuses) {
  auto expectRefused = [&](const char *what, Program program, auto change) {
    change(program.launches[0]);
    EXPECT_THROW(load(program)->run(), ProgramRefused) << what;
  };
  expectRefused("name", negating(), [](Launch &launch) { launch.kernel = "other"; });
  expectRefused("grid", negating(), [](Launch &launch) { launch.grid[1] = 70000; });
  expectRefused("shared", negating(), [](Launch &launch) { launch.shared = 232449; });
  expectRefused("cluster", negating(), [](Launch &launch) { launch.cluster[0] = 2; });
  expectRefused("few arguments", negating(), [](Launch &launch) { launch.args.pop_back(); });
  expectRefused("narrow argument", negating(), [](Launch &launch) { launch.args[1] = 0; });
  expectRefused("box", recordedCase("multicast"),
                [](Launch &launch) { std::get<TensorMapArgument>(launch.args[0]).box[0] = 3; });
  EXPECT_THROW(load(negating("frob;")), ProgramRefused);
}

TEST_P(EitherDevice, ReportsAFaultByItsKind) {
  auto loaded = load(storingThroughNull());
  loaded->fill("input_1", 0);
  EXPECT_THAT([&] { loaded->run(); },
              testing::Throws<DeviceFault>(testing::Field(&DeviceFault::kind, "out-of-bounds")));
}

TEST_P(EitherDevice, StaysWithinTheMemoryLimit) {
  EXPECT_THAT([&] { load(negating(), {.maxMemory = 500})->run(); },
              throws<OutOfMemory>("--max-memory allows 500 bytes"));
}

TEST_P(EitherDevice, SaysWhetherATimeIsAnEstimate) {
  Timing quick = load(negating())->time(kBrief), lengthy = load(slow())->time(kBrief);
  EXPECT_EQ(quick.estimated, GetParam() == std::string("sim"));
  EXPECT_EQ(quick.estimated, device->facts().simulated);
  EXPECT_LT(quick.mean(), lengthy.mean());
}

using Choosing = OnStandIn;

TEST_F(Choosing, AutoTakesTheFirstSm90Card) {
  set("CARDS", "a100,h100-sxm,h100-sxm");
  DeviceFacts facts = openDevice("auto")->facts();
  EXPECT_EQ(facts.device, "cuda:1");
  EXPECT_EQ(facts.target, "h100-sxm");
  EXPECT_EQ(facts.cudaVersion, "13.0");
  EXPECT_EQ(facts.driverVersion, "580.0.0");
  EXPECT_EQ(facts.powerLimitWatts, 700);
  EXPECT_THAT(listGpus(), ElementsAre("cuda:1", "cuda:2"));
}

TEST_F(Choosing, AnotherArchitectureIsRefusedByName) {
  set("CARDS", "a100");
  for (const char *name : {"cuda", "cuda:0"})
    EXPECT_THAT([&] { openDevice(name); }, throws<InputError>("NVIDIA a100 stand-in (sm_80)"));
  DeviceFacts facts = openDevice("auto")->facts();
  EXPECT_TRUE(facts.simulated);
  EXPECT_THAT(facts.fallbackReason, HasSubstr("sm_80"));
}

TEST_F(Choosing, BadNamesAreInputErrors) {
  EXPECT_THAT([] { openDevice("cuda:1"); }, throws<InputError>("the driver finds 1 GPU"));
  for (const char *name : {"gpu", "cuda:", "cuda:-1", "cuda:0x", "cuda:99999999999", ""})
    EXPECT_THAT([&] { openDevice(name); }, throws<InputError>("unknown device"));
}

TEST(Sizes, TakeBinaryAndDecimalUnits) {
  EXPECT_EQ(parseBytes("1.5GiB"), 3 << 29);
  EXPECT_EQ(parseBytes("512M"), 512 << 20);
  EXPECT_EQ(parseBytes("2 MB"), 2'000'000);
  for (const char *text : {"", "GiB", "-1G", "0", "nan", "inf", "3 apples"})
    EXPECT_THROW(parseBytes(text), InputError) << text;
}

class OnGpu : public OnStandIn {
protected:
  void SetUp() override {
    OnStandIn::SetUp();
    gpu.emplace(0);
    before = kixStandInCounts();
  }

  std::optional<CudaDevice> gpu;
  StandInCounts before;
};

TEST_F(OnGpu, SharedMemoryCoversAKernelsLargestLaunch) {
  Program program = repeated(2);
  program.launches[0].shared = 200'000;
  program.launches[1].shared = 16;
  EXPECT_NO_THROW(gpu->load(program)->run());
}

TEST_F(OnGpu, ClustersOfSixteenAreAllowed) {
  Program program = negating();
  program.launches[0].grid = program.launches[0].cluster = {16, 1, 1};
  EXPECT_NO_THROW(gpu->load(program)->run());
}

TEST_F(OnGpu, CtasThatMustRunTogetherAreCountedAtLoad) {
  auto cooperative = [](int64_t grid, int64_t cluster) {
    Program program = negating();
    Launch &launch = program.launches[0];
    launch.cooperative = true;
    launch.shared = 200'000;
    launch.grid[0] = grid;
    launch.cluster[0] = cluster;
    return program;
  };
  EXPECT_NO_THROW(gpu->load(cooperative(132, 1)));
  EXPECT_THAT([&] { gpu->load(cooperative(133, 1)); }, throws<ProgramRefused>("holds 132"));
  EXPECT_NO_THROW(gpu->load(cooperative(120, 4)));
  EXPECT_THAT([&] { gpu->load(cooperative(124, 4)); }, throws<ProgramRefused>("holds 120"));
}

TEST_F(OnGpu, ManyLaunchesReplayAsOneGraph) {
  auto loaded = gpu->load(repeated(41), {});
  loaded->write("out", filledWith(3));
  loaded->run();
  EXPECT_EQ(loaded->read("out"), filledWith(-3));
  loaded->run();
  EXPECT_EQ(kixStandInCounts().graphLaunches - before.graphLaunches, 2);
  EXPECT_EQ(kixStandInCounts().launches - before.launches, 41);

  gpu->capture([&] { loaded->enqueue(); })();
  EXPECT_EQ(loaded->read("out"), filledWith(-3));
  EXPECT_TRUE(loaded->time(kBrief).fromGraph);
  EXPECT_FALSE(gpu->load(repeated(2))->time(kBrief).fromGraph);
}

TEST_F(OnGpu, AFailedCaptureLeavesTheStreamUsable) {
  EXPECT_THROW(gpu->capture([&] { gpu->synchronize(); }), Error);
  EXPECT_NO_THROW(gpu->load(negating())->run());
}

TEST_F(OnGpu, TheCubinIsPreferredAndAFallbackIsTold) {
  Program program = negating();
  program.cubin = "\177ELF from a newer ptxas";
  EXPECT_THAT(gpu->load(program)->time(kBrief).warnings, Contains(HasSubstr("refused the cubin")));

  program.cubin = "\177ELF that loads";
  kixStandInTeachCubin(program.cubin, program.ptx);
  EXPECT_THAT(gpu->load(program)->time(kBrief).warnings, SizeIs(0));
  EXPECT_EQ(kixStandInCounts().cubinsLoaded - before.cubinsLoaded, 1);
}

TEST_F(OnGpu, OnlyMovedTensorMapsAreEncodedAgain) {
  Launcher launcher(gpu->driver(), 0, recordedCase("multicast"));
  auto encodedAfterBinding = [&](CUdeviceptr first, CUdeviceptr second, CUdeviceptr third) {
    launcher.bind(std::array{first, second, third});
    return kixStandInCounts().tensorMapsEncoded - before.tensorMapsEncoded;
  };
  EXPECT_EQ(encodedAfterBinding(512, 1024, 2048), 1);
  EXPECT_EQ(encodedAfterBinding(512, 1024, 2048), 1);
  EXPECT_EQ(encodedAfterBinding(4096, 8192, 16384), 2);
}

TEST_F(OnGpu, MemoryIsReturnedAndAFullCardIsNoFault) {
  gpu->load(negating())->run();
  EXPECT_EQ(kixStandInCounts().bytesHeld, before.bytesHeld);
  set("MEMORY", concat(before.bytesHeld + 300));
  EXPECT_THROW(gpu->load(negating()), OutOfMemory);
  EXPECT_EQ(gpu->availableBytes(), 300);
}

TEST_F(OnGpu, TheDefaultProtocolIsKernelBenchs) {
  int calls = 0;
  auto work = [&] { kixStandInEnqueue(gpu->stream(), ++calls, [] {}); };
  Timing timing = gpu->time({work}).front();
  ASSERT_THAT(timing.microseconds, SizeIs(100));
  // Three warm-ups and a discarded trial come first, and no sample holds the flush.
  EXPECT_NEAR(timing.microseconds.front(), 5, 1e-3);
  EXPECT_NEAR(timing.mean(), 54.5, 1e-3);
  EXPECT_EQ(kixStandInCounts().bytesFilled - before.bytesFilled, int64_t{101} * (256 << 20));
}

TEST_F(OnGpu, ContendersTakeTurnsBothWaysRound) {
  std::string order;
  auto contender = [&](char name, double microseconds) -> Enqueue {
    return [=, this, &order] {
      kixStandInEnqueue(gpu->stream(), microseconds, [=, &order] { order += name; });
    };
  };
  auto timings = gpu->time({contender('a', 10), contender('b', 20), contender('c', 30)},
                           {.warmups = 0, .discarded = 0, .trials = 3, .flushBytes = 0});
  EXPECT_EQ(order, "abccbaabc");
  EXPECT_THAT(timings[0].microseconds, Each(testing::DoubleNear(10, 1e-3)));
  EXPECT_THAT(timings[2].microseconds, Each(testing::DoubleNear(30, 1e-3)));
}

TEST_F(OnGpu, WorkOnAnotherStreamFallsUnderTheFloor) {
  Work matmul{.flops = 2.0 * 4096 * 4096 * 4096};
  auto timeOn = [&](CUstream stream) {
    return gpu->time({[=] { kixStandInEnqueue(stream, 150, [] {}); }}, kBrief).front().mean();
  };
  EXPECT_GT(timeOn(gpu->stream()), floorMicroseconds(matmul));
  EXPECT_LT(timeOn(nullptr), floorMicroseconds(matmul));
}

TEST_F(OnGpu, ThrottlingAndOtherProcessesAreReported) {
  auto loaded = gpu->load(negating());
  Timing calm = loaded->time(kBrief);
  ASSERT_TRUE(calm.conditions);
  EXPECT_EQ(calm.conditions->lowestSmMhz, 1980);
  EXPECT_EQ(calm.conditions->memoryMhz, 2619);
  EXPECT_THAT(calm.warnings, SizeIs(0));

  set("THROTTLE", "4");
  set("OTHER_PROCESSES", "2");
  EXPECT_THAT(timingFromJson(toJson(loaded->time(kBrief))).warnings,
              ElementsAre(HasSubstr("2 other processes"), HasSubstr("power cap")));
}

TEST_F(OnGpu, TimingGoesOnWithoutNvml) {
  setenv("KIX_NVML", "/nonexistent", 1);
  CudaDevice bare(0);
  Timing timing = bare.load(negating())->time(kBrief);
  EXPECT_FALSE(timing.conditions);
  EXPECT_THAT(timing.warnings, ElementsAre(HasSubstr("NVML is absent")));
}

} // namespace
} // namespace kix::test
