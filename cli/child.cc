#include "cli/child.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstring>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "tracer/recorder/subprocess.h"
#include "tracer/wire/channel.h"

namespace floatscope::cli {
namespace {

constexpr std::array kForwarded = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM};

std::atomic<pid_t> running_child;

void Forward(int signal, siginfo_t* info, void* /*context*/) {
  const int saved_errno = errno;
  const pid_t child = running_child;
  // The terminal signals the whole process group, so the command has this one already. Only a
  // hang-up goes to the session's leader alone.
  const bool from_terminal = info->si_code == SI_KERNEL && signal != SIGALRM &&
                             (signal != SIGHUP || getsid(0) != getpid());
  if (child == 0) {
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  } else if (!from_terminal && info->si_pid != child) {
    kill(child, signal);
  }
  errno = saved_errno;
}

absl::Status CannotRun(const std::string& name, int error) {
  if (error == ENOENT) {
    return absl::NotFoundError(
        absl::StrCat("cannot run `", name, "`: it, or its interpreter, was not found"));
  }
  return absl::PermissionDeniedError(
      absl::StrCat("cannot run `", name, "`: ", std::strerror(error)));
}

}  // namespace

absl::Status CheckRunnable(const std::string& name) {
  if (FindProgram(name)) return absl::OkStatus();
  std::error_code ignored;
  const bool exists = std::filesystem::exists(name, ignored);
  const bool is_path = name.find('/') != std::string::npos;
  absl::Status status = CannotRun(name, exists && is_path ? EACCES : ENOENT);
  if (!exists) return status;
  const std::string hint = name.ends_with(".py") ? absl::StrCat("write `python ", name, "`")
                           : is_path             ? "make it executable"
                                                 : absl::StrCat("write `./", name, "`");
  return {status.code(), absl::StrCat(status.message(), "; ", hint)};
}

int ExitStatusOf(const absl::Status& failure) {
  if (absl::IsNotFound(failure)) return kCommandNotFound;
  return absl::IsPermissionDenied(failure) ? kCannotExecute : kOwnFailure;
}

absl::StatusOr<Child> Child::Start(const std::vector<std::string>& command,
                                   const std::map<std::string, std::string>& variables) {
  const auto cannot_start = [] {
    return absl::UnavailableError(absl::StrCat("cannot start a process: ", std::strerror(errno)));
  };
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return cannot_start();
  const wire::Descriptor errors(ends[0]);
  wire::Descriptor errors_in_child(ends[1]);

  // Held back until they can be forwarded. The command inherits the dispositions that we did.
  sigset_t held;
  sigset_t before;
  sigemptyset(&held);
  for (const int signal : kForwarded) sigaddset(&held, signal);
  sigprocmask(SIG_BLOCK, &held, &before);
  const auto on_child_exit = std::signal(SIGCHLD, SIG_DFL);  // If ignored, the status is lost.

  const pid_t pid = fork();
  if (pid == 0) {
    std::signal(SIGCHLD, on_child_exit);
    sigprocmask(SIG_SETMASK, &before, nullptr);
    for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
    execvp(command[0].c_str(), ExecArray(command).data());
    const int error = errno;
    _exit(write(ends[1], &error, sizeof(error)) > 0 ? kCannotExecute : kOwnFailure);
  }
  if (pid < 0) return cannot_start();

  running_child = pid;
  struct sigaction action {};
  action.sa_sigaction = Forward;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  for (const int signal : kForwarded) sigaction(signal, &action, nullptr);
  // A closed pipe or a file size limit must end the report or the trace, not the wrapper.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  sigprocmask(SIG_SETMASK, &before, nullptr);

  errors_in_child = wire::Descriptor();
  int error = 0;
  if (TEMP_FAILURE_RETRY(read(errors.get(), &error, sizeof(error))) > 0) {
    return CannotRun(command[0], error);
  }
  // The other ends of these must see it when the command closes them.
  const wire::Descriptor null(open("/dev/null", O_RDWR | O_CLOEXEC));
  dup2(null.get(), STDIN_FILENO);
  dup2(null.get(), STDOUT_FILENO);
  return Child(pid);
}

std::optional<Ending> Child::TryWait() {
  int status = 0;
  if (!ending_ && waitpid(pid_, &status, WNOHANG) == pid_) {
    running_child = 0;
    ending_ = WIFSIGNALED(status) ? Ending{0, WTERMSIG(status)} : Ending{WEXITSTATUS(status), 0};
  }
  return ending_;
}

int Mirror(Ending ending) {
  if (ending.signal == 0) return ending.exit_status;
  const rlimit no_core{};  // Ours could take the place of the command's.
  setrlimit(RLIMIT_CORE, &no_core);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, ending.signal);
  std::signal(ending.signal, SIG_DFL);
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
  std::raise(ending.signal);
  return 128 + ending.signal;  // The first process of a container is not killed by its own signal.
}

}  // namespace floatscope::cli
