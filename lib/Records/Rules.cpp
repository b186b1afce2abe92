#include "Rules.h"

#include "kix/Records/Manifest.h"
#include "kix/Support/Error.h"

namespace kix::records::rules {
namespace {

constexpr const char *kDigits = "0123456789";

[[noreturn]] void refuse(const Json &value, const std::string &place, const std::string &wanted) {
  std::string found = value.is_primitive()
                          ? clipped(value.dump(-1, ' ', false, Json::error_handler_t::replace), 80)
                          : concat("this ", value.type_name());
  throw InputError(place, " must be ", wanted, ", not ", found);
}

const std::string &expectText(const Json &value, const std::string &place) {
  if (!value.is_string())
    refuse(value, place, "a string");
  return value.get_ref<const std::string &>();
}

bool allDigits(std::string_view text) {
  return !text.empty() && text.find_first_not_of(kDigits) == std::string_view::npos;
}

/// KernelIndex counts a text's length in UTF-16 units.
size_t utf16Length(std::string_view text) {
  size_t length = 0;
  for (unsigned char byte : text)
    length += byte >= 0xF0 ? 2 : (byte & 0xC0) != 0x80;
  return length;
}

/// Shifts the decimal point in the text, so that no rounding can hide or invent a fraction.
std::optional<int64_t> parseDuration(std::string_view text) {
  static const std::map<std::string_view, size_t> zeros{
      {"ns", 0}, {"us", 3}, {"µs", 3}, {"ms", 6}, {"s", 9}};
  size_t end = std::min(text.find_first_not_of("0123456789."), text.size());
  std::string_view unit = text.substr(end);
  auto scale = zeros.find(unit.starts_with(' ') ? unit.substr(1) : unit);
  size_t point = std::min(text.find('.'), end);
  std::string whole(text.substr(0, point));
  std::string fraction(point < end ? text.substr(point + 1, end - point - 1) : "0");
  if (scale == zeros.end() || !allDigits(whole) || !allDigits(fraction) ||
      fraction.find_first_not_of('0', scale->second) != std::string::npos)
    return std::nullopt;
  fraction.resize(scale->second, '0');
  if (whole.size() + fraction.size() > 18)
    return std::nullopt;
  return std::stoll(whole + fraction);
}

bool isInstant(std::string_view text) {
  constexpr std::string_view form = "0000-00-00T00:00";
  if (text.size() <= form.size() || !text.ends_with('Z'))
    return false;
  for (size_t i = 0; i < form.size(); ++i)
    if (form[i] == '0' ? !allDigits(text.substr(i, 1)) : text[i] != form[i])
      return false;
  auto part = [&](size_t start, size_t size) {
    return std::stoi(std::string(text.substr(start, size)));
  };
  if (!(std::chrono::year(part(0, 4)) / part(5, 2) / part(8, 2)).ok() || part(11, 2) > 23 ||
      part(14, 2) > 59)
    return false;
  std::string_view seconds = text.substr(form.size(), text.size() - form.size() - 1);
  if (seconds.empty())
    return true;
  if (seconds.size() < 3 || seconds[0] != ':' || !allDigits(seconds.substr(1, 2)) ||
      seconds[1] > '5')
    return false;
  return seconds.size() == 3 || (seconds[3] == '.' && allDigits(seconds.substr(4)));
}

} // namespace

Rule object(std::vector<Field> fields) {
  return [fields = std::move(fields)](Json &value, const std::string &place) {
    if (!value.is_object())
      refuse(value, place, "an object");
    for (const Field &field : fields) {
      if (auto found = value.find(field.name); found != value.end())
        field.rule(*found, place + "." + field.name);
      else if (field.required)
        throw InputError(place, " lacks '", field.name, "'");
    }
    for (const auto &item : value.items())
      if (std::ranges::none_of(fields,
                               [&](const Field &field) { return item.key() == field.name; }))
        throw InputError(place, " has an unknown field '", clipped(item.key(), 80), "'");
  };
}

Rule mapOf(Rule key, Rule rule) {
  return [key = std::move(key), rule = std::move(rule)](Json &value, const std::string &place) {
    if (!value.is_object())
      refuse(value, place, "an object");
    for (auto item = value.begin(); item != value.end(); ++item) {
      Json name = item.key();
      key(name, place + ": a name");
      rule(*item, place + "." + item.key());
    }
  };
}

Rule listOf(Rule item, size_t least, size_t most) {
  return [item = std::move(item), least, most](Json &value, const std::string &place) {
    if (!value.is_array())
      refuse(value, place, "a list");
    if (value.size() < least || value.size() > most)
      throw InputError(place, " must have ", least == most ? "" : "at least ", least,
                       " items, not ", value.size());
    for (size_t i = 0; i < value.size(); ++i)
      item(value[i], concat(place, "[", i, "]"));
  };
}

Rule setOf(Rule item) {
  return [list = listOf(std::move(item))](Json &value, const std::string &place) {
    list(value, place);
    value = value.get<std::set<std::string>>();
  };
}

Rule provided(Rule rule, bool (*holds)(const Json &), const char *expectation) {
  return [rule = std::move(rule), holds, expectation](Json &value, const std::string &place) {
    rule(value, place);
    if (!holds(value))
      refuse(value, place, expectation);
  };
}

Rule text(size_t longest) {
  return [longest](Json &value, const std::string &place) {
    if (utf16Length(expectText(value, place)) > longest)
      throw InputError(place, " is longer than ", longest, " characters");
  };
}

Rule spelled(std::string first, std::string rest, size_t longest, const char *expectation) {
  return [=, length = text(longest)](Json &value, const std::string &place) {
    length(value, place);
    const std::string &word = expectText(value, place);
    if (word.empty() || first.find(word[0]) == std::string::npos ||
        word.find_first_not_of(rest, 1) != std::string::npos)
      refuse(value, place, expectation);
  };
}

Rule oneOf(std::vector<std::string> choices) {
  return [choices = std::move(choices)](Json &value, const std::string &place) {
    if (std::ranges::count(choices, expectText(value, place)) == 0)
      refuse(value, place, choices.size() == 1 ? choices[0] : "one of " + Json(choices).dump());
  };
}

Rule integer(int64_t least) {
  return [least](Json &value, const std::string &place) {
    double real = value.is_number() ? value.get<double>() : 0.5;
    if (real != std::floor(real) || std::abs(real) > kLargestInteger)
      refuse(value, place, "an integer within 2^53");
    if (real < static_cast<double>(least))
      refuse(value, place, concat("at least ", least));
    value = static_cast<int64_t>(real);
  };
}

Rule number(double least, double most) {
  return [least, most](Json &value, const std::string &place) {
    if (!value.is_number() || !std::isfinite(value.get<double>()))
      refuse(value, place, "a number");
    if (value.get<double>() < least || value.get<double>() > most)
      refuse(value, place, concat("between ", least, " and ", most));
  };
}

Rule boolean() {
  return [](Json &value, const std::string &place) {
    if (!value.is_boolean())
      refuse(value, place, "true or false");
  };
}

Rule duration() {
  return [whole = integer(0)](Json &value, const std::string &place) {
    if (value.is_string()) {
      std::optional<int64_t> nanoseconds = parseDuration(expectText(value, place));
      if (!nanoseconds)
        refuse(value, place, "a whole number of nanoseconds, such as 1500 or \"1.5 us\"");
      value = *nanoseconds;
    }
    whole(value, place);
  };
}

Rule instant() {
  return [](Json &value, const std::string &place) {
    if (!isInstant(expectText(value, place)))
      refuse(value, place, "a UTC time such as 2026-03-05T08:38:15Z");
  };
}

} // namespace kix::records::rules
