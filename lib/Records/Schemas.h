#pragma once

#include "Rules.h"
#include "kix/Records/Manifest.h"

namespace kix::records {

inline constexpr const char *kApiVersion = "kernelindex.dev/v1alpha1";

/// As the `kind` field spells it.
const char *nameOf(Kind kind);
const rules::Rule &schemaOf(Kind kind);
/// Of what kix keeps beside its own runs.
const rules::Rule &detailsSchema();

} // namespace kix::records
