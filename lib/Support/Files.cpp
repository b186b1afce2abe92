#include "kix/Support/Files.h"

#include "kix/Support/Error.h"
#include "kix/Support/Limits.h"

#include <array>
#include <atomic>
#include <cstring>
#include <memory>
#include <unistd.h>

namespace kix {
namespace {

using File = std::unique_ptr<FILE, int (*)(FILE *)>;

/// Returns errno, or 0.
int writeBytes(const Path &path, std::string_view bytes, const char *mode) {
  FILE *file = std::fopen(path.c_str(), mode);
  if (!file)
    return errno;
  int failure = std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size() ? 0 : errno;
  if (std::fclose(file) != 0 && failure == 0)
    failure = errno;
  return failure;
}

/// Stops soon after `most` bytes.
std::string readBytes(const Path &path, int64_t most) {
  // A socket cannot be opened again by its name.
  File file(path == "/dev/stdin" ? fdopen(dup(STDIN_FILENO), "rb")
                                 : std::fopen(path.c_str(), "rbe"),
            std::fclose);
  if (!file)
    throw InputError("cannot read ", path.string(), ": ", std::strerror(errno));
  std::string bytes;
  std::array<char, 1 << 16> chunk;
  while (std::ssize(bytes) <= most && !std::feof(file.get()) && !std::ferror(file.get()))
    bytes.append(chunk.data(), std::fread(chunk.data(), 1, chunk.size(), file.get()));
  if (std::ferror(file.get()))
    throw InputError("cannot read ", path.string(), ": ", std::strerror(errno));
  return bytes;
}

} // namespace

std::string readFile(const Path &path) { return readBytes(path, INT64_MAX); }

std::string readText(const Path &path) {
  std::string bytes = readBytes(path, limits::kTextBytes);
  limits::checkSize(std::ssize(bytes), limits::kTextBytes, "a text file", path.string());
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF"))
    throw InputError(path.string(), ": is UTF-16; save it as UTF-8");
  std::string text;
  text.reserve(bytes.size());
  for (size_t i = bytes.starts_with("\xEF\xBB\xBF") ? 3 : 0; i < bytes.size(); ++i)
    if (bytes[i] != '\r' || bytes[i + 1] != '\n')
      text += bytes[i];
  return text;
}

void writeFile(const Path &path, std::string_view bytes) {
  namespace fs = std::filesystem;
  std::error_code error;
  if (path.has_parent_path())
    fs::create_directories(path.parent_path(), error);

  int failure = 0;
  fs::file_status status = fs::symlink_status(path, error);
  if (fs::exists(status) && !fs::is_regular_file(status)) {
    // Renaming would replace the link, pipe or device itself.
    failure = writeBytes(path, bytes, "wbe");
  } else {
    static std::atomic<unsigned> serial;
    Path partial;
    // The name may be taken: by a link, or by a process of the same id in another container.
    do {
      partial = concat(path.string(), ".", getpid(), ".", serial++, ".partial");
      failure = writeBytes(partial, bytes, "wbxe");
    } while (failure == EEXIST);
    if (failure == 0 && std::rename(partial.c_str(), path.c_str()) != 0)
      failure = errno;
    if (failure != 0)
      fs::remove(partial, error);
  }
  if (failure != 0)
    throw InputError("cannot write ", path.string(), ": ", std::strerror(failure));
}

Path executableFolder() { return std::filesystem::read_symlink("/proc/self/exe").parent_path(); }

TemporaryFolder::TemporaryFolder() {
  std::string name = (std::filesystem::temp_directory_path() / "kix-XXXXXX").string();
  if (!mkdtemp(name.data()))
    throw InputError("cannot create ", name, ": ", std::strerror(errno));
  folder = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(folder, ignored);
}

} // namespace kix
