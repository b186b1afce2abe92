#include "kix/Support/Folder.h"

#include "kix/Support/Error.h"

#include <algorithm>

namespace kix {

namespace fs = std::filesystem;

Path pathInside(const Path &folder, const Path &name) {
  auto outside = [&] {
    return InputError("'", name.string(), "' is outside the folder ", folder.string());
  };
  if (name.is_absolute())
    throw outside();

  std::error_code absent;
  Path root = fs::canonical(folder, absent);
  Path place = root;
  // Nothing lies below what is absent, so only the steps that exist can lead anywhere.
  for (auto step = name.begin(); step != name.end() && !absent; ++step) {
    if (!fs::exists(fs::symlink_status(place / *step, absent))) {
      if (std::find(step, name.end(), "..") != name.end())
        throw outside();
      break;
    }
    // A link to nothing gives an empty path.
    place = fs::canonical(place / *step, absent);
    Path below = place.lexically_relative(root);
    if (below.empty() || *below.begin() == "..")
      throw outside();
    if (fs::is_other(place, absent))
      throw InputError("'", name.string(), "' in ", folder.string(), " is not a regular file");
  }
  return folder / name;
}

Path targetInside(const Path &folder, const Path &name) {
  Path file = pathInside(folder, name.parent_path()) / name.filename();
  std::error_code failure;
  fs::file_status status = fs::symlink_status(file, failure);
  if ((fs::is_symlink(status) || fs::is_other(status)) && !fs::remove(file, failure) && failure)
    throw InputError("cannot replace ", file.string(), ": ", failure.message());
  return file;
}

} // namespace kix
