#pragma once

#include "kix/Support/Files.h"

#include <nlohmann/json.hpp>

namespace kix {

using Json = nlohmann::json;

/// Parses strictly: duplicate keys and nesting past 64 levels are refused. Throws an InputError
/// that starts with `origin`.
Json parseJson(std::string_view text, const std::string &origin);

Json readJson(const Path &path);
void writeJson(const Path &path, const Json &document);

} // namespace kix
