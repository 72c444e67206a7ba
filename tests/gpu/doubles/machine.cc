#include "tests/gpu/doubles/machine.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <thread>

namespace floatscope::fake {
namespace {

thread_local bool in_callback = false;

}  // namespace

void Violation(const std::string& rule) {
  std::fprintf(stderr, "fake CUDA: violation: %s\n", rule.c_str());
  std::abort();
}

int Setting(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoi(text) : otherwise;
}

Machine& Machine::Get() {
  static auto* machine = new Machine();
  return *machine;
}

Machine::Machine() : random(Setting("FAKE_CUDA_SEED", 0)), process_(getpid()) {
  for (int device = 0; device < kFakeDevices; ++device) NewStream(device);
  std::atexit(fake_shut_down);
  // The child has no background thread to let go of the mutex, and must get as far as CheckCall.
  pthread_atfork([] { Get().mutex.lock(); }, [] { Get().mutex.unlock(); },
                 [] { new (&Get().mutex) std::recursive_mutex(); });
  std::thread(&Machine::RunInBackground, this).detach();
}

void Machine::RunInBackground() {
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(4))) {
    const std::lock_guard lock(mutex);
    if (sticky_error == CUDA_ERROR_DEINITIALIZED) return;
    std::vector<CUstream_st*> order;
    for (CUstream_st& stream : streams_) order.push_back(&stream);
    std::shuffle(order.begin(), order.end(), random);
    for (CUstream_st* stream : order) Drain(*stream, stream->finished + 1 + random() % 256);
    if (!held) memory.DeliverWrites(false);
  }
}

CUstream_st& Machine::Resolve(int device, void* stream) {
  if (stream == nullptr) return *std::next(streams_.begin(), device);
  const auto found = std::find_if(streams_.begin(), streams_.end(),
                                  [&](const CUstream_st& known) { return &known == stream; });
  if (found == streams_.end()) Violation("not a stream");
  return *found;
}

CUstream_st& Machine::NewStream(int device) { return streams_.emplace_back(CUstream_st{device}); }

void Machine::Enqueue(CUstream_st& stream, Work work) {
  if (stream.capture != nullptr) {
    stream.capture->nodes.push_back(std::move(work));
  } else {
    stream.queue.push_back(std::move(work));
  }
}

void Machine::Drain(CUstream_st& stream, uint64_t count) {
  while (!stream.queue.empty() && stream.finished < count) {
    const Work work = std::move(stream.queue.front());
    stream.queue.pop_front();
    ++stream.finished;
    work();
  }
}

void Machine::Synchronize() {
  for (CUstream_st& stream : streams_) Drain(stream);
  if (!held) memory.DeliverWrites(true);
}

bool Machine::AnyCapture() const {
  return std::any_of(streams_.begin(), streams_.end(),
                     [](const CUstream_st& stream) { return stream.capture != nullptr; });
}

void Machine::Announce(uint32_t callback_id, const void* parameters, const char* symbol) const {
  in_callback = true;
  if (hook != nullptr) hook(callback_id, parameters, symbol);
  in_callback = false;
}

void Machine::CheckCall(const char* name) const {
  if (in_callback) Violation(std::string(name) + " inside a CUPTI callback");
  if (getpid() != process_) Violation(std::string(name) + " in a forked child");
}

}  // namespace floatscope::fake
