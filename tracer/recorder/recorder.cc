#include "tracer/recorder/recorder.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <fstream>
#include <random>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "proto/trace_folder.h"
#include "tracer/recorder/adapter_cache.h"
#include "tracer/recorder/joiner.h"
#include "tracer/recorder/process_log.h"
#include "tracer/recorder/text.h"

namespace floatscope {
namespace {

constexpr int kIdleMilliseconds = 5;
constexpr auto kTidyInterval = std::chrono::seconds(1);
// Before the other rings get their turn.
constexpr size_t kBytesPerTurn = 1 << 20;

absl::Status SystemError(const char* action) {
  return absl::UnavailableError(absl::StrCat("cannot ", action, ": ", std::strerror(errno)));
}

std::string HostName() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return ValidUtf8(name.data());
}

bool IsRunning(pid_t pid) {
  std::string status;
  std::getline(std::ifstream(absl::StrCat("/proc/", pid, "/stat")), status);
  const size_t name_end = status.rfind(") ");
  if (name_end != std::string::npos) return status[name_end + 2] != 'Z';
  return kill(pid, 0) == 0 || errno != ESRCH;
}

}  // namespace

// One traced process: its ring and its file.
class Recorder::Process {
 public:
  Process(pid_t pid, wire::SharedMemory* memory, std::unique_ptr<TraceWriter> file,
          const std::string& host, const EditedFiles& edited_files)
      : pid_(pid),
        memory_(memory),
        ring_(memory->ring.data(), memory->ring.size()),
        file_(std::move(file)),
        log_(*file_, host, pid, edited_files),
        joiner_(ring_, memory->gpus, [this](auto record) { return log_.Consume(record); }) {}
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process() { munmap(memory_, sizeof(*memory_)); }

  pid_t pid() const { return pid_; }
  uint64_t events() const { return log_.events(); }
  uint32_t steps() const { return log_.steps(); }
  bool overflowed() const { return ring_.dropped() != 0; }

  // Returns true if the ring may hold more.
  bool Drain(size_t byte_limit) { return joiner_.Drain(byte_limit); }

  void Finish() {
    joiner_.Finish();
    log_.Finish(ring_.dropped(), joiner_.lost_records());
  }

  absl::Status Flush() {
    absl::Status written = file_->Flush();
    if (!joiner_.corrupt()) return written;
    return absl::DataLossError(absl::StrCat("process ", pid_, " overwrote its trace buffer"));
  }

 private:
  pid_t pid_;
  wire::SharedMemory* memory_;
  wire::Ring ring_;
  std::unique_ptr<TraceWriter> file_;
  ProcessLog log_;
  Joiner joiner_;
};

Recorder::Recorder(Options options) : options_(std::move(options)), host_(HostName()) {
  std::random_device random;
  socket_name_ = absl::StrCat("floatscope-", absl::Hex(random()), absl::Hex(random()));
}

Recorder::~Recorder() = default;

absl::StatusOr<std::unique_ptr<Recorder>> Recorder::Start(Options options) {
  std::unique_ptr<Recorder> recorder(new Recorder(std::move(options)));
  recorder->listener_ = wire::Listen(recorder->socket_name_);
  if (!recorder->listener_) return SystemError("open a Unix socket");

  trace::Packet packet;
  *packet.mutable_command() = recorder->options_.command;
  const int64_t now = absl::ToUnixMillis(absl::Now());
  packet.mutable_command()->set_start_unix_ms(now);
  auto file =
      TraceWriter::Create(TraceFilePath(recorder->options_.folder, recorder->host_, getpid(), now));
  if (!file.ok()) return file.status();
  recorder->own_file_ = *std::move(file);
  recorder->own_file_->Add(packet);
  if (absl::Status written = recorder->own_file_->Flush(); !written.ok()) return written;
  return recorder;
}

void Recorder::Poll() {
  bool busy = false;
  for (const auto& process : processes_) busy |= process->Drain(kBytesPerTurn);
  pollfd watch{.fd = listener_.get(), .events = POLLIN};
  if (poll(&watch, 1, busy ? 0 : kIdleMilliseconds) > 0) {
    pid_t peer = 0;
    if (wire::Descriptor connection = wire::Accept(listener_, peer)) {
      Serve(std::move(connection), peer);
    }
  }
  AnswerAdapterRequests();
  if (std::chrono::steady_clock::now() >= next_tidy_) Tidy();
}

