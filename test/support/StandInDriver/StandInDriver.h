// A CUDA driver and NVML for tests, backed by the simulator. It refuses what an H100's driver
// refuses, runs a stream's work only when something waits for it, stays broken after a fault, and
// hangs on a deadlock. Device addresses are host addresses. Its clock is made up.
//
// These variables are read at each call:
//   KIX_STAND_IN_CARDS            h100-sxm (the default), h100-pcie or a100, joined by commas; none
//   KIX_STAND_IN_MEMORY           the card's bytes
//   KIX_STAND_IN_OTHER_PROCESSES  how many NVML lists beside this one
//   KIX_STAND_IN_THROTTLE         NVML's mask of reasons
//   KIX_STAND_IN_DRY              if 1, launches are checked and dropped
//   KIX_STAND_IN_HOST             if 1 when the first context is made, kernels may touch any host
//                                 memory and work runs at once, as PyTorch's CPU tensors need
#pragma once

#include <cstdint>
#include <cuda.h>
#include <functional>
#include <string>

/// Makes this process and its children open the stand-in as their driver and NVML.
void kixStandInSelect();

/// Clears a fault and undoes cuInit, as starting a new process would.
void kixStandInRestart();

/// For stand-in libraries. `work` runs in its turn on `stream`, and takes `microseconds` of the
/// stream's clock. Under capture it runs at each replay.
CUresult kixStandInEnqueue(CUstream stream, double microseconds, std::function<void()> work);

/// Whether one allocation holds the whole range.
bool kixStandInHolds(const void *address, size_t bytes);

/// The simulator cannot run machine code, so a cubin loads only if its PTX was given here.
void kixStandInTeachCubin(const std::string &cubin, const std::string &ptx);

struct StandInCounts {
  int64_t launches = 0; ///< Calls, not executions.
  int64_t graphLaunches = 0;
  int64_t cubinsLoaded = 0;
  int64_t tensorMapsEncoded = 0;
  int64_t bytesFilled = 0;
  int64_t bytesHeld = 0;
  int64_t modulesHeld = 0;
};
StandInCounts kixStandInCounts();

/// For Python.
extern "C" void kixStandInReadCounts(StandInCounts *counts);
