// Stores, packs and cases may come from anyone, so their links must not lead kix elsewhere. The
// folder itself is the user's choice, and may be a link.
#pragma once

#include "kix/Support/Files.h"

namespace kix {

/// `folder / name`, which need not exist. Throws InputError if it leads out of the folder, through
/// a link to nothing, or to a pipe or a device.
Path pathInside(const Path &folder, const Path &name);

/// As pathInside, for a file to be written. A link or a pipe in its place is removed.
Path targetInside(const Path &folder, const Path &name);

} // namespace kix
