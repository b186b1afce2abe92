// Streams, events and graphs.

#include "Card.h"

struct CUevent_st {
  struct Record {
    bool reached = false;
    double clock = 0;
  };
  bool keepsTime = true;
  std::shared_ptr<Record> record; ///< Null until it is first recorded.
};

namespace kix::standin {

CUstream_st *Card::findStream(CUstream handle) {
  if (!handle || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD)
    return &defaultStream;
  return streams.contains(handle) ? handle : nullptr;
}

CUresult Card::enqueue(CUstream handle, Step step) {
  CUstream_st *stream = findStream(handle);
  if (!stream)
    return CUDA_ERROR_INVALID_HANDLE;
  if (!stream->capture)
    stream->pending.push_back(std::move(step));
  else if (stream->captureBroken)
    return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  else
    stream->capture->steps.push_back(std::move(step));
  if (reachesHost)
    drain(*stream);
  return CUDA_SUCCESS;
}

CUresult Card::drain(CUstream_st &stream) {
  for (const Step &step : std::exchange(stream.pending, {}))
    if (!fault)
      step(stream);
  return fault;
}

CUresult Card::drainAll() {
  for (auto &[handle, stream] : streams)
    drain(*stream);
  return drain(defaultStream);
}

bool Card::breaksCapture(bool allowedIfRelaxed) {
  bool breaks = false;
  for (auto &[handle, stream] : streams) {
    bool allowed = allowedIfRelaxed && stream->captureMode == CU_STREAM_CAPTURE_MODE_RELAXED;
    if (stream->capture && !allowed)
      breaks = stream->captureBroken = true;
  }
  return breaks;
}

namespace {

template <typename Body>
CUresult withStream(CUstream handle, const Body &body) {
  return withContext([&] {
    CUstream_st *stream = card().findStream(handle);
    return stream ? body(*stream) : CUDA_ERROR_INVALID_HANDLE;
  });
}

} // namespace
} // namespace kix::standin

using namespace kix::standin;

CUresult kixStandInEnqueue(CUstream stream, double microseconds, std::function<void()> work) {
  return withContext([&] {
    return card().enqueue(stream, [microseconds, work = std::move(work)](CUstream_st &running) {
      work();
      running.clock += microseconds;
    });
  });
}

CUresult cuCtxSynchronize() {
  return withContext([] {
    return card().breaksCapture(false) ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : card().drainAll();
  });
}

CUresult cuStreamCreate(CUstream *handle, unsigned flags) {
  return withContext([&] {
    auto stream = std::make_unique<CUstream_st>();
    stream->blocking = flags != CU_STREAM_NON_BLOCKING;
    *handle = stream.get();
    card().streams[*handle] = std::move(stream);
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamDestroy(CUstream handle) {
  return withStream(handle, [&](CUstream_st &stream) {
    card().drain(stream);
    return card().streams.erase(handle) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
  });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return withStream(handle, [](CUstream_st &stream) {
    if (!stream.capture)
      return card().drain(stream);
    stream.captureBroken = true;
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  });
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return withStream(handle, [&](CUstream_st &stream) {
    if (&stream == &card().defaultStream)
      return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream.capture)
      return CUDA_ERROR_ILLEGAL_STATE;
    stream.capture = std::make_unique<CUgraph_st>();
    stream.captureMode = mode;
    stream.captureBroken = false;
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *graph) {
  return withStream(handle, [&](CUstream_st &stream) {
    if (!stream.capture)
      return CUDA_ERROR_ILLEGAL_STATE;
    std::unique_ptr<CUgraph_st> captured = std::move(stream.capture);
    *graph = stream.captureBroken ? nullptr : captured.release();
    return *graph ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  });
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus *status) {
  return withStream(handle, [&](CUstream_st &stream) {
    *status = !stream.capture        ? CU_STREAM_CAPTURE_STATUS_NONE
              : stream.captureBroken ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                     : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphInstantiate(CUgraphExec *instance, CUgraph graph, unsigned long long) {
  return withContext([&] {
    if (!graph)
      return CUDA_ERROR_INVALID_VALUE;
    *instance = new CUgraphExec_st{std::make_shared<CUgraph_st>(*graph)};
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphLaunch(CUgraphExec instance, CUstream handle) {
  return withStream(handle, [&](CUstream_st &stream) {
    if (stream.capture) {
      stream.captureBroken = true;
      return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    }
    ++card().counts.graphLaunches;
    return card().enqueue(handle, [graph = instance->graph](CUstream_st &running) {
      for (const Step &step : graph->steps)
        if (!card().fault)
          step(running);
    });
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  delete graph;
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec instance) {
  delete instance;
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  return withContext([&] {
    *event = new CUevent_st{.keepsTime = !(flags & CU_EVENT_DISABLE_TIMING)};
    return CUDA_SUCCESS;
  });
}

CUresult cuEventDestroy(CUevent event) {
  delete event;
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return withContext([&] {
    event->record = std::make_shared<CUevent_st::Record>();
    return card().enqueue(stream, [record = event->record](CUstream_st &running) {
      *record = {true, running.clock};
    });
  });
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
  return withContext([&] {
    if (!start->record || !end->record || !start->keepsTime || !end->keepsTime)
      return CUDA_ERROR_INVALID_HANDLE;
    if (!start->record->reached || !end->record->reached)
      return CUDA_ERROR_NOT_READY;
    *milliseconds = static_cast<float>((end->record->clock - start->record->clock) / 1e3);
    return CUDA_SUCCESS;
  });
}
