#include "kix/Sim/Estimate.h"

namespace kix::sim {
namespace {

using testing::AllOf;
using testing::Gt;
using testing::HasSubstr;
using testing::Lt;

constexpr int64_t kSms = 132;
constexpr int64_t kMiB = 1 << 20;

/// A kernel of two buffers and a number, with %x, %y, %n, %t (the thread), %c (the CTA), %i (the
/// thread in the grid) and %s (shared memory) set before `body`.
Program programOf(const std::string &body, int64_t ctas, int64_t threads, int64_t bytes,
                  int64_t n = 0) {
  Program program;
  program.ptx = R"(.version 8.7
.target sm_90a
.address_size 64
.extern .shared .align 128 .b8 tile[];
.visible .entry test(.param .u64 x, .param .u64 y, .param .u64 n) {
  .reg .b64 %x, %y, %n, %i, %a, %b, %k, %j;
  .reg .b32 %t, %c, %s, %u, %v, %w;
  .reg .f32 %f<8>;
  .reg .pred %p, %q;
  ld.param.u64 %x, [x]; ld.param.u64 %y, [y]; ld.param.u64 %n, [n];
  mov.u32 %t, %tid.x; mov.u32 %c, %ctaid.x; mov.u32 %s, tile; mov.u32 %u, %ntid.x;
  cvt.u64.u32 %i, %t; mad.wide.u32 %i, %c, %u, %i;
)" + body + "\n  ret;\n}\n";
  program.buffers = {{.name = "x", .shape = {bytes / 4}}, {.name = "y", .shape = {bytes / 4}}};
  program.launches = {{.kernel = "test",
                       .grid = {ctas, 1, 1},
                       .block = {threads, 1, 1},
                       .registers = 32,
                       .args = {BufferArgument{"x"}, BufferArgument{"y"}, n}}};
  return program;
}

constexpr int kFirstLineOfBody = 13;

Program copyOf(int64_t bytes) {
  return programOf(R"(mad.lo.u64 %a, %i, 16, %x; mad.lo.u64 %b, %i, 16, %y;
                      ld.global.v4.f32 {%f0, %f1, %f2, %f3}, [%a];
                      st.global.v4.f32 [%b], {%f0, %f1, %f2, %f3};)",
                   bytes / 4096, 256, bytes);
}

/// Every thread sums %n bytes of x with a stride of the whole grid.
std::string sumLoop(const std::string &label, int64_t threads) {
  return concat("mul.lo.u64 %k, %i, 16;\n", label, ": add.u64 %a, %x, %k;",
                "ld.global.v4.f32 {%f0, %f1, %f2, %f3}, [%a]; add.f32 %f4, %f4, %f0;",
                "add.u64 %k, %k, ", 16 * threads, "; setp.lt.u64 %p, %k, %n; @%p bra ", label,
                ";\n");
}

double timeOf(const Program &program) { return estimate(program).microseconds; }

auto isNear(double value, double fraction) {
  return AllOf(Gt(value * (1 - fraction)), Lt(value * (1 + fraction)));
}

Fault faultOf(const Program &program) {
  try {
    estimate(program);
  } catch (const FaultError &error) {
    return error.fault;
  }
  return {.kind = "none"};
}

TEST(Timing, ACopyOfAnySizeRunsAtTheRateOfDram) {
  for (int64_t bytes : {256 * kMiB, 16384 * kMiB}) {
    Estimate result = estimate(copyOf(bytes));
    EXPECT_THAT(result.microseconds, isNear(4.6 + 2.0 * bytes / 3030e3, 0.05));
    const LaunchEstimate &launch = result.launches[0];
    EXPECT_EQ(launch.bound, "DRAM");
    EXPECT_THAT(launch.counters.dramBytesRead, isNear(double(bytes), 0.01));
    EXPECT_THAT(launch.counters.dramBytesWritten, isNear(double(bytes), 0.01));
  }
}

TEST(Timing, TheLastCtaIsCheckedPastFourGigabytes) {
  Program program = copyOf(8192 * kMiB);
  program.buffers[1].shape[0] -= 1;
  Fault fault = faultOf(program);
  EXPECT_EQ(fault.kind, "out-of-bounds");
  EXPECT_EQ(fault.line, kFirstLineOfBody + 2);
  EXPECT_THAT(fault.message, HasSubstr("'y'"));
}

