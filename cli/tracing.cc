#include "cli/tracing.h"

#include <unistd.h>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "cli/installation.h"
#include "cli/live.h"
#include "cli/run_folders.h"
#include "cli/selecting.h"
#include "cli/watchdog.h"
#include "fixer/plan.h"
#include "proto/trace_folder.h"
#include "tracer/overlay/variables.h"
#include "tracer/recorder/adapter_cache.h"
#include "tracer/recorder/recorder.h"
#include "tracer/recorder/text.h"

namespace floatscope::cli {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<std::string> Sampling(const RunOptions& options) {
  uint32_t every = 0;
  if (!absl::SimpleAtoi(options.every, &every) || every == 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("--every takes a whole number from 1, not `", options.every, "`"));
  }
  const auto steps = StepsIn(options.steps);
  if (!steps.ok()) return steps.status();
  return absl::StrCat(every, ":", steps->first, ":", steps->second);
}

// The loader splits LD_PRELOAD at spaces and colons and expands `$`, and has no way to quote.
absl::StatusOr<fs::path> PreloadableName(const fs::path& library) {
  const auto is_plain = [](const fs::path& path) {
    return path.string().find_first_of(" :$") == std::string::npos;
  };
  if (is_plain(library)) return library;
  const absl::StatusOr<fs::path> cache = CacheFolder();
  if (!cache.ok()) return cache.status();
  const fs::path link = *cache / absl::StrCat("preload-", StableHash(library.string()), ".so");
  std::error_code error;
  fs::create_symlink(library, link, error);
  if (is_plain(link) && fs::exists(link, error)) return link;
  return absl::FailedPreconditionError(
      absl::StrCat("LD_PRELOAD cannot name ", library.string(),
                   "; set FLOATSCOPE_CACHE_DIR to a path with no space, colon or dollar sign"));
}

absl::StatusOr<fs::path> PrepareFolder(const RunOptions& options) {
  absl::StatusOr<fs::path> folder = options.folder.empty() ? NewRunFolder() : options.folder;
  const absl::Status status =
      folder.ok() ? PrepareTraceFolder(*folder, options.force) : folder.status();
  if (status.ok()) return folder;
  return absl::Status(status.code(), absl::StrCat(status.message(), "; ", options.folder_option,
                                                  " chooses another folder"));
}

absl::StatusOr<fixer::Texts> EditedTexts(const RunOptions& options) {
  if (options.plan.empty()) return fixer::Texts();
  const absl::StatusOr<plan::Plan> plan = fixer::ReadPlan(options.plan);
  if (!plan.ok()) return plan.status();
  absl::StatusOr<fixer::Texts> texts = fixer::EditedTexts(*plan);
  if (!texts.ok() || texts->size() <= overlay::kMaxFiles) return texts;
  return absl::InvalidArgumentError(absl::StrCat("a plan can edit ", overlay::kMaxFiles,
                                                 " files at most; apply its patch instead"));
}

// They stay beside the trace, whose line numbers are theirs.
absl::StatusOr<EditedFiles> WriteCopies(const fixer::Texts& texts, const fs::path& folder) {
  EditedFiles copies;
  for (const auto& [file, text] : texts) {
    const fs::path copy =
        fs::absolute(folder / absl::StrCat("edited-", copies.size(), "-",
                                           fs::path(file).filename().string(), ".txt"));
    if (const absl::Status written = WriteResult(text, copy); !written.ok()) return written;
    copies[fs::absolute(file)] = copy;
  }
  return copies;
}

struct Prepared {
  fs::path folder;
  std::map<std::string, std::string> variables;
  std::unique_ptr<Recorder> recorder;
};

