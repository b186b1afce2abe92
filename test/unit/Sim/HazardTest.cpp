// Each kernel here is right as it stands. Without its lines marked "needed" it has the given fault,
// which must be reported at a line marked "blamed".
#include "Harness.h"

#include <gmock/gmock.h>

namespace kix::sim::test {
namespace {

struct Hazard {
  const char *name;
  const char *kind;
  Shape shape;
  const char *body;
};

/// Abbreviations for the bodies.
// clang-format off
const std::pair<std::string, std::string> kMacros[] = {
    {"OPERANDS", "st.shared.b32 [%st], 0; fence.proxy.async; bar.sync 0; "
                 "mov.b32 %r0, 0; mov.b32 %r1, 0; mov.b32 %r2, 0; mov.b32 %r3, 0"},
    {"WGMMA_RS", "wgmma.mma_async.sync.aligned.m64n8k8.f32.tf32.tf32 {%r0, %r1, %r2, %r3}, "
                 "{%r4, %r4, %r4, %r4}, 64, 1, 1, 1; wgmma.commit_group.sync.aligned"},
    {"WGMMA", "wgmma.mma_async.sync.aligned.m64n8k8.f32.tf32.tf32 {%r0, %r1, %r2, %r3}, "
              "64, 64, 1, 1, 1; wgmma.commit_group.sync.aligned"},
    {"INIT", "@%first mbarrier.init.shared.b64 [%bar], 1; "
             "@%first mbarrier.init.shared.b64 [%bar+8], 1; bar.sync 0"},
    {"LOAD", "@%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 128; "
             "@%first cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
             "[%s], [%map, {0, 0}], [%bar]"},
    {"WAIT", "mbarrier.try_wait.parity.shared.b64 %p0,"},
    {"TESTED", "@!%p0 trap"},
    {"STORE", "@%first cp.async.bulk.global.shared::cta.bulk_group [%y], [%s], 128; "
              "cp.async.bulk.commit_group"},
    {"CLUSTER_SYNC", "barrier.cluster.arrive; barrier.cluster.wait"},
    {"PEER", "xor.b32 %r9, %cta, 1; mapa.shared::cluster.u32 %r10, %st, %r9; "
             "mapa.shared::cluster.u32 %r11, %bar, %r9"},
    {"SECOND_CTA", "setp.eq.u32 %p3, %cta, 1; @%p3 bra second"},
};

const Hazard kHazards[] = {
    {"LanesOfOneWarp", "race", {}, R"(
      st.shared.b32 [%st], %t;
      bar.warp.sync -1; // needed
      ld.shared.b32 %r0, [%s]; // blamed)"},
    {"ReleaseCoversOnlyItsLane", "race", {64}, R"(INIT;
      @%early st.shared.b32 [%st], %t;
      bar.warp.sync -1; // needed
      @%first mbarrier.arrive.shared.b64 _, [%bar];
      WAIT [%bar], 0; TESTED;
      @!%early ld.shared.b32 %r0, [%s+20]; // blamed)"},
    {"AcquireCoversOnlyItsLane", "async-in-flight", {}, R"(INIT; LOAD;
      @%first WAIT [%bar], 0; @%first selp.b32 %r1, 1, 0, %p0;
      bar.warp.sync -1; // needed
      ld.shared.b32 %r0, [%st]; // blamed)"},
    {"HalvesOfOneWordAreApart", "race", {64}, R"(
      mov.u32 %r0, %s; cvt.u16.u32 %h0, %warp;
      mad.lo.u32 %r0, %warp, 2, %s; // needed
      st.shared.b16 [%r0], %h0; // blamed)"},
    {"EqualValuesMayBeWrittenTogether", "race", {64, 2}, R"(mov.u32 %r0, %t;
      mov.u32 %r0, 7; // needed
      st.global.b32 [%y], %r0; ld.global.b32 %r1, [%y]; // blamed)"},
    {"ColumnOverwrittenUnderItsReaders", "race", {64}, R"(mad.lo.u32 %r1, %t, 132, %s;
      st.shared.b32 [%r1], %t; bar.sync 0; ld.shared.b32 %r0, [%r1]; // blamed
      bar.sync 0; // needed
      @!%early st.shared.b32 [%r1-4224], 99; @%early st.shared.b32 [%r1+4224], 99; // blamed)"},
    {"HalvesOfAWarpWriteDifferentValues", "race", {}, R"(shr.u32 %r0, %t, 4;
      mov.u32 %r0, 7; // needed
      st.shared.b32 [%s], %r0; // blamed)"},
    {"StageFreedBeforeItsLoadsLand", "race", {64}, R"(INIT; LOAD; WAIT [%bar], 0; TESTED;
      @%early bra producer;
      ld.shared.b32 %r0, [%st-128]; cvt.rn.tf32.f32 %r1, %r0;
      fence.proxy.async.shared::cta; // needed
      bar.warp.sync -1; setp.eq.u32 %p1, %t, 32; @%p1 mbarrier.arrive.shared.b64 _, [%bar+8];
      st.global.b32 [%yt], %r1; ret;
      producer: WAIT [%bar+8], 0; TESTED;
      LOAD; // blamed
      WAIT [%bar], 1; TESTED;)"},
    {"StageFreedAfterItsValuesAreUsed", "race", {64}, R"(INIT; LOAD; WAIT [%bar], 0; TESTED;
      @%early bra producer;
      ld.shared.b32 %r0, [%st-128];
      st.global.b32 [%yt], %r0; // needed
      bar.warp.sync -1; setp.eq.u32 %p1, %t, 32; @%p1 mbarrier.arrive.shared.b64 _, [%bar+8]; ret;
      producer: WAIT [%bar+8], 0; TESTED;
      LOAD; // blamed
      WAIT [%bar], 1; TESTED;)"},
    {"ParityWaitALapAhead", "async-in-flight", {64}, R"(INIT;
      @!%early bra other;
      LOAD; WAIT [%bar], 0; TESTED;
      bar.arrive 1, 64; // needed
      LOAD; WAIT [%bar], 1; TESTED; ret;
      other:
      bar.sync 1, 64; // needed
      WAIT [%bar], 1; TESTED;
      ld.shared.b32 %r0, [%s]; // blamed)"},
    {"TwoArrivalsOnOneBarrier", "deadlock", {64}, R"(@!%early bra other;
      bar.arrive 1, 64;
      bar.sync 2, 64; // needed
      bar.arrive 1, 64; ret; // blamed
      other: bar.sync 1, 64;
      bar.arrive 2, 64; // needed
      bar.sync 1, 64;)"},
    {"MbarrierUsedBeforeItsInitialisation", "race", {64}, R"(
      @%first mbarrier.init.shared.b64 [%bar], 32;
      bar.sync 0; // needed
      @!%early mbarrier.arrive.shared.b64 _, [%bar]; // blamed)"},
    {"MbarrierOverwritten", "race", {}, R"(INIT; mov.u32 %r0, %bar;
      mov.u32 %r0, %s; // needed
      st.shared.b32 [%r0], 0; bar.sync 0;
      @%first mbarrier.arrive.shared.b64 _, [%bar]; // blamed)"},
    {"RelaxedClusterBarrierNeedsTheInitFence", "race", {32, 2, 2}, R"(PEER; INIT;
      fence.mbarrier_init.release.cluster; // needed
      barrier.cluster.arrive.relaxed; barrier.cluster.wait;
      @%first mbarrier.arrive.shared::cluster.b64 _, [%r11]; // blamed
      WAIT [%bar], 0; TESTED;)"},
    {"AccumulatorReadEarly", "async-in-flight", {128}, R"(OPERANDS; wgmma.fence.sync.aligned; WGMMA;
      mov.b32 %r5, %r0;
      wgmma.wait_group.sync.aligned 0; // needed
      st.global.b32 [%yt], %r5; // blamed)"},
    {"WgmmaFence", "async-in-flight", {128}, R"(OPERANDS;
      wgmma.fence.sync.aligned; // needed
      WGMMA; // blamed
      wgmma.wait_group.sync.aligned 0;)"},
    {"LoadIntoARegisterThatWgmmaReads", "async-in-flight", {128}, R"(OPERANDS;
      ld.shared.b32 %r5, [%st]; mov.b32 %r4, %r5; wgmma.fence.sync.aligned; WGMMA_RS;
      wgmma.wait_group.sync.aligned 0; // needed
      ld.shared.b32 %r5, [%st]; // blamed
      wgmma.wait_group.sync.aligned 0;)"},
    {"OperandOverwrittenUnderWgmma", "async-in-flight", {128}, R"(OPERANDS;
      wgmma.fence.sync.aligned; WGMMA;
      wgmma.wait_group.sync.aligned 0; // needed
      bar.sync 0;
      st.shared.b32 [%st], 1; // blamed)"},
    {"TileReusedUnderItsStore", "async-in-flight", {}, R"(
      st.shared.b32 [%st], %t; fence.proxy.async; bar.warp.sync -1; STORE;
      cp.async.bulk.wait_group.read 0; // needed
      bar.warp.sync -1;
      st.shared.b32 [%st], 0; // blamed)"},
    {"StoreReadBackBeforeItIsWritten", "async-in-flight", {}, R"(
      st.shared.b32 [%st], %t; fence.proxy.async; bar.warp.sync -1; STORE;
      cp.async.bulk.wait_group.read 0;
      cp.async.bulk.wait_group 0; // needed
      bar.warp.sync -1;
      ld.global.b32 %r0, [%yt]; // blamed)"},
    {"ExitUnderAStore", "async-in-flight", {}, R"(
      st.shared.b32 [%st], %t; fence.proxy.async; bar.warp.sync -1;
      STORE; // blamed
      cp.async.bulk.wait_group.read 0; // needed)"},
    {"CpAsyncGroups", "async-in-flight", {}, R"(
      cp.async.ca.shared.global [%st], [%xt], 4; cp.async.commit_group;
      cp.async.ca.shared.global [%st+128], [%xt], 4; cp.async.commit_group;
      cp.async.wait_group 1; ld.shared.b32 %r0, [%st];
      cp.async.wait_group 0; // needed
      ld.shared.b32 %r0, [%st+128]; // blamed)"},
    {"CpAsyncNeedsABarrierToo", "race", {64}, R"(
      cp.async.ca.shared.global [%st], [%xt], 4; cp.async.wait_all; // blamed
      bar.sync 0; // needed
      ld.shared.b32 %r0, [%s+160]; // blamed)"},
    {"CpAsyncThroughAnMbarrier", "async-in-flight", {}, R"(INIT;
      cp.async.ca.shared.global [%st], [%xt], 4;
      cp.async.mbarrier.arrive.shared.b64 [%bar]; // needed
      bar.warp.sync -1; @%first mbarrier.arrive.shared.b64 _, [%bar]; WAIT [%bar], 0; TESTED;
      ld.shared.b32 %r0, [%s+8]; // blamed)"},
    {"PeerMustHaveStarted", "race", {32, 2, 2}, R"(PEER;
      CLUSTER_SYNC; // needed
      st.shared::cluster.b32 [%r10], %t; // blamed
      CLUSTER_SYNC;)"},
    {"PeerMustNotHaveExited", "race", {32, 2, 2}, R"(PEER; st.shared.b32 [%st], %t; CLUSTER_SYNC;
      ld.shared::cluster.b32 %r0, [%r10]; // blamed
      CLUSTER_SYNC; // needed)"},
    {"RemoteArrivalReleasesAtItsScope", "race", {32, 2, 2}, R"(PEER; INIT; CLUSTER_SYNC;
      st.shared::cluster.b32 [%r10], %t; bar.warp.sync -1;
      fence.acq_rel.cluster; // needed
      @%first mbarrier.arrive.shared::cluster.b64 _, [%r11]; WAIT [%bar], 0; TESTED;
      ld.shared.b32 %r0, [%st]; // blamed)"},
    {"StAsync", "async-in-flight", {32, 2, 2}, R"(PEER; INIT; CLUSTER_SYNC;
      @%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 128;
      st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%r10], %t, [%r11]; // blamed
      WAIT [%bar], 0; TESTED; // needed
      ld.shared.b32 %r0, [%st]; // blamed
      CLUSTER_SYNC;)"},
    {"FenceBeforeARelaxedFlag", "race", {32, 2}, R"(SECOND_CTA;
      st.global.b32 [%zt], %t; bar.sync 0; fence.acq_rel.cta;
      fence.acq_rel.gpu; // needed
      @%first st.relaxed.gpu.global.b32 [%y], 1; ret;
      second: ld.acquire.gpu.global.b32 %r0, [%y]; setp.eq.u32 %p0, %r0, 0; @%p0 bra second;
      ld.global.b32 %r1, [%zt]; // blamed)"},
    {"FenceAfterAVolatilePoll", "race", {32, 2}, R"(SECOND_CTA;
      first: ld.volatile.global.b32 %r0, [%y]; setp.eq.u32 %p0, %r0, 0; @%p0 bra first;
      membar.gl; // needed
      ld.global.b32 %r1, [%zt]; ret; // blamed
      second: st.global.b32 [%zt], %t; bar.sync 0; @%first red.release.gpu.global.add.u32 [%y], 1;)"},
    {"LastCtaSumsAndResets", "race", {32, 40}, R"(
      mad.wide.u32 %d0, %cta, 4, %z; @%first st.global.b32 [%d0], %cta;
      membar.gl; // needed
      @%first atom.global.add.u32 %r0, [%y], 1; shfl.sync.idx.b32 %r0, %r0, 0, 31, -1;
      setp.ne.u32 %p0, %r0, 39; @%p0 ret; membar.gl;
      ld.global.b32 %r1, [%zt]; // blamed
      @%first st.global.b32 [%y], 0;)"},
    {"FlagsAreTransitive", "race", {32, 3}, R"(
      mad.wide.u32 %d0, %cta, 4, %y; setp.eq.u32 %p1, %cta, 0; @%p1 st.global.b32 [%zt], %t; @%p1 bra pass;
      poll: ld.relaxed.gpu.global.b32 %r0, [%d0]; setp.eq.u32 %p0, %r0, 0; @%p0 bra poll;
      setp.eq.u32 %p2, %cta, 2; @%p2 fence.acquire.gpu;
      fence.acquire.gpu; // needed
      @%p2 ld.global.b32 %r1, [%zt]; // blamed
      pass: bar.sync 0; @%first st.release.gpu.global.b32 [%d0+4], 1;)"},
    {"AtomicsOfTooNarrowAScope", "race", {32, 2}, R"(
      red.global.add.u32 [%y], 1; ret; // needed
      red.cta.global.add.u32 [%y], 1; // blamed)"},
    {"TmaReadsWhatAnotherCtaWrote", "missing-proxy-fence", {32, 2}, R"(INIT; SECOND_CTA;
      st.global.b32 [%xt], 5; bar.sync 0; @%first st.release.gpu.global.b32 [%y], 1; ret;
      second: ld.acquire.gpu.global.b32 %r0, [%y]; setp.eq.u32 %p0, %r0, 0; @%p0 bra second;
      fence.proxy.async.shared::cta;
      fence.proxy.async.global; // needed
      LOAD; // blamed
      WAIT [%bar], 0; TESTED;)"},
    {"ReadOnlyCacheIsNotCoherent", "race", {}, R"(st.global.b32 [%yt], 1;
      ld.global.b32 %r0, [%yt]; ret; // needed
      ld.global.nc.b32 %r0, [%yt]; // blamed)"},
    {"OverlappedLaunchOverwritesAnInput", "race", {}, R"(
      griddepcontrol.launch_dependents; ld.global.b32 %r0, [%yt];
      // overlapped launch
      griddepcontrol.wait; // needed
      st.global.b32 [%yt], 1; // blamed)"},
    {"LaunchBeforeLastMayStillRun", "race", {}, R"(st.global.b32 [%zt], 1;
      // overlapped launch
      griddepcontrol.wait; // needed
      griddepcontrol.launch_dependents; griddepcontrol.wait;
      // overlapped launch
      ld.global.b32 %r0, [%zt]; // blamed)"},
    {"UndefinedLanesMayBeMaskedOut", "uninitialized", {}, R"(@%first st.shared.b32 [%st], 1;
      ld.shared.b32 %r0, [%st]; // blamed
      add.u32 %r0, %r0, 1;
      selp.b32 %r0, %r0, 0, %first; // needed
      shfl.sync.down.b32 %r1, %r0, 1, 31, -1; @%first st.global.b32 [%y], %r1;)"},
    {"UndefinedScratchThroughACopy", "uninitialized", {}, R"(
      st.global.b32 [%zt], 0; // needed
      cp.async.ca.shared.global [%st], [%zt], 4; cp.async.wait_all; fence.proxy.async; bar.sync 0;
      STORE; // blamed
      cp.async.bulk.wait_group 0;)"},
    {"UndefinedOperandOfAWgmma", "uninitialized", {128}, R"(
      @!%first st.shared.b32 [%st], 0;
      @%first st.shared.b32 [%st], 0; // needed
      fence.proxy.async; bar.sync 0; wgmma.fence.sync.aligned;
      WGMMA; // blamed
      wgmma.wait_group.sync.aligned 0; st.global.b32 [%yt], %r0;)"},
    {"MailboxThatWasNeverReset", "uninitialized", {}, R"(
      st.global.b32 [%zt], 0; // needed
      ld.relaxed.gpu.global.b32 %r0, [%zt]; // blamed)"},
    {"BoundedSpinThatCannotSucceed", "deadlock", {}, R"(mov.u32 %r1, 0;
      st.relaxed.gpu.global.b32 [%yt], 1; // needed
      poll: ld.relaxed.gpu.global.b32 %r0, [%yt]; setp.ne.u32 %p0, %r0, 0; @%p0 ret; // blamed
      add.u32 %r1, %r1, 1; setp.lt.u32 %p0, %r1, 5000; @%p0 bra poll; trap;)"},
    {"RegistersThatNobodyFrees", "deadlock", {256}, R"(setp.lt.u32 %p0, %warp, 4;
      @%p0 setmaxnreg.dec.sync.aligned.u32 24; // needed
      @!%p0 setmaxnreg.inc.sync.aligned.u32 104; // blamed
      bar.sync 0;)"},
    {"LanesThatNeverJoin", "deadlock", {}, R"(@%first bra alone;
      bar.warp.sync -1; ret; // blamed
      alone:
      bar.warp.sync -1; ret; // needed
      bar.sync 0; // blamed)"},
    {"WaitWhoseResultIsIgnored", "async-in-flight", {}, R"(INIT; LOAD; WAIT [%bar], 0; mov.b32 %r1, 0;
      TESTED; // needed
      ld.shared.b32 %r0, [%st]; // blamed)"},
    {"CpAsyncAwaitedButNotShared", "race", {64}, R"(xor.b32 %r1, %st, 128;
      cp.async.ca.shared.global [%st], [%xt], 4; cp.async.commit_group; bar.sync 0; cp.async.wait_group 0;
      bar.sync 0; // needed
      ld.shared.b32 %r0, [%r1]; // blamed)"},
    {"DiscardedLines", "uninitialized", {}, R"(st.global.b32 [%zt], 1; bar.sync 0;
      ld.global.b32 %r0, [%zt]; st.global.b32 [%yt], %r0; ret; // needed
      @%first discard.global.L2 [%z], 128; bar.sync 0;
      ld.global.b32 %r0, [%zt]; st.global.b32 [%yt], %r0; // blamed)"},
    {"FlagPolledWithPlainLoads", "race", {32, 2}, R"(SECOND_CTA;
      strong: ld.relaxed.gpu.global.b32 %r0, [%y]; setp.eq.u32 %p0, %r0, 0; @%p0 bra strong; ret; // needed
      plain: ld.global.b32 %r0, [%y]; setp.eq.u32 %p0, %r0, 0; @%p0 bra plain; ret;
      second: st.relaxed.gpu.global.b32 [%y], 1; // blamed)"},
    {"PollHoistedOutOfItsLoop", "deadlock", {}, R"(
      ret; // needed
      spin: bra spin; // blamed)"},
};
// clang-format on

std::string expand(std::string body) {
  for (const auto &[name, text] : kMacros)
    for (size_t at = body.find(name); at != std::string::npos;
         at = body.find(name, at + text.size()))
      body.replace(at, name.size(), text);
  return body;
}

std::string withoutNeededLines(const std::string &body) {
  std::string kept;
  std::istringstream lines(body);
  for (std::string line; std::getline(lines, line);)
    kept += line.ends_with("// needed") ? "\n" : line + "\n";
  return kept;
}

class Hazards : public testing::TestWithParam<Hazard> {};

TEST_P(Hazards, FoundOnlyWhenPresent) {
  const Hazard &hazard = GetParam();
  std::string body = expand(hazard.body);
  for (int threads : {1, 2}) {
    Memory memory;
    std::optional<Fault> fault =
        run(programOf(body, hazard.shape), memory, {.threads = threads}).fault;
    EXPECT_FALSE(fault) << fault->message;
  }
  Memory memory;
  Program faulty = programOf(withoutNeededLines(body), hazard.shape);
  std::optional<Fault> fault = run(faulty, memory, {.threads = 1}).fault;
  ASSERT_TRUE(fault);
  EXPECT_EQ(fault->kind, hazard.kind) << fault->message;
  EXPECT_THAT(lineOf(faulty.ptx, fault->line), testing::EndsWith("// blamed")) << fault->message;
}

INSTANTIATE_TEST_SUITE_P(Sim, Hazards, testing::ValuesIn(kHazards),
                         [](const auto &info) { return info.param.name; });

TEST(Residency, GridThatDoesNotFitTheCardDeadlocks) {
  RunOptions options{.threads = 2};
  options.gpu.sms = 1;
  std::string barrier = R"(@%first red.release.gpu.global.add.u32 [%y], 1; mov.u32 %r1, %nctaid.x;
    poll: ld.acquire.gpu.global.b32 %r0, [%y]; setp.lt.u32 %p0, %r0, %r1; @%p0 bra poll;)";
  Memory fits;
  EXPECT_FALSE(run(programOf(barrier, {1, 4}), fits, options).fault);
  Memory memory;
  std::optional<Fault> fault = run(programOf(barrier, {1, 5}), memory, options).fault;
  ASSERT_TRUE(fault);
  EXPECT_EQ(fault->kind, "deadlock");
  EXPECT_THAT(fault->message, testing::HasSubstr("holds only 4 of the grid's 5 CTAs"));
}

} // namespace
} // namespace kix::sim::test
