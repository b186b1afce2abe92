#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace kix {

using Path = std::filesystem::path;

/// The file's bytes. Throws InputError.
std::string readFile(const Path &path);

/// As readFile, without a leading byte-order mark and with CRLF read as LF.
std::string readText(const Path &path);

/// Replaces the file in one step, so a reader or a crash never sees half of it. Creates missing
/// folders. Throws InputError.
void writeFile(const Path &path, std::string_view bytes);

/// The folder of the running program.
Path executableFolder();

/// A new folder, removed with its contents on destruction.
class TemporaryFolder {
public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder &) = delete;
  TemporaryFolder &operator=(const TemporaryFolder &) = delete;

  const Path &path() const { return folder; }
  Path operator/(const Path &name) const { return folder / name; }

private:
  Path folder;
};

} // namespace kix
