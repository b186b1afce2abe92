#include "kix/Support/Limits.h"

#include "kix/Support/Error.h"

#include <algorithm>
#include <unordered_map>
#include <vector>

namespace kix::limits {
namespace {

constexpr int kMostOperators = 2000;
constexpr size_t kLongestWord = 4096;
constexpr int64_t kLargestExpansion = 16 * kMlirBytes;

class MlirScanner {
public:
  MlirScanner(std::string_view text, const std::string &origin) : text(text), origin(origin) {}

  void scan() {
    while (next < text.size()) {
      start = next;
      char letter = text[next++];
      if (letter == '"')
        skipString();
      else if (letter == '/' && peek() == '/')
        next = std::min(text.find_first_of("\r\n", next), text.size());
      else if (letter == '#' || letter == '!')
        scanAlias();
      else if (isWordLetter(letter))
        scanWord();
      else
        scanPunctuation(letter);
    }
  }

private:
  struct Alias {
    int64_t depth = 0, bytes = 0;
  };

  static bool isWordLetter(char letter) {
    return (letter >= '0' && letter <= '9') || ((letter | 32) >= 'a' && (letter | 32) <= 'z') ||
           letter == '_' || letter == '.' || letter == '$';
  }

  char peek() const { return next < text.size() ? text[next] : '\0'; }

  template <typename... Parts>
  [[noreturn]] void fail(const Parts &...parts) const {
    std::string_view before = text.substr(0, start);
    throw InputError(origin, ":", std::ranges::count(before, '\n') + 1, ":",
                     start - before.rfind('\n'), ": ", parts...);
  }

  void skipString() {
    while (next < text.size() && text[next] != '"' && text[next] != '\n')
      next += text[next] == '\\' ? 2 : 1;
    ++next;
  }

  std::string_view scanWord() {
    while (isWordLetter(peek()))
      ++next;
    std::string_view word = text.substr(start, next - start);
    if (word.size() > kLongestWord)
      fail("a name or number has more than ", kLongestWord, " characters");
    if (word.ends_with("mod") || word.ends_with("floordiv") || word.ends_with("ceildiv"))
      countOperator();
    return word;
  }

  void scanAlias() {
    operators = 0;
    std::string_view name = scanWord();
    size_t after = text.find_first_not_of(" \t\r\n", next);
    if (open.empty() && after != std::string_view::npos && text[after] == '=') {
      endDefinition();
      defined = name;
      definedAt = next = std::min(text.find_first_not_of(" \t\r\n", after + 1), text.size());
      definition = {};
    } else if (auto alias = aliases.find(name); alias != aliases.end()) {
      reach(std::ssize(open) + alias->second.depth);
      definition.bytes += alias->second.bytes;
      if ((expansion += alias->second.bytes) > kLargestExpansion)
        fail("aliases expand to more than ", kLargestExpansion >> 20, " MiB");
    }
  }

  void endDefinition() {
    if (!defined.empty())
      aliases[defined] = {definition.depth,
                          definition.bytes + static_cast<int64_t>(start - definedAt)};
    defined = {};
  }

  void scanPunctuation(char letter) {
    switch (letter) {
    case '<':
      if (peek() == '=')
        break;
      [[fallthrough]];
    case '(':
    case '[':
    case '{':
      open.push_back(letter);
      reach(std::ssize(open));
      break;
    case '>':
      if (open.ends_with('<'))
        open.pop_back();
      break;
    case ')':
    case ']':
    case '}':
      open.resize(open.find_last_not_of('<') + 1);
      if (!open.empty())
        open.pop_back();
      break;
    case '-':
      if (peek() == '>') {
        ++next;
        break;
      }
      [[fallthrough]];
    case '+':
    case '*':
      countOperator();
      break;
    case ',':
    case '%':
      operators = 0;
      break;
    case '\n':
      if (open.empty())
        endDefinition();
      break;
    case '\0':
      fail("the file is not text");
    default:
      break;
    }
  }

  void reach(int64_t depth) {
    if (depth > kMlirDepth)
      fail("nested more than ", kMlirDepth, " levels deep");
    definition.depth = std::max(definition.depth, depth);
  }

  void countOperator() {
    if (++operators > kMostOperators)
      fail("an expression has more than ", kMostOperators, " operators");
  }

  std::string_view text;
  const std::string &origin;
  size_t start = 0, next = 0;
  std::string open;
  int operators = 0;

  std::unordered_map<std::string_view, Alias> aliases;
  int64_t expansion = 0;
  /// The alias whose definition is being read, if any.
  std::string_view defined;
  size_t definedAt = 0;
  Alias definition;
};

} // namespace

void checkSize(int64_t bytes, int64_t most, std::string_view what, const std::string &origin) {
  if (bytes > most)
    throw InputError(origin, ": is over ", most >> 20, " MiB, the limit for ", what);
}

void checkMlirText(std::string_view text, const std::string &origin) {
  checkSize(std::ssize(text), kMlirBytes, "a problem or tile IR", origin);
  if (text.starts_with("ML\xEFR"))
    throw InputError(origin, ": is MLIR bytecode, and kix reads only text");
  MlirScanner(text, origin).scan();
}

} // namespace kix::limits
