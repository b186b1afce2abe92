// The stand-in's state, shared by the files that define its entry points.
#pragma once

#include "StandInDriver.h"

#include "kix/Sim/Simulator.h"

#include <deque>
#include <mutex>

// The handles that cuda.h leaves opaque.
struct CUctx_st {
  CUdevice device = 0;
};

struct CUgraph_st {
  /// Each runs one step and advances the clock of the stream that it is given.
  std::vector<std::function<void(CUstream_st &)>> steps;
};

struct CUgraphExec_st {
  std::shared_ptr<const CUgraph_st> graph;
};

struct CUstream_st {
  bool blocking = true; ///< Ordered with the default stream.
  double clock = 0;     ///< Microseconds.
  std::deque<std::function<void(CUstream_st &)>> pending;
  std::unique_ptr<CUgraph_st> capture;
  CUstreamCaptureMode captureMode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  bool captureBroken = false;
};

namespace kix::standin {

using Step = std::function<void(CUstream_st &)>;

constexpr uint64_t kHostAddressEnd = 1ull << 47;

int64_t setting(const char *variable, int64_t fallback);

inline int64_t totalMemory() { return setting("KIX_STAND_IN_MEMORY", 85017493504); }

/// A name for each card, as KIX_STAND_IN_CARDS lists them.
std::vector<std::string> cardNames();

struct Card {
  std::recursive_mutex mutex;
  bool initialised = false;
  CUresult fault = CUDA_SUCCESS;
  std::array<CUctx_st, 8> contexts;
  CUstream_st defaultStream;
  std::map<CUstream, std::unique_ptr<CUstream_st>> streams;
  std::map<std::string, std::string> ptxOfCubin;
  StandInCounts counts;

  /// Made with the first context. All the cards share it.
  std::unique_ptr<sim::Simulator> simulator;
  Gpu gpu;
  bool reachesHost = false;

  void reachHost();

  /// Null for a handle that is not a stream.
  CUstream_st *findStream(CUstream handle);
  CUresult enqueue(CUstream handle, Step step);
  /// Runs what the stream holds, or drops it after a fault.
  CUresult drain(CUstream_st &stream);
  CUresult drainAll();
  /// A call that a capture forbids fails, and spoils the capture.
  bool breaksCapture(bool allowedIfRelaxed);
};

Card &card();
extern thread_local CUcontext currentContext;

/// Runs an entry point that needs only cuInit.
template <typename Body>
CUresult withDriver(const Body &body) {
  std::lock_guard lock(card().mutex);
  return card().initialised ? body() : CUDA_ERROR_NOT_INITIALIZED;
}

/// Runs an entry point that needs a healthy context.
template <typename Body>
CUresult withContext(const Body &body) {
  return withDriver([&]() -> CUresult {
    if (!currentContext)
      return CUDA_ERROR_INVALID_CONTEXT;
    return card().fault ? card().fault : body();
  });
}

} // namespace kix::standin
