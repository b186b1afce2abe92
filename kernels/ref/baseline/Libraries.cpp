#include "Libraries.h"

#include "kix/Support/Process.h"

#include <dlfcn.h>

namespace kix::ref {
namespace {

std::vector<Path> splitFolders(const std::string &list, char separator) {
  std::vector<Path> folders;
  std::istringstream stream(list);
  for (std::string folder; std::getline(stream, folder, separator);)
    if (!folder.empty())
      folders.emplace_back(folder);
  return folders;
}

/// Where PyTorch's own copies are, for the `python3` in PATH.
std::vector<Path> pythonFolders() {
  std::optional<Path> python = findProgram("python3");
  if (!python)
    return {};
  ProcessResult listing =
      runProcess({python->string(), "-c", "import sys; print(*sys.path, sep='\\n')"}, 20);
  std::vector<Path> folders;
  for (const Path &packages : splitFolders(listing.output, '\n')) {
    std::error_code absent;
    for (const auto &package : std::filesystem::directory_iterator(packages / "nvidia", absent))
      folders.push_back(package.path() / "lib");
  }
  return folders;
}

/// An empty folder leaves the search to the dynamic linker.
std::vector<Path> searchedFolders() {
  if (const char *chosen = std::getenv("KIX_CUDA_LIBRARIES"))
    return splitFolders(chosen, ':');
  static const std::vector<Path> inPython = pythonFolders();
  std::vector<Path> folders = inPython;
  folders.emplace_back();
  const char *toolkit = std::getenv("CUDA_HOME");
  for (const char *name : {"lib64", "lib"})
    folders.push_back(Path(toolkit ? toolkit : "/usr/local/cuda") / name);
  return folders;
}

std::string orEmpty(std::string (*version)()) {
  try {
    return version();
  } catch (const BaselineUnavailable &) {
    return "";
  }
}

} // namespace

Library::Library(std::string name) : file(std::move(name)) {
  for (const Path &folder : searchedFolders()) {
    if ((handle = dlopen((folder / file).c_str(), RTLD_NOW)))
      return;
    // A copy that is there and will not load says more than the folders that lack one.
    std::error_code absent;
    if (const char *error = dlerror();
        !folder.empty() && std::filesystem::exists(folder / file, absent))
      throw BaselineUnavailable("needs ", file, ", which cannot be loaded: ", error);
  }
  throw BaselineUnavailable("needs ", file, ", which was not found; install PyTorch's CUDA build, ",
                            "or name its folder in KIX_CUDA_LIBRARIES");
}

void *Library::find(const char *symbol) const {
  if (void *address = dlsym(handle, symbol))
    return address;
  throw BaselineUnavailable("needs ", symbol, ", which ", file, " lacks");
}

int asInt(int64_t size) {
  if (size > INT32_MAX)
    throw BaselineUnavailable("has a size of ", size, ", past what its library call takes");
  return static_cast<int>(size);
}

LibraryVersions libraryVersions() { return {orEmpty(cudnnVersion), orEmpty(cublasVersion)}; }

} // namespace kix::ref
