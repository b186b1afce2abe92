#include "kix/Support/Json.h"

#include "kix/Support/Error.h"
#include "kix/Support/Limits.h"

#include <algorithm>
#include <set>

namespace kix {
namespace {

/// Follows the brackets of text that may be malformed, and leaves its other faults to the parser.
/// The parser's own callback could do this, but takes quadratic time on a list of objects.
void checkStructure(std::string_view text, const std::string &origin) {
  std::vector<std::set<std::string>> openKeys;
  std::string_view lastString;
  for (size_t i = 0; i < text.size(); ++i) {
    auto line = [&] { return std::ranges::count(text.substr(0, i), '\n') + 1; };
    if (text[i] == '"') {
      size_t start = i++;
      while (i < text.size() && text[i] != '"')
        i += text[i] == '\\' ? 2 : 1;
      lastString = text.substr(start, i + 1 - start);
    } else if (text[i] == '{' || text[i] == '[') {
      if (std::ssize(openKeys) == limits::kJsonDepth)
        throw InputError(origin, ":", line(), ": nested more than ", limits::kJsonDepth,
                         " levels deep");
      openKeys.emplace_back();
    } else if (text[i] == '}' || text[i] == ']') {
      if (openKeys.empty())
        return;
      openKeys.pop_back();
    } else if (text[i] == ':') {
      if (openKeys.empty() || lastString.empty())
        return;
      // One key has many spellings with escapes.
      std::string key(lastString);
      if (key.find('\\') != std::string::npos) {
        Json decoded = Json::parse(key, nullptr, /*allow_exceptions=*/false);
        if (decoded.is_discarded())
          return;
        key = decoded.dump();
      }
      if (!openKeys.back().insert(key).second)
        throw InputError(origin, ":", line(), ": duplicate key ", key);
      lastString = {};
    }
  }
}

} // namespace

Json parseJson(std::string_view text, const std::string &origin) {
  constexpr size_t kLongestMessage = 400;
  try {
    checkStructure(text, origin);
    return Json::parse(text);
  } catch (const Json::exception &error) {
    std::string_view message = error.what();
    // Drop the library's "[json.exception...]" tag, and most of a huge token.
    throw InputError(origin, ": ", message.substr(message.find("] ") + 2, kLongestMessage));
  }
}

Json readJson(const Path &path) { return parseJson(readText(path), path.string()); }

void writeJson(const Path &path, const Json &document) {
  writeFile(path, document.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

} // namespace kix
