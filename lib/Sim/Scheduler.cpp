// A cluster runs until it ends or only spins. One that spins sleeps until global memory changes,
// while others start, up to as many as the card holds at once.
#include "Scheduler.h"

#include "Hazards/Checker.h"

#include <condition_variable>
#include <thread>

namespace kix::sim {
namespace {

constexpr int kInstructionsPerTurn = 2048;
constexpr uint64_t kInstructionsPerSlice = 1 << 18;
/// A cluster that runs this long makes way for others, in case it polls with plain loads.
constexpr int kSlicesPerTurn = 4;
/// A round gives each warp a turn. It is idle if every warp is blocked or polls in vain.
constexpr int kIdleRoundsBeforeSleep = 4;
/// Polls that interleave with other work, as in a loop around a barrier.
constexpr uint64_t kPollsBeforeSleep = 4096;
/// With no other sign of life for this many sleeps, the launch is deadlocked.
constexpr int kSleepsBeforeDeadlock = 1 << 17;
/// A trap after this many sleeps in a row ends a bounded wait that could never succeed.
constexpr int kSleepsBeforeBlamingWait = 64;

class Job {
public:
  enum Status : uint8_t { Finished, Runnable, Spinning };

  Job(const Grid &grid, LaunchHistory *history)
      : checker(history ? std::make_unique<Checker>(grid, *history) : nullptr),
        cluster(grid, checker ? *checker : noChecks) {}

  void start(int64_t index) {
    cluster.start(index);
    if (checker)
      checker->start(index);
    sleeps = 0;
    hopelessWait.reset();
  }

  /// Throws FaultError.
  Status runSlice() {
    strongWritesSeen = cluster.grid.memory.strongWrites;
    try {
      Status status = runRounds();
      sleeps = status == Spinning ? sleeps + 1 : 0;
      if (sleeps == kSleepsBeforeBlamingWait)
        hopelessWait = cluster.describeDeadlock();
      if (status == Finished && checker)
        checker->finish();
      return status;
    } catch (const FaultError &error) {
      if (error.fault.kind == "trap" && hopelessWait)
        throw FaultError(*hopelessWait);
      // An undefined address or condition explains a fault other than a hazard.
      if (undefinedUse() && (error.fault.kind == "out-of-bounds" ||
                             error.fault.kind == "misaligned" || error.fault.kind == "trap"))
        throw FaultError(*undefinedUse());
      throw;
    }
  }

  std::optional<Fault> undefinedUse() const {
    return checker ? checker->undefinedUse() : std::nullopt;
  }

  Observer noChecks;
  std::unique_ptr<Checker> checker;
  Cluster cluster;
  uint64_t strongWritesSeen = 0;
  uint64_t instructions = 0;

private:
  struct Round {
    bool worked = false;
    bool polled = false;
  };

  Round runRound() {
    Round round;
    for (Cta &cta : cluster.ctas) {
      for (Warp &warp : cta.warps) {
        int count = 0;
        Step step = Step::Executed;
        while (count < kInstructionsPerTurn && (step = warp.step()) == Step::Executed)
          ++count;
        instructions += count + (step == Step::Polled);
        polls += step == Step::Polled;
        round.polled |= step == Step::Polled;
        round.worked |= count > 0 && step != Step::Polled;
      }
    }
    return round;
  }

  bool letOtherLanesRun() {
    bool any = false;
    for (Cta &cta : cluster.ctas)
      for (Warp &warp : cta.warps)
        any |= warp.yield();
    return any;
  }

  Status runRounds() {
    uint64_t limit = instructions + kInstructionsPerSlice;
    polls = 0;
    for (int idleRounds = 0; !cluster.finished();) {
      Round round = runRound();
      idleRounds = round.worked ? 0 : idleRounds + 1;
      bool yielded = !round.worked && letOtherLanesRun();
      if (!round.worked && !round.polled && (!yielded || idleRounds > 2 * kLanes))
        throw FaultError(cluster.describeDeadlock());
      if ((round.polled && idleRounds >= kIdleRoundsBeforeSleep) || polls > kPollsBeforeSleep)
        return Spinning;
      if (instructions > limit && !cluster.finished())
        return Runnable;
    }
    return Finished;
  }

  uint64_t polls = 0;
  int sleeps = 0;
  std::optional<Fault> hopelessWait;
};

class Scheduler {
public:
  Scheduler(const Grid &grid, LaunchHistory *history) : grid(grid), history(history) {}

