// A check's options and result, as text and as JSON.
#include "kix/Ref/Check.h"

namespace kix::ref {
namespace {

/// JSON has no infinity.
Json number(double value) { return std::isfinite(value) ? Json(value) : Json(); }

} // namespace

CheckOptions checkOptionsFromJson(const Json &document) {
  constexpr int kMostSeeds = 1000;
  if (!document.is_object())
    throw InputError("the check's options must be an object, got ", document.dump());
  CheckOptions options;
  for (const auto &[key, value] : document.items()) {
    if (key == "seeds" && value.is_number_integer() && value >= 1 && value <= kMostSeeds)
      options.seeds = value;
    else if (key == "first_seed" && value.is_number_integer() && value >= 0)
      options.firstSeed = value;
    else
      throw InputError("the check takes \"seeds\" (1 to ", kMostSeeds,
                       ") and \"first_seed\" (0 or more), got \"", key, "\": ", value.dump());
  }
  return options;
}

std::string CheckResult::status() const {
  if (passed())
    return "passed";
  return failure->clause == "fault" ? "fault" : "mismatch";
}

double CheckResult::shareOfLimit() const {
  double share = 0;
  for (const Comparison &row : comparisons)
    share = std::max(
        {share, row.relativeL2 / row.relativeL2Limit, row.worstError / row.worstErrorLimit});
  return share;
}

std::string CheckResult::summary() const {
  if (status() == "fault")
    return concat("fault (", failure->faultKind,
                  failure->line ? concat(", PTX line ", failure->line) : "",
                  "): ", failure->message);
  if (failure)
    return concat("mismatch (", failure->clause, "): ", failure->message);
  std::string text =
      concat("passed ", runs, " runs at ", std::lround(100 * shareOfLimit()),
             "% of the error limit; KernelBench's rule ", kernelBenchPasses ? "passes" : "fails");
  for (const std::string &weakness : weaknesses)
    text += "; weak for " + weakness;
  return text;
}

Json toJson(const CheckResult &result) {
  Json comparisons = Json::array();
  for (const Comparison &row : result.comparisons) {
    comparisons.push_back({{"tensor", row.tensor},
                           {"inputs", row.inputs},
                           {"relative_l2", number(row.relativeL2)},
                           {"relative_l2_limit", number(row.relativeL2Limit)},
                           {"worst_error", number(row.worstError)},
                           {"worst_error_limit", number(row.worstErrorLimit)},
                           {"worst_absolute_error", number(row.worstAbsoluteError)},
                           {"kernelbench_error", number(row.kernelBenchError)}});
    if (!row.weakness.empty())
      comparisons.back()["weakness"] = row.weakness;
  }
  Json document = {{"status", result.status()},
                   {"summary", result.summary()},
                   {"runs", result.runs},
                   {"share_of_limit", number(result.shareOfLimit())},
                   {"weak", !result.weaknesses.empty()},
                   {"weaknesses", result.weaknesses},
                   {"kernelbench", result.kernelBenchPasses ? "passed" : "failed"},
                   {"comparisons", comparisons}};
  if (result.failure) {
    document["clause"] = result.failure->clause;
    document["message"] = result.failure->message;
  }
  if (result.status() == "fault") {
    document["fault"] = result.failure->faultKind;
    document["line"] = result.failure->line;
  }
  return document;
}

} // namespace kix::ref
