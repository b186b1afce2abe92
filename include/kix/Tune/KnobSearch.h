// Chooses which knobs to try next. It runs nothing itself, and is told each result.
#pragma once

#include "kix/Target/Compiler.h"

#include <random>
#include <set>

namespace kix::tune {

class Model;

/// Two models guide it. One predicts the time of knobs that were never compiled, from those that
/// were. The other predicts how far the card differs from an estimate, from the measurements.
class KnobSearch {
public:
  /// Gives the legal knobs that a proposal stands for, if there are any.
  using Resolver = std::function<std::optional<Knobs>(const Knobs &)>;

  struct Entry {
    Knobs knobs;
    double microseconds = 0;
  };

  KnobSearch(std::vector<Knob> space, Knobs start, Resolver resolve);

  /// New, legal knobs to compile and estimate: first the start. None if it finds no more.
  std::optional<Knobs> nextToEstimate();
  /// Estimated knobs that may yet beat the best measurement: first the start.
  std::optional<Knobs> nextToMeasure();

  void setEstimate(const Knobs &knobs, double microseconds);
  void setMeasurement(const Knobs &knobs, double microseconds);
  /// The search keeps away from knobs like these.
  void reject(const Knobs &knobs);
  /// A trial gave no verdict. It is neither offered again nor held against its neighbours.
  void abandon(const Knobs &knobs);

  /// Fastest first: by measurement if there is any, else by estimate.
  std::vector<Entry> ranking() const;
  /// Trials handed out or reported so far.
  int estimates() const { return static_cast<int>(points.size()); }
  int measurements() const;

private:
  struct Point {
    Knobs knobs;
    std::vector<double> place;
    std::optional<double> estimate;
    std::optional<double> measurement;
    bool sentToMeasure = false;
    bool rejected = false;
    bool abandoned = false;
  };

  Point &pointOf(const Knobs &knobs);
  std::vector<double> placeOf(const Knobs &knobs) const;
  /// For each point, its measurement, else its corrected estimate, else none.
  std::vector<std::optional<double>> believedTimes() const;
  std::vector<Knobs> proposals(const std::vector<std::optional<double>> &times);
  std::vector<Knobs> trades(const Knobs &leader, const Model &model) const;
  std::vector<Knobs> untestedSteps(const Knobs &leader,
                                   const std::vector<std::optional<double>> &times,
                                   double best) const;
  Model correction() const;

  std::vector<Knob> space;
  Knobs start;
  Resolver resolve;
  std::vector<Point> points;
  /// Every proposal that was resolved, legal or not.
  std::set<Knobs> seen;
  std::mt19937_64 random;
};

} // namespace kix::tune