  LaunchOutcome run(int threads) {
    {
      std::vector<std::jthread> helpers;
      for (int index = 1; index < std::min<int64_t>(threads, grid.clusterCount); ++index)
        helpers.emplace_back([this] { work(); });
      work();
    }
    if (failure)
      std::rethrow_exception(failure);
    if (!outcome.fault)
      outcome.fault = undefinedUse;
    outcome.executed.resize(grid.kernel.code.size());
    for (Job &job : jobs) {
      outcome.warpInstructions += job.instructions;
      for (size_t index = 0; index < outcome.executed.size(); ++index)
        outcome.executed[index] |= job.cluster.executed[index];
    }
    return std::move(outcome);
  }

private:
  bool isOver() const { return outcome.fault || failure || finished == grid.clusterCount; }

  void work() {
    std::unique_lock lock(mutex);
    try {
      while (!isOver()) {
        if (auto [job, index] = pick(); job)
          runJob(*job, index, lock);
        else
          changed.wait(lock);
      }
    } catch (const FaultError &error) {
      if (!lock)
        lock.lock();
      if (!outcome.fault)
        outcome.fault = error.fault;
    } catch (...) {
      if (!lock)
        lock.lock();
      failure = std::current_exception();
    }
    changed.notify_all();
  }

  /// A job to run, and the cluster to start on it, if any.
  std::pair<Job *, std::optional<int64_t>> pick() {
    auto woken = std::ranges::find_if(sleeping, [&](const Job *job) {
      return job->strongWritesSeen != grid.memory.strongWrites;
    });
    if (woken == sleeping.end() && started < grid.clusterCount &&
        started - finished < grid.residentClusters) {
      if (spare.empty())
        spare.push_back(&jobs.emplace_back(grid, history));
      Job *job = spare.back();
      spare.pop_back();
      return {job, started++};
    }
    if (woken != sleeping.end()) {
      futileSleeps = 0;
    } else if (!paused.empty()) {
      Job *job = paused.front();
      paused.pop_front();
      return {job, std::nullopt};
    } else if (running == 0) {
      // A loop that looks like a spin may still end by itself.
      woken = sleeping.begin();
      if (++futileSleeps > kSleepsBeforeDeadlock)
        throw FaultError(undefinedUse.value_or(describeDeadlock()));
    } else {
      return {};
    }
    Job *job = *woken;
    sleeping.erase(woken);
    return {job, std::nullopt};
  }

  Fault describeDeadlock() const {
    Fault fault = sleeping.front()->cluster.describeDeadlock();
    if (started < grid.clusterCount)
      fault.message += concat("; the card holds only ", grid.residentClusters * grid.ctasPerCluster,
                              " of the grid's ", product(grid.launch.grid), " CTAs at once");
    return fault;
  }

  void runJob(Job &job, std::optional<int64_t> index, std::unique_lock<std::mutex> &lock) {
    ++running;
    Job::Status status = Job::Runnable;
    for (int slice = 0; slice < kSlicesPerTurn && status == Job::Runnable && !isOver(); ++slice) {
      lock.unlock();
      if (index)
        job.start(*std::exchange(index, std::nullopt));
      status = job.runSlice();
      lock.lock();
      if (status != Job::Spinning)
        futileSleeps = 0;
      changed.notify_all();
    }
    --running;
    if (!undefinedUse)
      undefinedUse = job.undefinedUse();
    finished += status == Job::Finished;
    if (status == Job::Finished)
      spare.push_back(&job);
    else
      (status == Job::Runnable ? paused : sleeping).push_back(&job);
  }

  const Grid &grid;
  LaunchHistory *history;
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<Job> jobs;
  std::vector<Job *> spare;
  std::deque<Job *> sleeping;
  std::deque<Job *> paused;
  int64_t started = 0;
  int64_t finished = 0;
  int running = 0;
  int futileSleeps = 0;
  LaunchOutcome outcome;
  /// Reported only if the launch shows no race that would explain it.
  std::optional<Fault> undefinedUse;
  std::exception_ptr failure;
};

} // namespace

LaunchOutcome runGrid(const Grid &grid, LaunchHistory *history, int threads) {
  return Scheduler(grid, history).run(threads);
}

} // namespace kix::sim
