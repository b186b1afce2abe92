#pragma once

#include "kix/Tune/Backend.h"
#include "kix/Tune/Journal.h"

#include <random>

namespace kix::tune {

/// The programs that one region's knobs give, told apart by their tile IR.
class KernelSpace {
public:
  struct Setting {
    Knobs knobs;
    /// Equal for settings that give the same program.
    std::string program;
  };

  KernelSpace(const Problem &problem, Schedule base, RegionSpace region, const Journal &journal);

  /// Those with a choice to make.
  const std::vector<Knob> &knobs() const { return open; }
  /// Every combination of their choices, legal or not.
  double combinations() const;

  /// `origin` with `changes`. If that is illegal, the family fits the other knobs to the changes.
  std::optional<Setting> changed(const Knobs &origin, const Knobs &changes) const;
  /// One legal setting for each program. It asks about every combination.
  std::vector<Setting> all() const;
  /// A legal setting, each as likely as any other.
  std::optional<Setting> draw(std::mt19937_64 &random) const;
  /// How many programs there are, going by a sample.
  double roughCount() const;

private:
  std::optional<Setting> resolve(const Knobs &pinned) const;
  Knobs drawKnobs(std::mt19937_64 &random) const;

  const Problem &problem;
  Schedule base;
  RegionSpace region;
  const Journal &journal;
  std::vector<Knob> open;
};

/// Every combination of the knobs' choices.
std::vector<Knobs> gridOf(const std::vector<Knob> &knobs);

} // namespace kix::tune
