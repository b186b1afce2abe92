#include "kix/Program/Schedule.h"

#include "kix/Support/Error.h"

namespace kix {
namespace {

constexpr int kScheduleVersion = 1;

void expectObject(const Json &value, const std::string &place) {
  if (!value.is_object())
    throw InputError(place, " must be an object, not ", value.type_name());
}

Knobs knobsFromJson(const Json &object, const std::string &place) {
  expectObject(object, place);
  Knobs knobs;
  for (const auto &[name, value] : object.items()) {
    if (!value.is_number_integer() && !value.is_boolean() && !value.is_string())
      throw InputError(place, ": knob '", name, "' must be an integer, a boolean or a string, not ",
                       value.is_primitive() ? value.dump() : value.type_name());
    if (value.is_number_unsigned() && value.get<uint64_t>() > uint64_t{INT64_MAX})
      throw InputError(place, ": knob '", name, "' is too large: ", value.dump());
    knobs[name] = value;
  }
  return knobs;
}

} // namespace

Knobs changesFrom(const Knobs &usual, Knobs knobs) {
  std::erase_if(knobs, [&](const auto &knob) {
    return usual.contains(knob.first) && usual.at(knob.first) == knob.second;
  });
  return knobs;
}

Json toJson(const Schedule &schedule) {
  return {{"version", kScheduleVersion}, {"graph", schedule.graph}, {"regions", schedule.regions}};
}

Schedule scheduleFromJson(const Json &document, const std::string &origin) {
  expectObject(document, origin + ": a schedule");
  // A schedule written by hand may leave the version out.
  if (auto version = document.find("version");
      version != document.end() && *version != kScheduleVersion)
    throw InputError(origin, ": this kix reads schedules of version ", kScheduleVersion, ", not ",
                     version->dump());

  Schedule schedule;
  for (const auto &[field, value] : document.items()) {
    if (field == "graph") {
      schedule.graph = knobsFromJson(value, origin + ": 'graph'");
    } else if (field == "regions") {
      expectObject(value, origin + ": 'regions'");
      for (const auto &[key, knobs] : value.items())
        schedule.regions[key] = knobsFromJson(knobs, concat(origin, ": region '", key, "'"));
    } else if (field != "version") {
      throw InputError(origin, ": unknown field '", field,
                       "'; a schedule has 'version', 'graph' and 'regions'");
    }
  }
  return schedule;
}

Schedule readSchedule(const Path &file) { return scheduleFromJson(readJson(file), file.string()); }

} // namespace kix
