#pragma once

#include "kix/Support/Json.h"

namespace kix::records {

/// The RFC 8785 form: no spaces, keys in UTF-16 order, numbers as ECMAScript prints them.
std::string canonicalJson(const Json &value);

/// "sha256:" and 64 hexadecimal digits.
std::string digestOfBytes(std::string_view bytes);
std::string digestOfJson(const Json &value);

bool isDigest(std::string_view text);
/// The first digits of a digest, for file names and tables.
std::string shortDigest(const std::string &digest, size_t digits = 12);

} // namespace kix::records
