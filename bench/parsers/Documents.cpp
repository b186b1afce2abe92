// Feeds one input to the readers of schedules, manifests, submissions and run pages, and to the
// scan that guards MLIR's parser. Any exception but InputError is a failure: it would name no
// place.
#include "kix/Program/Schedule.h"
#include "kix/Records/Import.h"
#include "kix/Records/Ranking.h"
#include "kix/Support/Error.h"
#include "kix/Support/Limits.h"

#include <sys/mman.h>
#include <unistd.h>

using namespace kix;

namespace {

bool accepts(const std::function<void()> &read) {
  try {
    read();
    return true;
  } catch (const InputError &) {
    return false;
  }
}

void require(bool holds) {
  if (!holds)
    std::abort();
}

void readAsSchedule(std::string_view text) {
  Schedule schedule;
  if (accepts([&] { schedule = scheduleFromJson(parseJson(text, "input"), "input"); }))
    require(scheduleFromJson(toJson(schedule), "again") == schedule);
}

/// What is imported must be fit to store, read back and rank.
void readAsImport(std::string_view text) {
  static const int file = memfd_create("input", 0);
  require(ftruncate(file, 0) == 0 && pwrite(file, text.data(), text.size(), 0) == std::ssize(text));
  records::Imported imported;
  if (!accepts([&] { imported = records::readImport(concat("/proc/self/fd/", file)); }))
    return;
  for (const records::Run &run : imported.runs) {
    require(records::Run::fromJson(run.toJson(), "again").digest() == run.digest());
    concat(run.label(), run.problem(), run.basis(), run.deviationNs().value_or(0),
           run.reproducible());
  }
  records::rankRuns(imported.runs);
}

void collect(Json &value, std::vector<Json *> &values) {
  values.push_back(&value);
  if (value.is_structured())
    for (Json &element : value)
      collect(element, values);
}

} // namespace

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names.
extern "C" size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

/// Half the time it replaces one value of a JSON document, which then still reaches the schemas.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
  static const Json awkward = Json::parse(R"([null, true, 0, -1, 0.5, 1e308, -1e308, 5e-324, "",
      9007199254740993, 9223372036854775807, 18446744073709551615, "../x", "\u0000", [], {}, [[]]])");
  std::minstd_rand engine(seed);
  Json document;
  if (engine() % 2 ||
      !accepts([&] { document = parseJson({reinterpret_cast<char *>(data), size}, "input"); }))
    return LLVMFuzzerMutate(data, size, room);
  std::vector<Json *> values;
  collect(document, values);
  Json &chosen = *values[engine() % values.size()];
  if (chosen.is_structured() && !chosen.empty() && engine() % 2)
    chosen.erase(std::next(chosen.begin(), static_cast<int64_t>(engine() % chosen.size())));
  else
    chosen =
        Json(engine() % 3 ? awkward[engine() % awkward.size()] : *values[engine() % values.size()]);
  return document.dump().copy(reinterpret_cast<char *>(data), room);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  std::string_view text(reinterpret_cast<const char *>(data), size);
  readAsSchedule(text);
  readAsImport(text);
  accepts([&] { limits::checkMlirText(text, "input"); });
  return 0;
}
// NOLINTEND(readability-identifier-naming)
