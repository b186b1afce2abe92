// A problem is data, and may come from anyone. The Python in its notes reaches an emitted file only
// if every word of it is known here.
#include "kix/Emit/PythonModule.h"
#include "kix/Support/Error.h"

namespace kix {
namespace {

constexpr std::string_view kStep = "// constructor: ";
constexpr std::string_view kWeight = "// weight: ";

bool isListed(std::string_view word, std::string_view list) {
  return !word.empty() && list.find(concat(" ", word, " ")) != std::string_view::npos;
}

bool isKnown(std::string_view word) {
  constexpr std::string_view operators =
      " _to_copy _unsafe_view abs add arange bernoulli bitwise_and bitwise_not bitwise_or cat clamp"
      " clamp_max clamp_min clone constant_pad_nd copy cos cumsum diag_embed diagonal_copy div"
      " empty empty_like empty_strided eq erfinv exp expm1 exponential eye fill flip floor"
      " floor_divide full full_like ge gt index index_put le linalg_qr linalg_vector_norm linspace"
      " log log1p logical_and logical_not logical_or lt masked_fill mean mm mul ne neg new_empty"
      " new_full new_ones new_zeros normal ones ones_like pow rand rand_like randint randn"
      " randn_like random randperm reciprocal remainder repeat rsqrt rsub scalar_tensor sigmoid"
      " sign sin softplus sqrt stack sub sum tanh tril triu uniform where zero zeros zeros_like ";
  constexpr std::string_view members =
      " tensor device strided contiguous_format preserve_format channels_last bool uint8 int8 int16"
      " int32 int64 float16 bfloat16 float32 float64 ";
  if (constexpr std::string_view prefix = "torch.ops.aten."; word.starts_with(prefix)) {
    word.remove_prefix(prefix.size());
    size_t dot = word.find('.');
    std::string_view name = word.substr(0, dot);
    name.remove_suffix(name.ends_with('_'));
    // Then one overload's name, which no special attribute has.
    return isListed(name, operators) && dot != word.npos && dot == word.rfind('.') &&
           word.find("__") == word.npos;
  }
  if (word.starts_with("torch."))
    return isListed(word.substr(6), members);
  if (size_t end = word.find_first_not_of("0123456789", 1); word.starts_with('t') && end > 1)
    return end == word.npos || isListed(word.substr(end), " .as_strided .view ");
  return isListed(word, " _ True False None float .as_strided ");
}

/// The first part of a line that is neither a known word, a keyword argument, a number, a short
/// string nor punctuation.
std::optional<std::string> strangerIn(std::string_view line) {
  auto isInWord = [](unsigned char c) { return std::isalnum(c) || c == '_' || c == '.'; };
  while (!line.empty()) {
    size_t length = std::ranges::find_if_not(line, isInWord) - line.begin();
    std::string_view word = line.substr(0, length);
    bool known = false;
    if (line.front() == '\'') {
      length = line.find('\'', 1) + 1;
      word = line.substr(0, length);
      known = isListed(word, " 'cpu' 'inf' '-inf' 'nan' 'floor' 'trunc' 'reduced' ");
    } else if (word.empty()) {
      length = 1;
      known = std::string_view(" ()[],=+-").find(line.front()) != line.npos;
    } else if (std::isdigit(static_cast<unsigned char>(word.front()))) {
      known = word.find_first_not_of("0123456789.e") == word.npos;
    } else {
      known =
          isKnown(word) || (line.substr(length).starts_with('=') && word.find('.') == word.npos);
    }
    if (!known)
      return std::string(line.substr(0, std::clamp<size_t>(length, 1, 60)));
    line.remove_prefix(length);
  }
  return std::nullopt;
}

} // namespace

std::optional<Json> constructorNotedIn(const std::string &problem, const std::string &origin) {
  Json steps = Json::array(), weights = Json::array();
  std::istringstream lines(problem);
  int number = 0;
  for (std::string line; std::getline(lines, line);) {
    std::string place = concat(origin, ":", ++number);
    auto vetted = [&](const std::string &code) {
      if (std::optional<std::string> stranger = strangerIn(code))
        throw InputError(place, ": the note on the constructor uses ",
                         Json(*stranger).dump(-1, ' ', true, Json::error_handler_t::replace),
                         ", which is not taken from a problem; name the model's file with --model");
      return code;
    };
    if (line.starts_with(kStep)) {
      steps.push_back(vetted(line.substr(kStep.size())));
    } else if (line.starts_with(kWeight)) {
      Json weight = parseJson(line.substr(kWeight.size()), place);
      auto isText = [&](const char *field) { return weight.value(field, Json()).is_string(); };
      if (!weight.is_object() || !isText("name") || !isText("kind") || !isText("value") ||
          !weight["shape"].is_array() ||
          !std::ranges::all_of(weight["shape"], &Json::is_number_integer))
        throw InputError(place, ": the note on a weight needs name, kind, shape and value");
      vetted(weight["value"]);
      weights.push_back(std::move(weight));
    }
  }
  if (weights.empty())
    return std::nullopt;
  return Json{{"lines", steps}, {"weights", weights}};
}

} // namespace kix
