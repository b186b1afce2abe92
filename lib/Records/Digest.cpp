#include "kix/Records/Digest.h"

#include "kix/Support/Error.h"

#include <charconv>
#include <openssl/sha.h>

namespace kix::records {
namespace {

constexpr std::string_view kPrefix = "sha256:";
constexpr std::string_view kHexDigits = "0123456789abcdef";

std::string ecmaScriptNumber(double value) {
  if (!std::isfinite(value))
    throw InputError("a manifest cannot hold an infinity or a NaN");
  if (value == 0)
    return "0";
  if (value < 0)
    return "-" + ecmaScriptNumber(-value);

  std::array<char, 32> buffer;
  char *end = std::to_chars(buffer.begin(), buffer.end(), value, std::chars_format::scientific).ptr;
  std::string shortest(buffer.data(), end);
  size_t mark = shortest.find('e');
  int exponent = std::stoi(shortest.substr(mark + 1));
  std::string mantissa = shortest.substr(0, mark);
  if (exponent < -6 || exponent >= 21)
    return mantissa + (exponent < 0 ? "e-" : "e+") + std::to_string(std::abs(exponent));

  std::erase(mantissa, '.');
  if (exponent < 0)
    return "0." + std::string(-exponent - 1, '0') + mantissa;
  size_t wholeDigits = exponent + 1;
  if (mantissa.size() <= wholeDigits)
    return mantissa + std::string(wholeDigits - mantissa.size(), '0');
  return mantissa.insert(wholeDigits, ".");
}

/// UTF-16 order is the order of UTF-8's bytes, except that U+E000 to U+FFFF (lead bytes EE and EF)
/// come after the characters beyond them.
bool beforeInUtf16(std::string_view a, std::string_view b) {
  auto weight = [](unsigned char byte) { return byte == 0xEE || byte == 0xEF ? byte + 256 : byte; };
  return std::ranges::lexicographical_compare(a, b, {}, weight, weight);
}

std::string quoted(const Json &text) {
  return text.dump(-1, ' ', false, Json::error_handler_t::replace);
}

void append(const Json &value, std::string &out) {
  if (value.is_object()) {
    std::vector<std::string> keys;
    for (const auto &item : value.items())
      keys.push_back(item.key());
    std::ranges::sort(keys, beforeInUtf16);
    out += '{';
    for (size_t i = 0; i < keys.size(); ++i) {
      out += (i ? "," : "") + quoted(Json(keys[i])) + ":";
      append(value[keys[i]], out);
    }
    out += '}';
  } else if (value.is_array()) {
    out += '[';
    for (size_t i = 0; i < value.size(); ++i) {
      out += i ? "," : "";
      append(value[i], out);
    }
    out += ']';
  } else if (value.is_number()) {
    out += ecmaScriptNumber(value.get<double>());
  } else {
    out += quoted(value);
  }
}

} // namespace

std::string canonicalJson(const Json &value) {
  std::string text;
  append(value, text);
  return text;
}

std::string digestOfBytes(std::string_view bytes) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> hash;
  SHA256(reinterpret_cast<const unsigned char *>(bytes.data()), bytes.size(), hash.data());
  std::string digest(kPrefix);
  for (unsigned char byte : hash) {
    digest += kHexDigits[byte >> 4];
    digest += kHexDigits[byte & 15];
  }
  return digest;
}

std::string digestOfJson(const Json &value) { return digestOfBytes(canonicalJson(value)); }

bool isDigest(std::string_view text) {
  return text.size() == kPrefix.size() + 64 && text.starts_with(kPrefix) &&
         text.find_first_not_of(kHexDigits, kPrefix.size()) == std::string_view::npos;
}

std::string shortDigest(const std::string &digest, size_t digits) {
  return digest.substr(digest.starts_with(kPrefix) ? kPrefix.size() : 0, digits);
}

} // namespace kix::records