void Recorder::Serve(wire::Descriptor connection, pid_t peer) {
  constexpr int kPatienceSeconds = 5;
  const std::optional<wire::Message> request = wire::Receive(connection, kPatienceSeconds);
  if (!request || request->fields.empty()) return;
  const std::vector<std::string>& fields = request->fields;
  if (fields[0] == wire::kAttach) {
    Attach(connection, peer);
  } else if (fields[0] == wire::kProblem && fields.size() == 2) {
    Report(absl::StrCat("a process went on untraced: ", fields[1]));
    wire::Send(connection, {});
  } else if (fields[0] == wire::kNotice && fields.size() == 3) {
    Report(fields[1], fields[2] == "1");
    wire::Send(connection, {});
  } else if (fields[0] == wire::kAdapter && fields.size() == 3) {
    // On a thread, so that the other processes' rings are drained during a build.
    Adapter& adapter = adapters_[fields];
    if (!adapter.valid()) {
      adapter = std::async(std::launch::async, GetAdapter,
                           AdapterRequest{options_.adapter_sources, fields[1], fields[2] == "1"},
                           options_.say);
    }
    adapter_requests_.emplace_back(std::move(connection), adapter);
  }
}

void Recorder::Attach(const wire::Descriptor& connection, pid_t peer) {
  constexpr size_t kBytes = sizeof(wire::SharedMemory);
  // Sealed, because reading memory that the other end had cut short would kill the recorder.
  const wire::Descriptor ring(memfd_create("floatscope", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  const bool sized = ring && ftruncate(ring.get(), kBytes) == 0 &&
                     fcntl(ring.get(), F_ADD_SEALS, F_SEAL_SHRINK) == 0;
  void* memory =
      sized ? mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_SHARED, ring.get(), 0) : MAP_FAILED;
  auto file = memory == MAP_FAILED
                  ? SystemError("create shared memory")
                  : TraceWriter::Create(TraceFilePath(options_.folder, host_, peer,
                                                      absl::ToUnixMillis(absl::Now())));
  if (!file.ok()) {
    if (memory != MAP_FAILED) munmap(memory, kBytes);
    Report(std::string(file.status().message()));
    wire::Send(connection, {});
    return;
  }
  processes_.push_back(std::make_unique<Process>(peer, static_cast<wire::SharedMemory*>(memory),
                                                 *std::move(file), host_, options_.edited_files));
  ++process_files_;
  wire::Send(connection, {wire::kAttach}, ring.get());
}

void Recorder::AnswerAdapterRequests() {
  adapter_requests_.remove_if([this](const auto& request) {
    const auto& [connection, adapter] = request;
    if (adapter.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return false;
    if (adapter.get().ok()) {
      wire::Send(connection, {adapter.get()->string()});
    } else {
      Report(absl::StrCat("a process went on untraced: ", adapter.get().status().message()));
      wire::Send(connection, {});
    }
    return true;
  });
}

uint64_t Recorder::events() const {
  uint64_t events = past_events_;
  for (const auto& process : processes_) events += process->events();
  return events;
}

uint32_t Recorder::steps() const {
  uint32_t steps = 0;
  for (const auto& process : processes_) steps = std::max(steps, process->steps());
  return steps;
}

std::vector<pid_t> Recorder::RunningProcesses() const {
  std::vector<pid_t> running;
  for (const auto& process : processes_) {
    if (IsRunning(process->pid())) running.push_back(process->pid());
  }
  return running;
}

void Recorder::Tidy() {
  processes_.remove_if([this](const std::unique_ptr<Process>& process) {
    const bool ended = !listener_ || !IsRunning(process->pid());
    if (ended) {
      process->Finish();
      past_events_ += process->events();
    }
    if (const absl::Status status = process->Flush(); !status.ok()) {
      Report(absl::StrCat("part of the run was not recorded: ", status.message()));
    }
    if (process->overflowed() && !std::exchange(said_overflow_, true)) {
      options_.say(
          "a buffer is full, so records are being dropped: the recorder or a GPU has fallen "
          "behind; --every N makes fewer");
    }
    return ended;
  });
  next_tidy_ = std::chrono::steady_clock::now() + kTidyInterval;
}

void Recorder::Report(const std::string& problem, bool fatal) {
  if (!problems_.insert(problem).second) return;
  options_.say(problem);
  trace::Packet packet;
  packet.mutable_blind_spot()->set_reason(ValidUtf8(problem));
  packet.mutable_blind_spot()->set_fatal(fatal);
  own_file_->Add(packet);
  own_file_->Flush().IgnoreError();  // Finish reports it.
}

void Recorder::Finish(int exit_status, int signal) {
  listener_ = wire::Descriptor();
  adapter_requests_.clear();
  if (!RunningProcesses().empty()) {
    Report("a process outlived the command, and was traced only until the command ended");
  }
  Tidy();
  trace::Packet packet;
  packet.mutable_end()->set_exit_status(exit_status);
  packet.mutable_end()->set_signal(signal);
  packet.mutable_end()->set_processes(process_files_);
  own_file_->Add(packet);
  if (const absl::Status status = own_file_->Flush(); !status.ok()) {
    options_.say(std::string(status.message()));
  }
}

}  // namespace floatscope
