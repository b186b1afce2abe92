#include "kix/Tune/KnobSearch.h"

#include "Model.h"

#include <numbers>

namespace kix::tune {
namespace {

/// Spaces up to this size are weighed whole; of larger ones, a sample near the leaders.
constexpr double kWholeSpace = 1024;
constexpr int kSampledProposals = 600;
constexpr size_t kLeaders = 3;
/// Bounds the time that one choice spends on asking what is legal.
constexpr int kMostResolves = 200;
/// The timing model's usual error, as a logarithm.
constexpr double kEstimateError = 0.15;

/// Stretches the times near the best and squeezes the hopeless ones, whose size would otherwise
/// drown the differences that matter.
double badness(double time, double best) { return std::log(std::min(time / best, 4.0) - 0.9); }

/// How many steps apart two of a knob's numbers have nothing in common.
double stepsAcross(const std::vector<Json> &choices) {
  return std::min(3.0, static_cast<double>(choices.size() - 1));
}

double expectedGain(const Model::Prediction &prediction, double best) {
  double z = (best - prediction.mean) / prediction.deviation;
  double density = std::exp(-z * z / 2) / std::sqrt(2 * std::numbers::pi);
  return prediction.deviation * (z * std::erfc(-z / std::numbers::sqrt2) / 2 + density);
}

} // namespace

KnobSearch::KnobSearch(std::vector<Knob> knobs, Knobs first, Resolver resolver)
    : start(std::move(first)), resolve(std::move(resolver)) {
  for (Knob &knob : knobs) {
    std::set<Json> choices(knob.choices.begin(), knob.choices.end());
    if (start.contains(knob.name))
      choices.insert(start[knob.name]);
    if (choices.size() > 1)
      space.push_back({knob.name, {choices.begin(), choices.end()}});
  }
}

std::vector<double> KnobSearch::placeOf(const Knobs &knobs) const {
  std::vector<double> place;
  for (const auto &[name, choices] : space) {
    auto found = knobs.find(name);
    if (found == knobs.end()) {
      place.push_back(-1);
      continue;
    }
    // Neighbouring numbers are alike; words and flags are not.
    auto index = static_cast<double>(
        std::lower_bound(choices.begin(), choices.end(), found->second) - choices.begin());
    place.push_back(found->second.is_number() ? index / stepsAcross(choices) : index);
  }
  return place;
}

KnobSearch::Point &KnobSearch::pointOf(const Knobs &knobs) {
  for (Point &point : points)
    if (point.knobs == knobs)
      return point;
  seen.insert(knobs);
  return points.emplace_back(Point{knobs, placeOf(knobs)});
}

void KnobSearch::setEstimate(const Knobs &knobs, double microseconds) {
  pointOf(knobs).estimate = std::max(microseconds, 1e-3);
}

void KnobSearch::setMeasurement(const Knobs &knobs, double microseconds) {
  Point &point = pointOf(knobs);
  point.measurement = std::max(microseconds, 1e-3);
  point.sentToMeasure = true;
}

void KnobSearch::reject(const Knobs &knobs) { pointOf(knobs).rejected = true; }

void KnobSearch::abandon(const Knobs &knobs) { pointOf(knobs).abandoned = true; }

int KnobSearch::measurements() const {
  return static_cast<int>(std::ranges::count(points, true, &Point::sentToMeasure));
}

Model KnobSearch::correction() const {
  std::vector<Model::Place> places;
  std::vector<double> errors;
  for (const Point &point : points) {
    if (point.estimate && point.measurement) {
      places.push_back(point.place);
      errors.push_back(std::log(*point.measurement / *point.estimate));
    }
  }
  return {places, errors, kEstimateError};
}

std::vector<std::optional<double>> KnobSearch::believedTimes() const {
  Model model = correction();
  std::vector<std::optional<double>> times(points.size());
  for (size_t i = 0; i < points.size(); ++i) {
    const Point &point = points[i];
    if (point.rejected)
      continue;
    if (point.measurement)
      times[i] = point.measurement;
    else if (point.estimate)
      times[i] = *point.estimate * std::exp(model.predict(point.place).mean);
  }
  return times;
}

std::vector<Knobs> KnobSearch::proposals(const std::vector<std::optional<double>> &times) {
  std::multimap<double, const Knobs *> byTime;
  for (size_t i = 0; i < points.size(); ++i)
    if (times[i])
      byTime.emplace(*times[i], &points[i].knobs);
  std::vector<Knobs> leaders;
  for (const auto &[time, knobs] : byTime)
    if (leaders.size() < kLeaders)
      leaders.push_back(*knobs);
  if (leaders.empty())
    leaders.push_back(start);

  auto vary = [](const std::vector<Knobs> &origins, const Knob &knob, std::vector<Knobs> &out) {
    for (const Knobs &origin : origins)
      for (const Json &choice : knob.choices)
        out.emplace_back(origin)[knob.name] = choice;
  };
  double size = 1;
  for (const Knob &knob : space)
    size *= static_cast<double>(knob.choices.size());

  std::vector<Knobs> found;
  if (size <= kWholeSpace) {
    found = {leaders.front()};
    for (const Knob &knob : space)
      vary(std::exchange(found, {}), knob, found);
  } else {
    for (const Knob &knob : space)
      vary(leaders, knob, found);
    for (int i = 0; i < kSampledProposals; ++i) {
      Knobs &knobs = found.emplace_back(leaders[random() % 2 ? 0 : random() % leaders.size()]);
      for (uint64_t changes = 2 + random() % 3; changes > 0; --changes) {
        const Knob &knob = space[random() % space.size()];
        knobs[knob.name] = knob.choices[random() % knob.choices.size()];
      }
    }
  }
  std::erase_if(found, [&](const Knobs &knobs) { return seen.contains(knobs); });
  return found;
}

/// Two sizes may each hurt when changed alone and help when one grows as the other shrinks, like
/// the sides of a tile. No model of single changes foresees that.
std::vector<Knobs> KnobSearch::trades(const Knobs &leader, const Model &model) const {
  struct Step {
    const Knob *knob;
    Json value;
    double harm;
  };
  std::array<std::vector<Step>, 2> downAndUp;
  for (const Knob &knob : space) {
    if (!leader.contains(knob.name) || !leader.at(knob.name).is_number())
      continue;
    auto at = std::find(knob.choices.begin(), knob.choices.end(), leader.at(knob.name));
    for (int up : {0, 1}) {
      ptrdiff_t index = at - knob.choices.begin() + (up ? 1 : -1);
      if (index < 0 || index >= std::ssize(knob.choices))
        continue;
      Knobs changed = leader;
      changed[knob.name] = knob.choices[index];
      downAndUp[up].push_back({&knob, knob.choices[index], model.predict(placeOf(changed)).mean});
    }
  }

  std::multimap<double, Knobs, std::greater<>> byHarm;
  for (const Step &down : downAndUp[0]) {
    for (const Step &up : downAndUp[1]) {
      Knobs changed = leader;
      changed[down.knob->name] = down.value;
      changed[up.knob->name] = up.value;
      if (down.knob != up.knob)
        byHarm.emplace(std::min(down.harm, up.harm), changed);
    }
  }
  std::vector<Knobs> ordered;
  for (auto &[harm, knobs] : byHarm)
    ordered.push_back(std::move(knobs));
  return ordered;
}

/// The model draws a line through a value that it has not met, or met only in bad company. These
/// are the leader's single changes to such values: one step, for a number.
std::vector<Knobs> KnobSearch::untestedSteps(const Knobs &leader,
                                             const std::vector<std::optional<double>> &times,
                                             double best) const {
  std::set<std::pair<std::string, Json>> tested;
  for (size_t i = 0; i < points.size(); ++i)
    if (times[i] && *times[i] <= 1.1 * best)
      tested.insert(points[i].knobs.begin(), points[i].knobs.end());

  std::vector<double> origin = placeOf(leader);
  std::multimap<double, Knobs> bySize;
  for (size_t index = 0; index < space.size(); ++index) {
    const Knob &knob = space[index];
    for (const Json &choice : knob.choices) {
      Knobs changed = leader;
      changed[knob.name] = choice;
      double steps = std::abs(placeOf(changed)[index] - origin[index]) *
                     (choice.is_number() ? stepsAcross(knob.choices) : 1);
      // Of equal steps, those of a knob with few values are the likelier to matter.
      if (!tested.contains({knob.name, choice}) && (steps < 1.5 || !choice.is_number()))
        bySize.emplace(knob.choices.size(), changed);
    }
  }
  std::vector<Knobs> ordered;
  for (auto &[size, knobs] : bySize)
    ordered.push_back(std::move(knobs));
  return ordered;
}

std::optional<Knobs> KnobSearch::nextToEstimate() {
  if (!seen.contains(start))
    return pointOf(start).knobs;

  std::vector<std::optional<double>> times = believedTimes();
  double best = HUGE_VAL;
  const Point *leader = &points.front();
  for (size_t i = 0; i < points.size(); ++i) {
    if (times[i] && *times[i] < best) {
      best = *times[i];
      leader = &points[i];
    }
  }

  std::vector<Model::Place> places;
  std::vector<double> values;
  for (size_t i = 0; i < points.size(); ++i) {
    if (points[i].abandoned && !times[i])
      continue;
    places.push_back(points[i].place);
    // A trial under way counts as a little slow, so that the next one goes elsewhere.
    values.push_back(times[i] ? badness(*times[i], best)
                              : badness(points[i].rejected ? 2 : 1.1, 1));
  }
  Model model(places, values, 0.3);

  std::multimap<double, Knobs, std::greater<>> byGain;
  for (Knobs &knobs : proposals(times)) {
    Model::Place place = placeOf(knobs);
    Model::Prediction prediction = model.predict(place);
    // The start is an expert's choice, so a blind change more likely hurts than helps.
    for (size_t knob = 0; knob < place.size(); ++knob)
      if (place[knob] != leader->place[knob])
        prediction.mean += 0.1 * prediction.deviation;
    byGain.emplace(expectedGain(prediction, badness(1, 1)), std::move(knobs));
  }

  // Half of the later trials go where the model is blind.
  std::vector<Knobs> ordered;
  if (points.size() > space.size() && points.size() % 4 == 0)
    ordered = trades(leader->knobs, model);
  if (points.size() > space.size() && points.size() % 4 == 2)
    ordered = untestedSteps(leader->knobs, times, best);
  for (auto &[gain, knobs] : byGain)
    ordered.push_back(std::move(knobs));

  int resolves = 0;
  for (const Knobs &proposal : ordered) {
    if (!seen.insert(proposal).second)
      continue;
    std::optional<Knobs> legal = resolve(proposal);
    if (legal && (*legal == proposal || !seen.contains(*legal)))
      return pointOf(*legal).knobs;
    if (++resolves == kMostResolves)
      break;
  }
  return std::nullopt;
}

std::optional<Knobs> KnobSearch::nextToMeasure() {
  double best = HUGE_VAL;
  for (const Point &point : points)
    if (point.measurement && !point.rejected)
      best = std::min(best, std::log(*point.measurement));

  Model model = correction();
  Point *chosen = nullptr;
  double chosenHope = HUGE_VAL;
  for (Point &point : points) {
    if (!point.estimate || point.sentToMeasure || point.rejected || point.abandoned)
      continue;
    auto [error, deviation] = model.predict(point.place);
    double expected = std::log(*point.estimate) + error;
    bool mayWin = expected - 3 * deviation < best;
    double hope = point.knobs == start ? -HUGE_VAL : expected - 0.5 * deviation;
    if ((mayWin || point.knobs == start) && hope < chosenHope) {
      chosen = &point;
      chosenHope = hope;
    }
  }
  if (!chosen)
    return std::nullopt;
  chosen->sentToMeasure = true;
  return chosen->knobs;
}

std::vector<KnobSearch::Entry> KnobSearch::ranking() const {
  bool measured =
      std::ranges::any_of(points, [](const Point &p) { return p.measurement.has_value(); });
  // Of equal times the start stays ahead, then the one nearest to it.
  std::map<std::tuple<double, int, Knobs>, Entry> sorted;
  for (const Point &point : points) {
    std::optional<double> time = measured ? point.measurement : point.estimate;
    if (!time || point.rejected)
      continue;
    int changes = 0;
    for (const auto &[name, value] : point.knobs)
      changes += !start.contains(name) || start.at(name) != value;
    sorted.emplace(std::tuple(*time, changes, point.knobs), Entry{point.knobs, *time});
  }
  std::vector<Entry> entries;
  entries.reserve(sorted.size());
  for (auto &[order, entry] : sorted)
    entries.push_back(std::move(entry));
  return entries;
}

} // namespace kix::tune
