#include "Explorer.h"

#include <condition_variable>

namespace kix::tune {
namespace {

/// A GPU's time goes only to the best of several estimates.
constexpr int kEstimatesPerMeasurement = 3;
/// With a GPU, estimates end early, so that the last of them can still be measured.
constexpr double kEstimatingShare = 0.8;

void tell(Track &track, Method method, const Knobs &knobs, const Trial &trial, bool measures) {
  KnobSearch &search = track.search;
  if (trial.passed() && method == Method::Estimate) {
    search.setEstimate(knobs, trial.microseconds);
  } else if (trial.passed()) {
    search.setMeasurement(knobs, trial.microseconds);
  } else if (!trial.decided()) {
    search.abandon(knobs);
  } else if (measures && method == Method::Estimate && trial.status != "compile_error") {
    // The card may run what the model cannot follow. It counts as middling until then.
    std::vector<KnobSearch::Entry> known = search.ranking();
    search.setEstimate(knobs, known.empty() ? 1 : known[known.size() / 2].microseconds);
  } else {
    search.reject(knobs);
  }
}

class Explorer {
public:
  Explorer(std::vector<Track> &tracks, Trials &trials, bool measures, int trialsEach,
           double deadline, const TrialListener &listener)
      : tracks(tracks), trials(trials), listener(listener), measures(measures),
        trialsEach(trialsEach), deadline(deadline),
        estimateDeadline(measures ? std::lerp(trials.now(), deadline, kEstimatingShare)
                                  : deadline) {}

  void work(Method method, Runner &runner) {
    double until = method == Method::Estimate ? estimateDeadline : deadline;
    std::unique_lock lock(mutex);
    try {
      while (!failure && !trials.isOver(until)) {
        if (std::optional<Task> task = next(method))
          perform(*task, method, runner, until, lock);
        else if (running > 0 || (method == Method::Measure && estimators > 0))
          changed.wait(lock);
        else
          break;
      }
    } catch (...) {
      if (!lock.owns_lock())
        lock.lock();
      failure = std::current_exception();
    }
    estimators -= method == Method::Estimate;
    changed.notify_all();
  }

  int estimators = 0;
  std::exception_ptr failure;

private:
  struct Task {
    Track *track;
    Knobs knobs;
  };

  bool wantsMore(const KnobSearch &search, Method method) const {
    if (method == Method::Estimate)
      return search.estimates() < trialsEach * (measures ? kEstimatesPerMeasurement : 1);
    return search.measurements() < trialsEach &&
           (estimators == 0 ||
            search.estimates() > search.measurements() * kEstimatesPerMeasurement);
  }

  /// From the track with the most time to gain for each trial that it has had.
  std::optional<Task> next(Method method) {
    bool estimating = method == Method::Estimate;
    std::multimap<double, Track *, std::greater<>> byClaim;
    for (Track &track : tracks) {
      int had = estimating ? track.search.estimates() : track.search.measurements();
      if (wantsMore(track.search, method))
        byClaim.emplace(track.weight / (had + 1), &track);
    }
    for (const auto &[claim, track] : byClaim)
      if (auto knobs = estimating ? track->search.nextToEstimate() : track->search.nextToMeasure())
        return Task{track, *knobs};
    return std::nullopt;
  }

  void perform(const Task &task, Method method, Runner &runner, double until,
               std::unique_lock<std::mutex> &lock) {
    Candidate candidate = task.track->candidateOf(task.knobs);
    ++running;
    lock.unlock();
    Trial trial = trials.run(method, candidate, runner, until);
    lock.lock();
    --running;
    tell(*task.track, method, task.knobs, trial, measures);
    listener(*task.track, method, candidate, trial);
    changed.notify_all();
  }

  std::vector<Track> &tracks;
  Trials &trials;
  const TrialListener &listener;
  bool measures;
  int trialsEach;
  double deadline;
  double estimateDeadline;

  std::mutex mutex;
  std::condition_variable changed;
  int running = 0;
};

} // namespace

void resume(Track &track, const Knobs &knobs, Trials &trials, bool measures,
            const TrialListener &listener) {
  Candidate candidate = track.candidateOf(knobs);
  for (Method method : {Method::Estimate, Method::Measure}) {
    std::optional<Trial> trial = trials.recall(method, candidate);
    if (!trial || (method == Method::Measure && !measures))
      return;
    tell(track, method, knobs, *trial, measures);
    listener(track, method, candidate, *trial);
  }
}

void explore(std::vector<Track> &tracks, Trials &trials, Devices &devices, int trialsEach,
             double deadline, const TrialListener &listener) {
  Explorer explorer(tracks, trials, devices.measures(), trialsEach, deadline, listener);
  explorer.estimators = static_cast<int>(devices.simulators.size());
  {
    std::vector<std::jthread> threads;
    for (const std::unique_ptr<Runner> &runner : devices.simulators)
      threads.emplace_back([&] { explorer.work(Method::Estimate, *runner); });
    for (const std::unique_ptr<Runner> &runner : devices.gpus)
      threads.emplace_back([&] { explorer.work(Method::Measure, *runner); });
  }
  if (explorer.failure)
    std::rethrow_exception(explorer.failure);
}

} // namespace kix::tune