TEST(Timing, AnOffsetThatWrapsIn32BitsIsOutOfBounds) {
  Program program = programOf(R"(cvt.u32.u64 %v, %i; shl.b32 %v, %v, 2; cvt.s64.s32 %k, %v;
                                 add.u64 %a, %x, %k; st.global.f32 [%a], %f0;)",
                              3 * kMiB, 256, 3072 * kMiB);
  EXPECT_EQ(faultOf(program).kind, "out-of-bounds");
}

TEST(Timing, LongLoopsAreShortenedAndEveryPassCounts) {
  int64_t bytes = 32768 * kMiB, threads = 2 * kSms * 1024;
  Estimate once = estimate(programOf(sumLoop("first", threads), 2 * kSms, 1024, bytes, bytes));
  EXPECT_LT(once.launches[0].sampledFraction, 0.2);
  EXPECT_THAT(once.microseconds, isNear(bytes / 3070e3, 0.07));
  std::string twice = sumLoop("first", threads) + sumLoop("second", threads);
  EXPECT_THAT(timeOf(programOf(twice, 2 * kSms, 1024, bytes, bytes)),
              isNear(2 * once.microseconds, 0.05));
}

TEST(Timing, TheEndOfAShortenedLoopIsChecked) {
  int64_t bytes = 32768 * kMiB;
  Program program = programOf(sumLoop("loop", kSms * 1024), kSms, 1024, bytes, bytes + 4 * kMiB);
  EXPECT_EQ(faultOf(program).kind, "out-of-bounds");
}

TEST(Timing, FewerBytesInFlightReadMoreSlowly) {
  int64_t bytes = 256 * kMiB;
  for (int64_t threads : {128, 512}) {
    std::string body = sumLoop("loop", kSms * threads);
    body.insert(body.find("add.u64"), ".pragma \"nounroll\";");
    double rate = 1 / std::hypot(390.0 / double(kSms * threads * 16), 1 / 3140.0);
    EXPECT_THAT(timeOf(programOf(body, kSms, threads, bytes, bytes)),
                isNear(bytes / rate / 1e3, 0.2));
  }
}

TEST(Timing, AnAtomicCounterSharesOutItsJobs) {
  // Each job stores 16 KiB.
  std::string body = R"(
    job: setp.eq.u32 %p, %t, 0;
      @%p atom.global.add.u32 %v, [%y], 1;
      @%p st.shared.u32 [%s], %v;
      bar.sync 0; ld.shared.u32 %w, [%s]; bar.sync 0;
      cvt.u64.u32 %j, %w; setp.ge.u64 %q, %j, %n; @%q bra done;
      mad.lo.u64 %a, %j, 16384, %x; mad.wide.u32 %a, %t, 16, %a;
      st.global.v4.f32 [%a], {%f0, %f1, %f2, %f3};
      bra job;
    done:)";
  Program program = programOf(body, kSms, 1024, 1024 * kMiB, 65536);
  program.launches[0].shared = 4;
  program.buffers[1] = {.name = "y", .dtype = DType::I32, .shape = {1}};
  EXPECT_THAT(estimate(program).launches[0].counters.dramBytesWritten, isNear(1024.0 * kMiB, 0.02));
}

TEST(Timing, GridBarriersPassAndCostTheirLatency) {
  for (const char *compare : {"lt", "ne"}) {
    std::string body = concat(R"(
      mov.u64 %k, 0; mov.u32 %w, 0;
      round: add.u32 %w, %w, 132; red.relaxed.gpu.global.add.u32 [%y], 1;
      spin: ld.relaxed.gpu.global.u32 %v, [%y]; setp.)",
                              compare, R"(.u32 %p, %v, %w; @%p bra spin;
      add.u64 %k, %k, 1; setp.lt.u64 %q, %k, %n; @%q bra round;)");
    Program program = programOf(body, kSms, 1, 4, 1000);
    program.buffers[1].dtype = DType::I32;
    EXPECT_THAT(timeOf(program), isNear(660, 0.25)) << compare;
  }
}

TEST(Timing, AddingZeroToAFlagPollsIt) {
  auto timeWith = [](const char *poll) {
    Program program = programOf(concat("spin: ", poll, "; setp.eq.u32 %p, %v, 0; @%p bra spin;"),
                                kSms, 1, 4 * kMiB);
    program.buffers[1].dtype = DType::I32;
    return timeOf(program);
  };
  EXPECT_THAT(timeWith("atom.global.add.u32 %v, [%y], 0"),
              isNear(timeWith("ld.relaxed.gpu.global.u32 %v, [%y]"), 0.2));
}

