#include "kix/Support/Json.h"

#include "kix/Support/Error.h"

#include <set>

namespace kix {

constexpr int kMaxJsonDepth = 64;

Json parseJson(std::string_view text, const std::string &origin) {
  std::vector<std::set<std::string>> openObjects;
  auto inspect = [&](int depth, Json::parse_event_t event, Json &value) {
    if (depth > kMaxJsonDepth)
      throw InputError(origin, ": nested more than ", kMaxJsonDepth, " levels deep");
    if (event == Json::parse_event_t::object_start)
      openObjects.emplace_back();
    else if (event == Json::parse_event_t::object_end)
      openObjects.pop_back();
    else if (event == Json::parse_event_t::key &&
             !openObjects.back().insert(value.get<std::string>()).second)
      throw InputError(origin, ": duplicate key ", value.dump());
    return true;
  };
  try {
    return Json::parse(text, inspect);
  } catch (const Json::exception &error) {
    std::string_view message = error.what();
    // Drop the library's "[json.exception...]" tag.
    throw InputError(origin, ": ", message.substr(message.find("] ") + 2));
  }
}

Json readJson(const Path &path) { return parseJson(readText(path), path.string()); }

void writeJson(const Path &path, const Json &document) {
  writeFile(path, document.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

} // namespace kix
