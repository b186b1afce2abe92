// Finds cuDNN and cuBLAS at run time.
#pragma once

#include "kix/Ref/Baseline.h"

// The headers rename some calls by macro (cublasSgemm is cublasSgemm_v2), so a name must be
// expanded before it is quoted.
#define KIX_QUOTE(name) #name
#define KIX_DECLARE_LIBRARY_CALL(name) decltype(&::name) name = nullptr;
#define KIX_RESOLVE_LIBRARY_CALL(name)                                                             \
  name = reinterpret_cast<decltype(name)>(library.find(KIX_QUOTE(name)));

namespace kix::ref {

/// Stays loaded for the life of the process.
class Library {
public:
  /// Throws BaselineUnavailable.
  explicit Library(std::string file);
  void *find(const char *symbol) const;

private:
  std::string file;
  void *handle = nullptr;
};

/// Each throws BaselineUnavailable.
std::string cublasVersion();
std::string cudnnVersion();
/// cuDNN asks for cuBLASLt by name, and must get the copy that the baseline uses.
Library openCublasLt();

/// Success is 0 in each library.
template <typename Status>
void checkStatus(Status status, const char *call, Status unsupported, Status outOfMemory) {
  if (status == Status{})
    return;
  if (status == outOfMemory)
    throw OutOfMemory(call, " ran out of memory");
  if (status == unsupported)
    throw BaselineUnavailable("is not supported by ", call);
  throw Error(call, " failed with status ", static_cast<int>(status));
}

/// A size for a library that takes an int. Throws BaselineUnavailable.
int asInt(int64_t size);

} // namespace kix::ref
