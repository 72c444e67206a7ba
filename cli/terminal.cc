#include "cli/terminal.h"

#include <unistd.h>

#include <cstdio>
#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"

namespace floatscope::cli {
namespace {

bool WriteAll(const std::string& text, std::FILE* stream) {
  return std::fwrite(text.data(), 1, text.size(), stream) == text.size() &&
         std::fflush(stream) == 0;
}

}  // namespace

Palette::Palette(ColorChoice choice, int fd) {
  const char* no_color = std::getenv("NO_COLOR");
  const char* term = std::getenv("TERM");
  const bool wanted = isatty(fd) != 0 && (no_color == nullptr || *no_color == '\0') &&
                      (term == nullptr || std::strcmp(term, "dumb") != 0);
  on_ = choice == ColorChoice::kAlways || (choice == ColorChoice::kAuto && wanted);
}

std::string Palette::Paint(const char* code, const std::string& text) const {
  return on_ ? absl::StrCat("\x1b[", code, "m", text, "\x1b[0m") : text;
}

std::string Printable(std::string_view text) {
  std::string printable;
  for (size_t i = 0; i < text.size(); ++i) {
    // U+0080 to U+009F are controls too.
    const bool wide_control = text[i] == '\xc2' && i + 1 < text.size() &&
                              (static_cast<unsigned char>(text[i + 1]) & 0xe0) == 0x80;
    if (wide_control) ++i;
    const auto byte = static_cast<unsigned char>(text[i]);
    if (wide_control || (absl::ascii_iscntrl(byte) && byte != '\t')) {
      absl::StrAppendFormat(&printable, "\\x%02x", byte);
    } else {
      printable += text[i];
    }
  }
  return printable;
}

std::string ShellWord(const std::string& word) {
  const bool plain = !word.empty() && std::all_of(word.begin(), word.end(), [](unsigned char c) {
    return absl::ascii_isalnum(c) || std::strchr("_-+=:,./@%", c) != nullptr;
  });
  return plain ? word : absl::StrCat("'", absl::StrReplaceAll(word, {{"'", "'\\''"}}), "'");
}

void Say(const std::string& message) {
  WriteAll(absl::StrCat("floatscope: ", Printable(message), "\n"), stderr);
}

absl::Status WriteResult(const std::string& text, const std::filesystem::path& file) {
  namespace fs = std::filesystem;
  const auto failure = [&] {
    return absl::UnavailableError(absl::StrCat("cannot write ",
                                               file.empty() ? "to standard output" : file.string(),
                                               ": ", std::strerror(errno)));
  };
  if (file.empty()) return WriteAll(text, stdout) ? absl::OkStatus() : failure();

  // A link, a pipe or a device is written through.
  std::error_code ignored;
  const fs::file_status before = fs::symlink_status(file, ignored);
  const bool replace = !fs::exists(before) || fs::is_regular_file(before);
  const std::string target = replace ? absl::StrCat(file.string(), ".", getpid()) : file.string();
  std::FILE* stream = std::fopen(target.c_str(), replace ? "wxe" : "we");
  if (stream == nullptr) return failure();
  if (fs::is_regular_file(before)) fs::permissions(target, before.permissions(), ignored);
  const bool written = WriteAll(text, stream);
  if (std::fclose(stream) == 0 && written &&
      (!replace || std::rename(target.c_str(), file.c_str()) == 0)) {
    return absl::OkStatus();
  }
  absl::Status status = failure();
  if (replace) fs::remove(target, ignored);
  return status;
}

}  // namespace floatscope::cli
