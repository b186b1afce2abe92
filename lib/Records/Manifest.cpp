#include "kix/Records/Manifest.h"

#include "Schemas.h"
#include "kix/Records/Digest.h"
#include "kix/Support/Error.h"

#include <ctime>

namespace kix::records {
namespace {

constexpr size_t kLargestManifest = 1 << 20;
constexpr size_t kLongestSlug = 60;

std::string joinWords(std::string_view text, char joint) {
  std::string words;
  for (char letter : text) {
    if (letter >= 'A' && letter <= 'Z')
      words += static_cast<char>(letter - 'A' + 'a');
    else if ((letter >= 'a' && letter <= 'z') || (letter >= '0' && letter <= '9'))
      words += letter;
    else if (!words.empty() && words.back() != joint)
      words += joint;
  }
  if (words.ends_with(joint))
    words.pop_back();
  return words;
}

} // namespace

Manifest Manifest::parse(Kind kind, Json document, const std::string &origin) {
  if (size_t size = canonicalJson(document).size(); size > kLargestManifest)
    throw InputError(origin, " takes ", size, " bytes; a manifest may take 1 MiB");
  schemaOf(kind)(document, origin);
  Manifest manifest;
  manifest.identity = digestOfJson(
      {{"apiVersion", kApiVersion}, {"kind", nameOf(kind)}, {"spec", document["spec"]}});
  manifest.whole = std::move(document);
  return manifest;
}

Manifest Manifest::make(Kind kind, Json metadata, Json spec) {
  return parse(kind,
               {{"apiVersion", kApiVersion},
                {"kind", nameOf(kind)},
                {"metadata", std::move(metadata)},
                {"spec", std::move(spec)}},
               nameOf(kind));
}

std::string slugOf(std::string_view text) {
  std::string slug = joinWords(joinWords(text, '-').substr(0, kLongestSlug), '-');
  return slug.empty() ? "unnamed" : slug;
}

std::string tokenOf(std::string_view text) {
  std::string token = joinWords(text, '_');
  return token.empty() || token[0] < 'a' ? "n" + token : token;
}

std::string clipped(const std::string &text, size_t bytes) {
  return Json::parse(
      Json(text.substr(0, bytes)).dump(-1, ' ', false, Json::error_handler_t::ignore));
}

std::string timestampNow() {
  timespec now{};
  std::timespec_get(&now, TIME_UTC);
  tm parts{};
  gmtime_r(&now.tv_sec, &parts);
  std::array<char, 32> seconds;
  std::strftime(seconds.data(), seconds.size(), "%Y-%m-%dT%H:%M:%S", &parts);
  return concat(seconds.data(), ".", std::to_string(1000 + now.tv_nsec / 1000000).substr(1), "Z");
}

} // namespace kix::records