// The folder comes last, so that a refusal leaves an old trace as it was.
absl::StatusOr<Prepared> Prepare(const RunOptions& options) {
  const absl::StatusOr<std::string> sampling = Sampling(options);
  if (!sampling.ok()) return sampling.status();
  const absl::StatusOr<Installation> installation = Installation::Find();
  if (!installation.ok()) return installation.status();
  const absl::StatusOr<fs::path> preload = PreloadableName(installation->preload);
  if (!preload.ok()) return preload.status();
  const absl::StatusOr<fixer::Texts> texts = EditedTexts(options);
  if (!texts.ok()) return texts.status();
  const absl::StatusOr<fs::path> overlay =
      texts->empty() ? fs::path() : PreloadableName(installation->overlay);
  if (!overlay.ok()) return overlay.status();
  const absl::StatusOr<fs::path> folder = PrepareFolder(options);
  if (!folder.ok()) return folder.status();
  const absl::StatusOr<EditedFiles> copies = WriteCopies(*texts, *folder);
  if (!copies.ok()) return copies.status();

  trace::Command command;
  for (const std::string& word : options.command) command.add_arguments(ValidUtf8(word));
  std::error_code ignored;
  command.set_working_directory(ValidUtf8(fs::current_path(ignored).string()));
  command.set_floatscope_version(FLOATSCOPE_VERSION);
  const auto say = [](const std::string& message) {
    IsScreen(STDERR_FILENO) ? Interject("floatscope: " + Printable(message) + "\n") : Say(message);
  };
  auto recorder = Recorder::Start({*folder, installation->adapter_sources, command, say, *copies});
  if (!recorder.ok()) return recorder.status();

  // After the user's own, some of which must come first: a sanitizer, an allocator.
  const char* others = std::getenv("LD_PRELOAD");
  std::map<std::string, std::string> variables = {
      {"LD_PRELOAD",
       absl::StrCat(others != nullptr ? absl::StrCat(others, ":") : "", preload->string())},
      {wire::kSocketVariable, (*recorder)->socket_name()},
      {wire::kSamplingVariable, *sampling}};
  if (!copies->empty()) absl::StrAppend(&variables["LD_PRELOAD"], ":", overlay->string());
  for (int number = 0; const auto& [original, copy] : *copies) {
    variables[absl::StrCat(overlay::kOriginalVariable, number)] = original;
    variables[absl::StrCat(overlay::kCopyVariable, number++)] = copy;
  }
  if (options.eager) variables["TORCHDYNAMO_DISABLE"] = "1";
  if (options.no_cupti) variables[wire::kNoCuptiVariable] = "1";
  return Prepared{*folder, variables, *std::move(recorder)};
}

}  // namespace

absl::StatusOr<Traced> Trace(const RunOptions& options, ColorChoice color) {
  if (absl::Status runnable = CheckRunnable(options.command[0]); !runnable.ok()) return runnable;
  const absl::StatusOr<Prepared> run = Prepare(options);
  if (!run.ok()) return absl::UnavailableError(run.status().message());
  absl::StatusOr<Child> child = Child::Start(options.command, run->variables);
  if (!child.ok()) {
    run->recorder->Finish(ExitStatusOf(child.status()), 0);
    return child.status();
  }
  RememberRun(run->folder);

  Recorder& recorder = *run->recorder;
  LiveDiagnosis live(recorder, run->folder, Palette(color, STDERR_FILENO));
  Watchdog watchdog(recorder, *child);
  std::optional<Ending> ending;
  uint32_t most_steps = 0;
  while (!ending || (watchdog.has_stopped_it() && !recorder.RunningProcesses().empty())) {
    recorder.Poll();
    live.Poll();
    most_steps = std::max(most_steps, recorder.steps());
    if (options.max_steps && most_steps >= *options.max_steps) watchdog.Stop("--max-steps");
    if (options.stop_on_error && live.found_error()) watchdog.Stop("--stop-on-error");
    ending = child->TryWait();
  }
  recorder.Finish(ending->exit_status, ending->signal);
  return Traced{run->folder, *ending, watchdog.has_stopped_it()};
}

}  // namespace floatscope::cli
