// The driver's entry points for streams, events and captured graphs.
#include "driver/driver.h"

using namespace gpusim;

namespace {

void check_flags(uint64_t flags, uint64_t known) {
  if (flags & ~known) fail(CUDA_ERROR_INVALID_VALUE, "unknown flags {:#x}", flags & ~known);
}

void create_stream(Driver& state, CUstream* stream, unsigned flags, int priority) {
  check_flags(flags, CU_STREAM_NON_BLOCKING);
  const auto kind = flags & CU_STREAM_NON_BLOCKING ? Timeline::Kind::NonBlocking : Timeline::Kind::Blocking;
  state.streams.create(stream, Stream{.priority = priority, .timeline = state.scheduler.new_timeline(kind)});
}

void wait_for_stream(Driver& state, CUstream handle) {
  Stream& stream = state.stream(handle);
  if (stream.is_capturing()) fail(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the stream is capturing");
  state.scheduler.wait_for(stream.timeline);
}

void wait_for_event(Driver& state, const Event& event) {
  if (event.capture) fail(CUDA_ERROR_CAPTURED_EVENT, "the event was last recorded in a capturing stream");
  if (event.recorded) state.scheduler.wait_for(*event.recorded);
}

}  // namespace

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return enter(__func__, Needs::Context, [&](Driver& state) { create_stream(state, stream, flags, 0); });
}

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned flags, int priority) {
  return enter(__func__, Needs::Context,
               [&](Driver& state) { create_stream(state, stream, flags, priority); });
}

CUresult cuStreamGetPriority(CUstream stream, int* priority) {
  return enter(__func__, Needs::Context,
               [&](Driver& state) { out(priority) = state.stream(stream).priority; });
}

// Its queue lives on.
CUresult cuStreamDestroy(CUstream stream) {
  return enter(__func__, Needs::Context, [&](Driver& state) {
    const Stream& doomed = state.streams[stream];
    state.capturing_streams -= doomed.is_capturing() && doomed.capture->origin == stream;
    state.streams.destroy(stream);
  });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return enter(__func__, Needs::Context, [&](Driver& state) {
    wait_for_stream(state, stream);
    state.count_wait();
  });
}

// A query runs the work, so that a loop that polls it ends.
CUresult cuStreamQuery(CUstream stream) {
  return enter(__func__, Needs::Context, [&](Driver& state) { wait_for_stream(state, stream); });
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
      if (awaited.recorded) state.scheduler.follow(waiter.timeline, *awaited.recorded);
      return;
    }
    if (&waiter == &state.stream(nullptr))
      fail(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "a default stream cannot join a capture");
    if (waiter.is_capturing() && waiter.capture != awaited.capture)
      fail(CUDA_ERROR_STREAM_CAPTURE_MERGE, "two captures cannot be joined");
    waiter.capture = awaited.capture;
  });
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
  return enter(__func__, Needs::Context, [&](Driver& state) {
    if (!function) fail(CUDA_ERROR_INVALID_VALUE, "the function is null");
    const Work work = [=] { function(data); };
    state.submit(stream, {work}, work);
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
    Stream& source = state.stream(stream);
    Event& marker = state.events[event];
    marker.capture = source.is_capturing() ? source.capture : nullptr;
    if (marker.timed && !marker.capture) {
      marker.time = std::make_shared<std::chrono::steady_clock::time_point>();
      const Work note_time = [time = marker.time] { *time = std::chrono::steady_clock::now(); };
      state.submit(stream, {note_time}, note_time);
    }
    marker.recorded = marker.capture ? Clock() : state.scheduler.follow(source.timeline);
  });
}

CUresult cuEventQuery(CUevent event) {
  return enter(__func__, Needs::Context, [&](Driver& state) { wait_for_event(state, state.events[event]); });
}

CUresult cuEventSynchronize(CUevent event) {
  return enter(__func__, Needs::Context, [&](Driver& state) {
    wait_for_event(state, state.events[event]);
    state.count_wait();
  });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return enter(__func__, Needs::Context, [&](Driver& state) {
    const auto time_of = [&](CUevent handle) {
      const Event& event = state.events[handle];
      if (!event.timed || !event.recorded)
        fail(CUDA_ERROR_INVALID_HANDLE, "an event is untimed or was never recorded");
      wait_for_event(state, event);
      return *event.time;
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
    for (const Task& task : state.executable_graphs[executable]) state.submit(stream, task, task.work);
    ++state.counts["graph_launches"];
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return enter(__func__, Needs::Context, [&](Driver& state) { state.graphs.destroy(graph); });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return enter(__func__, Needs::Context, [&](Driver& state) { state.executable_graphs.destroy(executable); });
}
