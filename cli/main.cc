// The command line. It is all here because CLI11's header is slow to compile.

#include <fcntl.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>

#include "cli/child.h"
#include "cli/commands.h"

namespace floatscope::cli {
namespace {

constexpr int kFailure = 2;

// Otherwise a file of ours could become standard error. The command still finds them closed.
void OccupyClosedStreams() {
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_RDONLY | O_CLOEXEC);
  }
}

void AddColor(CLI::App& app, std::string& color) {
  app.add_option("--color", color, "auto follows NO_COLOR and the terminal")
      ->transform(CLI::IsMember({"auto", "always", "never"}, CLI::ignore_case))
      ->option_text("auto|always|never");
}

void AddMaxSteps(CLI::App& app, std::optional<uint32_t>& steps, const char* description) {
  app.add_option("--max-steps", steps, description)
      ->check(CLI::Range(1U, UINT32_MAX))
      ->option_text("N");
}

CLI::App* AddFix(CLI::App& app, FixOptions& options) {
  CLI::App* fix =
      app.add_subcommand("fix", "Find an edit that cures a fault, and prove it by rerunning");
  fix->add_option("-o,--output", options.folder,
                  "Write plan.json, fix.patch and the runs here (default: a new folder)")
      ->option_text("DIR");
  fix->add_flag("--force", options.force, "Replace an earlier search in DIR");
  fix->add_flag("-y,--yes", options.yes, "Do not ask before rerunning the command");
  fix->add_option("--max-runs", options.max_runs, "Run the command at most N times (default: 12)")
      ->check(CLI::Range(3U, 1000U))
      ->option_text("N");
  AddMaxSteps(*fix, options.max_steps, "End each run after N steps (default: well past the fault)");
  fix->add_option("--apply", options.plan, "Try this plan, in place of a search")
      ->option_text("PLAN");
  fix->add_flag("--eager", options.eager, "Turn torch.compile off in every run");
  fix->prefix_command();
  fix->footer(
      "The command follows --, and is run several times:\n"
      "  floatscope fix -o fix -- python train.py\n  patch -p1 -i fix/fix.patch\n\n"
      "The exit status is 0 for cured, mitigated or nothing to fix; 1 for failed;\n"
      "2 for inconclusive.");
  return fix;
}

CLI::App* AddRun(CLI::App& app, RunOptions& options) {
  CLI::App* run = app.add_subcommand("run", "Trace an unmodified command, then diagnose it");
  run->add_option("-o,--output", options.folder,
                  "Write the trace here (default: a new folder in floatscope-runs)")
      ->option_text("DIR");
  run->add_flag("--force", options.force, "Replace a trace in DIR; other files are left alone");
  run->add_option("--every", options.every, "Scan every Nth step; the loss is watched in all")
      ->option_text("N");
  run->add_option("--steps", options.steps, "Scan from step A up to, but not including, B")
      ->option_text("A:B");
  run->add_flag("--eager", options.eager, "Turn torch.compile off, to see inside compiled regions");
  run->add_flag("--no-cupti", options.no_cupti, "Leave CUPTI to other tools; kernels get no names");
  run->add_flag("--stop-on-error", options.stop_on_error,
                "End the command at the first harmful event, and exit with 1");
  run->add_option("--apply", options.plan,
                  "Run with the edits of `fix` in force; no file is changed")
      ->option_text("PLAN");
  AddMaxSteps(*run, options.max_steps, "End the command once it has done N steps, and exit with 1");
  run->prefix_command();
  run->footer(
      "The command follows --:\n"
      "  floatscope run -- python train.py --lr 3e-4\n"
      "  floatscope run -o trace --every 20 -- torchrun --nproc-per-node 2 train.py\n\n"
      "The command keeps its streams, and the diagnosis goes to standard error.\n"
      "The exit status is the command's own; 125 if floatscope fails before it starts,\n"
      "126 if it cannot be run, 127 if it is not found.");
  return run;
}

CLI::App* AddReader(CLI::App& app, const char* name, const char* description,
                    const std::vector<std::string>& formats, ReadOptions& options) {
  CLI::App* reader = app.add_subcommand(name, description);
  reader->add_option("DIR", options.folder, "A trace folder (default: the latest run from here)")
      ->option_text(" ");
  reader->add_option("--format", options.format, "Default: text")
      ->transform(CLI::IsMember(formats, CLI::ignore_case))
      ->option_text(CLI::detail::join(formats, "|"));
  reader->add_option("-o,--output", options.output, "Write to FILE, not to standard output")
      ->option_text("FILE");
  return reader;
}