TEST(Timing, AWarpSeesWhatWasStoredBeforeItsWaitEnded) {
  // The second warp posts an offset late. Without it, the address lies before the buffer.
  Program program = programOf(R"(setp.lt.u32 %p, %t, 32; @%p bra meet; mov.u64 %k, 0;
    delay: add.u64 %k, %k, 1; setp.lt.u64 %q, %k, %n; @%q bra delay;
    st.shared.u32 [%s], 64;
    meet: bar.sync 0; ld.shared.u32 %v, [%s]; mad.wide.u32 %a, %v, 1, %x; st.global.f32 [%a+-64], %f0;)",
                              1, 64, 4, 50);
  program.launches[0].shared = 4;
  EXPECT_EQ(faultOf(program).kind, "none");
}

TEST(Timing, ATensorMapMayBeMadeOnTheDevice) {
  std::string body = "mad.lo.u32 %v, %t, 4, %s; st.shared.u32 [%v], 0; bar.warp.sync -1;"
                     "setp.eq.u32 %p, %t, 0; mad.wide.u32 %a, %c, 128, %y;"
                     "@%p tensormap.replace.tile.global_address.shared::cta.b1024.b64 [%s], %x;";
  for (auto [field, value] : {std::pair("box_dim", 256), std::pair("global_dim", 1 << 20),
                              std::pair("element_stride", 1)})
    body += concat("@%p tensormap.replace.tile.", field, ".shared::cta.b1024.b32 [%s], 0, ", value,
                   ";");
  body += R"(@%p tensormap.replace.tile.rank.shared::cta.b1024.b32 [%s], 0;
    tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%a], [%s], 128;
    fence.proxy.tensormap::generic.acquire.gpu [%a], 128; shl.b32 %w, %c, 8;
    @%p cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%a, {%w}], [%s+128];)";
  Program program = programOf(body, 4096, 32, kMiB);
  program.launches[0].shared = 384;
  EXPECT_THAT(estimate(program).launches[0].counters.dramBytesWritten, isNear(kMiB, 0.02));
}

TEST(Timing, AWaitThatNoValueEndsIsAnError) {
  Program program = programOf(R"(spin: ld.relaxed.gpu.global.u32 %v, [%y];
                                 setp.ne.u32 %p, %v, %v; @!%p bra spin;)",
                              1, 32, 4);
  EXPECT_THROW(estimate(program), InputError);
}

TEST(Timing, AMissingArrivalIsADeadlock) {
  Program program =
      programOf(R"(mbarrier.init.shared.b64 [%s], 33; mbarrier.arrive.shared.b64 _, [%s];
                                 wait: mbarrier.try_wait.parity.shared.b64 %p, [%s], 0;
                                 @!%p bra wait;)",
                1, 32, 4);
  program.launches[0].shared = 8;
  Fault fault = faultOf(program);
  EXPECT_EQ(fault.kind, "deadlock");
  EXPECT_EQ(fault.line, kFirstLineOfBody + 1);
}

TEST(Timing, BankConflictsAreCounted) {
  auto countersOf = [](int stride) {
    Program program = programOf(
        concat("mad.lo.u32 %v, %t, ", stride, ", %s; st.shared.f32 [%v], %f0;"), kSms, 32, 4);
    program.launches[0].shared = 8192;
    return estimate(program).launches[0].counters;
  };
  EXPECT_EQ(countersOf(4).sharedBankConflicts, 0);
  EXPECT_EQ(countersOf(132).sharedBankConflicts, 0);
  EXPECT_EQ(countersOf(32).sharedBankConflicts, 7 * kSms);
  EXPECT_EQ(countersOf(128).sharedWavefronts, 32 * kSms);
}

TEST(Timing, BankConflictsAreBlamedOnTheirLine) {
  Program program = programOf(R"(mad.lo.u32 %v, %t, 4, %s; st.shared.f32 [%v], %f0;
                                 mad.lo.u32 %w, %t, 128, %s; st.shared.f32 [%w], %f0;)",
                              kSms, 256, 4);
  program.launches[0].shared = 32768;
  Estimate result = estimate(program);
  ASSERT_EQ(result.launches[0].conflicts.size(), 1U);
  EXPECT_EQ(result.launches[0].conflicts[0].line, kFirstLineOfBody + 1);
  EXPECT_THAT(explain(result),
              HasSubstr(concat("kernel.ptx:", kFirstLineOfBody + 1, ": bank conflicts")));
}

