#pragma once

#include "kix/Support/Json.h"

namespace kix::records {

/// One document, typed by YAML 1.2's core schema. Throws an InputError that starts with `origin`.
Json parseYaml(const std::string &text, const std::string &origin);

/// Every string is quoted, so that no reader takes one for a date, a number or a boolean.
std::string toYaml(const Json &document);

} // namespace kix::records