int Main(std::vector<std::string> words) {
  CLI::App app("Finds why a PyTorch run went NaN, or quietly learns worse.", "floatscope");
  app.set_version_flag("--version", "floatscope " FLOATSCOPE_VERSION);
  app.require_subcommand(0, 1);
  app.get_formatter()->column_width(31);
  RunOptions run_options;
  FixOptions fix_options;
  ReadOptions read_options;
  std::string kind;
  std::string python;
  std::string color_name = "auto";
  CLI::App* run = AddRun(app, run_options);
  CLI::App* fix = AddFix(app, fix_options);
  CLI::App* report =
      AddReader(app, "report", "Print a trace's findings", {"text", "json"}, read_options);
  CLI::App* layers = AddReader(app, "layers", "List each module's range and headroom, worst first",
                               {"text", "json", "csv"}, read_options);
  CLI::App* explain = app.add_subcommand("explain", "Print the manual page of a kind of finding");
  explain->add_option("KIND", kind, "Such as overflow; without it, the kinds are listed")
      ->option_text(" ");
  CLI::App* doctor = app.add_subcommand("doctor", "Test this installation");
  doctor->add_option("--python", python, "The interpreter to test with (default: the one on PATH)")
      ->option_text("EXE");
  for (CLI::App* each : {&app, run, fix, report, layers, explain, doctor})
    AddColor(*each, color_name);
  // Set last, since subcommands would inherit it.
  app.footer(
      "Start with:\n  floatscope run -- python train.py\n\n"
      "`floatscope SUBCOMMAND --help` lists a subcommand's options.");

  // What follows `--` is kept from the parser, which would give a meaning to `[a,b]` or `++`.
  const auto dashes = std::find(
      std::ranges::find_if(words, [](auto& word) { return word == "run" || word == "fix"; }),
      words.end(), "--");
  const std::vector<std::string> after(dashes, words.end());
  const auto refuse = [&](const std::string& problem) {
    const auto chosen = app.get_subcommands();
    Say(problem + "; see `floatscope " + (chosen.empty() ? "" : chosen[0]->get_name() + " ") +
        "--help`");
    return run->parsed() ? kOwnFailure : kFailure;
  };
  try {
    app.parse(std::vector(std::make_reverse_iterator(dashes), words.rend()));
  } catch (const CLI::ParseError& error) {
    return error.get_exit_code() == 0 ? app.exit(error) : refuse(error.what());
  }
  const ColorChoice color = color_name == "always"  ? ColorChoice::kAlways
                            : color_name == "never" ? ColorChoice::kNever
                                                    : ColorChoice::kAuto;
  if (run->parsed() || fix->parsed()) {
    const CLI::App& wrapper = run->parsed() ? *run : *fix;
    std::vector<std::string> command = wrapper.remaining();
    if (!command.empty() && command[0].starts_with('-')) {
      return refuse("`" + wrapper.get_name() + "` has no option " + command[0]);
    }
    command.insert(command.end(), after.begin() + (command.empty() && !after.empty() ? 1 : 0),
                   after.end());
    if (command.empty()) {
      return refuse("no command was given, as in `floatscope " + wrapper.get_name() +
                    " -- python train.py`");
    }
    run_options.command = fix_options.command = command;
    return run->parsed() ? RunCommand(run_options, color) : FixCommand(fix_options, color);
  }
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return kFailure;
  }
  const absl::Status status = report->parsed()    ? ReportCommand(read_options, color)
                              : layers->parsed()  ? LayersCommand(read_options, color)
                              : explain->parsed() ? ExplainCommand(kind)
                                                  : DoctorCommand(python, color);
  if (!status.ok()) Say(std::string(status.message()));
  return status.ok() ? 0 : kFailure;
}

}  // namespace
}  // namespace floatscope::cli

int main(int argc, char** argv) {
  floatscope::cli::OccupyClosedStreams();
  try {
    return floatscope::cli::Main({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    floatscope::cli::Say(error.what());
    return floatscope::cli::kFailure;
  }
}