/// %n trips of 64 shared stores with 32-way conflicts. The run cannot skip any, as a barrier with a
/// name counts them.
std::string bankBoundLoop(const std::string &label) {
  std::string body =
      concat("mov.u64 %k, 0; and.b32 %v, %t, 31; mad.lo.u32 %v, %v, 128, %s;\n", label, ':');
  for (int store = 0; store < 64; ++store)
    body += "st.volatile.shared.f32 [%v], %f0;";
  return concat(body, "bar.arrive 1, 32; add.u64 %k, %k, 1; setp.lt.u64 %p, %k, %n; @%p bra ",
                label, ";\n");
}

TEST(Timing, ARunThatStopsEarlyCountsLaggingWarpsAndLaterLoops) {
  constexpr int64_t kTrips = 1600, kWarps = 16;
  double microsecondsEach = kTrips * kWarps * 64 * 32 / 1980.0;
  std::string body;
  for (int loops : {1, 2}) {
    body += bankBoundLoop(concat("loop", loops));
    Program program = programOf(body, kSms, 32 * kWarps, 4, kTrips);
    program.launches[0].shared = 4096;
    Estimate result = estimate(program);
    EXPECT_LT(result.launches[0].sampledFraction, 1);
    EXPECT_THAT(result.microseconds, isNear(loops * microsecondsEach, 0.03));
  }
}

TEST(Timing, AGatherTakesIndexZero) {
  Program program = programOf(R"(mad.lo.u64 %a, %i, 8, %y; ld.global.u64 %k, [%a];
                                 mad.lo.u64 %b, %k, 4, %x; ld.global.f32 %f0, [%b];
                                 st.global.f32 [%a], %f0;)",
                              4096, 256, 4);
  program.buffers[1] = {.name = "y", .dtype = DType::I64, .shape = {kMiB}};
  EXPECT_THAT(estimate(program).launches[0].counters.dramBytesRead, isNear(8.0 * kMiB, 0.02));
}

TEST(Timing, OnlyTheUsedPartOfAScratchBufferIsRead) {
  // Every CTA reads the same 1 MiB.
  std::string body = "cvt.u64.u32 %i, %t;" + sumLoop("loop", 1024);
  Program program = programOf(body, kSms, 1024, 1024 * kMiB, kMiB);
  program.buffers[0].role = Role::Scratch;
  EXPECT_THAT(estimate(program).launches[0].counters.dramBytesRead, isNear(kMiB, 0.05));
}

TEST(Timing, OnePassOverALargeBufferReadsItOnceHoweverWideTheWindow) {
  // Each thread sums 17 rows. Its first loads are of its own row, and show no sharing.
  constexpr int64_t kRow = 4 * kMiB / 32, kBytes = 256 * kMiB;
  std::string body = "mad.lo.u64 %a, %i, 4, %x;";
  for (int64_t row = 0; row < 32; ++row)
    body += concat("ld.global.f32 %f0, [%a+", std::max<int64_t>(0, row - 15) * kRow,
                   "]; add.f32 %f1, %f1, %f0; bar.sync 0;");
  Program program =
      programOf(body + "st.global.f32 [%y], %f1;", (kBytes - 16 * kRow) / 1024, 256, kBytes);
  EXPECT_THAT(estimate(program).launches[0].counters.dramBytesRead, isNear(kBytes, 0.2));
}

TEST(Timing, CtasOfOneSmThatRereadWeightsFetchThemOnce) {
  for (int64_t threads : {512, 768, 1024}) {
    Program program = programOf(R"(mad.wide.u32 %a, %t, 16, %x; mov.u64 %k, 0;
      loop: ld.global.cg.v4.f32 {%f0, %f1, %f2, %f3}, [%a]; add.f32 %f4, %f4, %f0; bar.sync 0;
      add.u64 %k, %k, 1; setp.lt.u64 %p, %k, %n; @%p bra loop; st.global.f32 [%y], %f4;)",
                                2 * kSms, threads, 16 * threads, 50);
    EXPECT_THAT(estimate(program).launches[0].counters.dramBytesRead, isNear(16.0 * threads, 0.1));
  }
}

TEST(Timing, LaunchesOnBuffersOfOneSizeShareTheirSimulation) {
  Program program = copyOf(2 * kMiB);
  for (int index = 0; index < 20; ++index) {
    Launch next = program.launches.back();
    program.buffers.push_back({.name = concat('z', index), .shape = program.buffers[0].shape});
    next.args[0] = next.args[1];
    next.args[1] = BufferArgument{program.buffers.back().name};
    program.launches.push_back(next);
  }
  Estimate result = estimate(program);
  EXPECT_EQ(std::ranges::count(result.launches, true, &LaunchEstimate::simulated), 4);
  // Its input was written by a launch that was not simulated.
  EXPECT_EQ(result.launches.back().counters.dramBytesRead, 0);
}

