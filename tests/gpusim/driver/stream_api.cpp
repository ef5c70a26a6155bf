// The driver's entry points for streams, events and captured graphs.
#include "driver/driver.h"

using namespace gpusim;

namespace {

void check_flags(uint64_t flags, uint64_t known) {
  if (flags & ~known) fail(CUDA_ERROR_INVALID_VALUE, "unknown flags {:#x}", flags & ~known);
}

void check_not_capturing(Driver& state, CUstream stream) {
  if (state.stream(stream).is_capturing())
    fail(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the stream is capturing");
}

void check_not_captured(const Event& event) {
  if (event.capture) fail(CUDA_ERROR_CAPTURED_EVENT, "the event was last recorded in a capturing stream");
}

}  // namespace

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return enter(__func__, Needs::Context, [&](Driver& state) {
    check_flags(flags, CU_STREAM_NON_BLOCKING);
    state.streams.create(stream);
  });
}

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned flags, int priority) {
  return enter(__func__, Needs::Context, [&](Driver& state) {
    check_flags(flags, CU_STREAM_NON_BLOCKING);
    state.streams.create(stream, Stream{.priority = priority});
  });
}

CUresult cuStreamGetPriority(CUstream stream, int* priority) {
  return enter(__func__, Needs::Context,
               [&](Driver& state) { out(priority) = state.stream(stream).priority; });
}

CUresult cuStreamDestroy(CUstream stream) {
  return enter(__func__, Needs::Context, [&](Driver& state) {
    const Stream& doomed = state.streams[stream];
    state.capturing_streams -= doomed.is_capturing() && doomed.capture->origin == stream;
    state.streams.destroy(stream);
  });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return enter(__func__, Needs::Context, [&](Driver& state) {
    check_not_capturing(state, stream);
    state.wait();
  });
}

CUresult cuStreamQuery(CUstream stream) {
  return enter(__func__, Needs::Context, [&](Driver& state) { check_not_capturing(state, stream); });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  return enter(__func__, Needs::Context, [&](Driver& state) {
    check_flags(flags, 0);
    Stream& waiter = state.stream(stream);
    const Event& awaited = state.events[event];
    if (!awaited.capture || awaited.capture->has_ended) {
      if (waiter.is_capturing() && awaited.recorded)
        fail(CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
             "a capturing stream cannot wait for work outside its capture");
      return;
    }
    if (&waiter == &state.stream(nullptr))
      fail(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "a default stream cannot join a capture");
    if (waiter.is_capturing() && waiter.capture != awaited.capture)
      fail(CUDA_ERROR_STREAM_CAPTURE_MERGE, "two captures cannot be joined");
    waiter.capture = awaited.capture;
  });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return enter(__func__, Needs::Context, [&](Driver& state) {
    check_flags(flags, CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING);
    state.events.create(event, Event{.timed = !(flags & CU_EVENT_DISABLE_TIMING)});
  });
}

CUresult cuEventDestroy(CUevent event) {
  return enter(__func__, Needs::Context, [&](Driver& state) { state.events.destroy(event); });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return enter(__func__, Needs::Context, [&](Driver& state) {
    const Stream& source = state.stream(stream);
    state.events[event].recorded = std::chrono::steady_clock::now();
    state.events[event].capture = source.is_capturing() ? source.capture : nullptr;
  });
}

CUresult cuEventQuery(CUevent event) {
  return enter(__func__, Needs::Context, [&](Driver& state) { check_not_captured(state.events[event]); });
}

CUresult cuEventSynchronize(CUevent event) {
  return enter(__func__, Needs::Context, [&](Driver& state) {
    check_not_captured(state.events[event]);
    state.wait();
  });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return enter(__func__, Needs::Context, [&](Driver& state) {
    const auto time_of = [&](CUevent handle) {
      const Event& event = state.events[handle];
      if (!event.timed || !event.recorded)
        fail(CUDA_ERROR_INVALID_HANDLE, "an event is untimed or was never recorded");
      return *event.recorded;
    };
    out(milliseconds) = std::chrono::duration<float, std::milli>(time_of(end) - time_of(start)).count();
  });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  return enter(__func__, Needs::Context, [&](Driver& state) {
    if (mode > CU_STREAM_CAPTURE_MODE_RELAXED) fail(CUDA_ERROR_INVALID_VALUE, "unknown capture mode");
    if (&state.stream(stream) == &state.stream(nullptr))
      fail(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a default stream cannot capture");
    if (state.streams[stream].is_capturing())
      fail(CUDA_ERROR_ILLEGAL_STATE, "the stream is capturing already");
    state.streams[stream].capture = std::make_shared<Capture>(Capture{.origin = stream});
    state.graphs.create(&state.streams[stream].capture->graph);
    ++state.capturing_streams;
  });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return enter(__func__, Needs::Context, [&](Driver& state) {
    const Stream& source = state.stream(stream);
    if (!source.is_capturing()) fail(CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
    if (source.capture->origin != stream)
      fail(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "another stream began the capture");
    out(graph) = source.capture->graph;
    source.capture->has_ended = true;
    --state.capturing_streams;
  });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return enter(__func__, Needs::Nothing, [&](Driver&) { std::swap(out(mode), thread_capture_mode()); });
}

CUresult cuGraphInstantiate(CUgraphExec* executable, CUgraph graph, unsigned long long flags) {
  return enter(__func__, Needs::Context, [&](Driver& state) {
    // A graph here has no allocations to free, and priorities change no result.
    check_flags(flags, CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH |
                           CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY);
    state.executable_graphs.create(executable, state.graphs[graph]);
  });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return enter(__func__, Needs::Context, [&](Driver& state) {
    for (const Work& work : state.executable_graphs[executable]) state.submit(stream, work, work);
    ++state.counts["graph_launches"];
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return enter(__func__, Needs::Context, [&](Driver& state) { state.graphs.destroy(graph); });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return enter(__func__, Needs::Context, [&](Driver& state) { state.executable_graphs.destroy(executable); });
}
