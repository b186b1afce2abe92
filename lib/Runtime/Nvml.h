// Clocks, throttling and other processes, from NVML. A machine without it still runs and times.
#pragma once

#include "kix/Runtime/Timing.h"

#include <cuda.h>
#include <memory>

namespace kix {

class Nvml {
public:
  /// Opens $KIX_NVML, else libnvidia-ml.so.1. Null if it is absent or does not know the card.
  static std::unique_ptr<Nvml> open(const CUuuid &uuid);

  std::string driverVersion() const;
  int powerLimitWatts() const;
  /// Merges the present state of the card into `conditions`.
  void sample(Conditions &conditions) const;

private:
  /// False if the call is missing or fails.
  template <typename... Arguments>
  bool call(const char *name, Arguments... arguments) const;

  void *library = nullptr;
  void *device = nullptr;
};

/// What a reader of a time taken under `conditions` should know.
std::vector<std::string> warningsFor(const Conditions &conditions);

} // namespace kix
