#include "KernelSpace.h"

#include "kix/Records/Digest.h"

namespace kix::tune {
namespace {

constexpr int kMostDraws = 1000;
constexpr int kCountedSettings = 20;

} // namespace

std::vector<Knobs> gridOf(const std::vector<Knob> &knobs) {
  std::vector<Knobs> grid(1);
  for (const Knob &knob : knobs)
    for (const Knobs &others : std::exchange(grid, {}))
      for (const Json &choice : knob.choices)
        grid.emplace_back(others)[knob.name] = choice;
  return grid;
}

KernelSpace::KernelSpace(const Problem &problem, Schedule schedule, RegionSpace space,
                         const Journal &journal)
    : problem(problem), base(std::move(schedule)), region(std::move(space)), journal(journal) {
  for (const Knob &knob : region.knobs) {
    std::set<Json> choices(knob.choices.begin(), knob.choices.end());
    choices.insert(base.regions.at(region.key).at(knob.name));
    if (choices.size() > 1)
      open.push_back({knob.name, {choices.begin(), choices.end()}});
  }
}

double KernelSpace::combinations() const {
  double count = 1;
  for (const Knob &knob : open)
    count *= static_cast<double>(knob.choices.size());
  return count;
}

std::optional<KernelSpace::Setting> KernelSpace::resolve(const Knobs &pinned) const {
  Json scope{"tile IR", sourceDigest(), region.fingerprint};
  std::optional<Trial> known = journal.find(scope, pinned);
  if (!known) {
    Schedule schedule = base;
    schedule.regions[region.key] = pinned;
    try {
      schedule = problem.complete({}, schedule);
      known = {.status = "passed",
               .details = {{"knobs", schedule.regions[region.key]},
                           {"program", records::digestOfBytes(problem.tileIr({}, schedule))}}};
    } catch (const InputError &error) {
      known = {"compile_error", error.what()};
    }
    journal.add(scope, pinned, *known);
  }
  if (!known->passed())
    return std::nullopt;
  return Setting{known->details.at("knobs").get<Knobs>(), known->details.at("program")};
}

std::optional<KernelSpace::Setting> KernelSpace::changed(const Knobs &origin,
                                                         const Knobs &changes) const {
  Knobs whole = changes;
  whole.insert(origin.begin(), origin.end());
  for (const Knobs &pinned : {whole, changesFrom(base.regions.at(region.key), whole), changes})
    if (std::optional<Setting> setting = resolve(pinned))
      return setting;
  return std::nullopt;
}

std::vector<KernelSpace::Setting> KernelSpace::all() const {
  std::vector<Setting> settings;
  std::set<std::string> programs;
  for (const Knobs &knobs : gridOf(open))
    if (std::optional<Setting> setting = changed({}, knobs);
        setting && programs.insert(setting->program).second)
      settings.push_back(*setting);
  return settings;
}

Knobs KernelSpace::drawKnobs(std::mt19937_64 &random) const {
  Knobs knobs;
  for (const Knob &knob : open)
    knobs[knob.name] = knob.choices[random() % knob.choices.size()];
  return knobs;
}

std::optional<KernelSpace::Setting> KernelSpace::draw(std::mt19937_64 &random) const {
  for (int draws = 0; draws < kMostDraws; ++draws)
    if (std::optional<Setting> setting = resolve(drawKnobs(random)))
      return setting;
  return std::nullopt;
}

/// A setting counts as its share of those that give its program, taking the knobs as independent.
double KernelSpace::roughCount() const {
  std::mt19937_64 random;
  double shares = 0;
  int draws = 0;
  for (int counted = 0; counted < kCountedSettings && draws < kMostDraws; ++draws) {
    Knobs knobs = drawKnobs(random);
    std::optional<Setting> setting = resolve(knobs);
    if (!setting)
      continue;
    double alike = 1;
    for (const Knob &knob : open)
      alike *= static_cast<double>(std::ranges::count_if(knob.choices, [&](const Json &choice) {
        Knobs other = knobs;
        other[knob.name] = choice;
        return resolve(other).value_or(Setting{}).program == setting->program;
      }));
    shares += 1 / alike;
    ++counted;
  }
  return combinations() * shares / draws;
}

} // namespace kix::tune
