// Keeps every simulator and GPU busy with the trials that several searches ask for.
#pragma once

#include "Trials.h"
#include "kix/Tune/KnobSearch.h"

namespace kix::tune {

/// One search: of the graph choices, or of the regions that share a fingerprint.
struct Track {
  std::string name;
  KnobSearch search;
  std::function<Candidate(const Knobs &)> candidateOf;
  /// Its share of the program's time, which decides its share of the trials.
  double weight = 1;
};

/// Hears of each trial, one call at a time, after the track has.
using TrialListener = std::function<void(const Track &, Method, const Candidate &, const Trial &)>;

/// Tells the track what the journal holds of these knobs.
void resume(Track &track, const Knobs &knobs, Trials &trials, bool measures,
            const TrialListener &listener);

/// Returns when every track has had `trialsEach` or has nothing left to try, or at the deadline.
void explore(std::vector<Track> &tracks, Trials &trials, Devices &devices, int trialsEach,
             double deadline, const TrialListener &listener);

} // namespace kix::tune
