// The pieces from which the manifests' schemas are put together.
#pragma once

#include "kix/Support/Json.h"

#include <functional>

namespace kix::records::rules {

/// Checks a value and brings it to normal form. Throws an InputError that starts with `place`.
using Rule = std::function<void(Json &value, const std::string &place)>;

struct Field {
  const char *name;
  Rule rule;
  bool required = false;
};

constexpr bool kRequired = true;
constexpr int64_t kLargestInteger = (int64_t{1} << 53) - 1;

Rule object(std::vector<Field> fields);
Rule mapOf(Rule key, Rule value);
Rule listOf(Rule item, size_t least = 0, size_t most = SIZE_MAX);
/// A list whose order and repeats mean nothing.
Rule setOf(Rule item);
/// `rule`, and then a condition on the whole value.
Rule provided(Rule rule, bool (*holds)(const Json &), const char *expectation);

Rule text(size_t longest);
/// Starts with a character of `first` and goes on with those of `rest`.
Rule spelled(std::string first, std::string rest, size_t longest, const char *expectation);
Rule oneOf(std::vector<std::string> choices);
Rule integer(int64_t least = -kLargestInteger);
Rule number(double least = -HUGE_VAL, double most = HUGE_VAL);
Rule boolean();
/// Nanoseconds, or a text such as "1.5 ms".
Rule duration();
Rule instant();

} // namespace kix::records::rules