TEST(Timing, ALaterLaunchFindsASmallBufferInL2) {
  for (auto [bytes, missed] : {std::pair(4 * kMiB, 0.0), std::pair(256 * kMiB, 1.0)}) {
    Program program = copyOf(bytes);
    program.launches.push_back(program.launches[0]);
    std::swap(program.launches[1].args[0], program.launches[1].args[1]);
    EXPECT_NEAR(estimate(program).launches[1].counters.dramBytesRead / bytes, missed, 0.01);
  }
}

TEST(Timing, ThousandsOfLaunchesAreInterpolated) {
  Program program = programOf(R"(mov.u64 %k, 0;
                                 loop: nanosleep.u32 0; ex2.approx.ftz.f32 %f0, %f0; add.u64 %k, %k, 1;
                                 setp.lt.u64 %p, %k, %n; @%p bra loop; st.global.f32 [%y], %f0;)",
                              1, 32, 4);
  Program middle = program;
  middle.launches[0].args[2] = int64_t{1000};
  middle.launches.push_back(middle.launches[0]);
  program.launches.resize(2001, program.launches[0]);
  for (int64_t step = 0; step <= 2000; ++step)
    program.launches[step].args[2] = step;
  Estimate result = estimate(program);
  EXPECT_LT(std::ranges::count(result.launches, true, &LaunchEstimate::simulated), 10);
  EXPECT_THAT(result.microseconds, isNear(2001 * estimate(middle).launches[1].microseconds, 0.02));
  EXPECT_THAT(explain(result), HasSubstr("one of 2001 launches"));
}

TEST(Timing, ThePcieCardIsSlowerAndSaysThatItIsUnmeasured) {
  Estimate result = estimate(copyOf(256 * kMiB), {.gpu = findGpu("h100-pcie")});
  EXPECT_GT(result.microseconds, 2 * 256.0 * kMiB / 2000e3);
  EXPECT_FALSE(toJson(result)["calibrated"]);
  EXPECT_THAT(explain(result), HasSubstr("no measurement"));
}

TEST(Timing, UnknownConstantsAreRefused) {
  EXPECT_THROW(estimate(copyOf(kMiB), {.constants = {{"warpSpeed", 9}}}), InputError);
  EXPECT_THROW(estimate(copyOf(kMiB), {.constants = {{"clock", 0}}}), InputError);
}

TEST(Timing, WaitsAreBlamedOnTheLineThatNeedsTheLoad) {
  Estimate result = estimate(copyOf(64 * kMiB), {.timeline = true});
  const WaitSite &site = result.launches[0].roles.at(0).sites.at(0);
  EXPECT_EQ(site.reason, "global load");
  EXPECT_EQ(site.line, kFirstLineOfBody + 2);

  Json events = toChromeTrace(result)["traceEvents"];
  std::map<int, double> rowEnds;
  int loads = 0;
  for (const Json &event : events) {
    if (event["ph"] != "X")
      continue;
    double &end = rowEnds[event["tid"]];
    EXPECT_GE(event["ts"].get<double>(), end - 1e-9);
    end = event["ts"].get<double>() + event["dur"].get<double>();
    loads += event["name"] == "global load";
  }
  EXPECT_GT(loads, 100);
}

TEST(Timing, RecordedKernelsTakeAboutWhatTheCardMeasured) {
  std::vector<double> errors;
  for (const auto &entry : std::filesystem::directory_iterator("test/data/timing")) {
    Program program = readCase(entry.path());
    Estimate result = estimate(program);
    double measured = program.notes["measured"]["cold_us"];
    EXPECT_THAT(result.microseconds, isNear(measured, 0.2)) << entry.path();
    errors.push_back(std::abs(result.microseconds / measured - 1));
    if (program.notes.contains("counters"))
      EXPECT_THAT(result.launches[0].counters.warpInstructions,
                  isNear(program.notes["counters"][0]["warp_instructions"], 0.25))
          << entry.path();
  }
  ASSERT_GE(errors.size(), 10U);
  std::ranges::sort(errors);
  EXPECT_LE(errors[errors.size() / 2], 0.07);
}

} // namespace
} // namespace kix::sim
