// Preloaded by `run --apply`. A Python process that opens an edited file to read gets the edited
// copy. That serves scripts, -m, imports, spawned children and tracebacks alike, and no file of the
// user's changes. Like the preload library, it may need nothing but libc.

// The checking wrappers would clash with these definitions.
#undef _FORTIFY_SOURCE

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "tracer/overlay/variables.h"

namespace {

constexpr int kMaxFiles = floatscope::overlay::kMaxFiles;

struct File {
  dev_t device;
  ino_t inode;
  const char* stem;  // Its name, without the folder and the suffix.
  size_t stem_length;
  const char* copy;
};
File files[kMaxFiles];
int file_count = 0;

const char* NameIn(const char* path) {
  const char* slash = std::strrchr(path, '/');
  return slash != nullptr ? slash + 1 : path;
}

// Bytecode that is cached would hide the edit, and the edit's own would outlast the run.
bool IsItsBytecode(const char* path) {
  const char* name = NameIn(path);
  for (int i = 0; i < file_count; ++i) {
    const File& file = files[i];
    if (std::strncmp(name, file.stem, file.stem_length) == 0 && name[file.stem_length] == '.' &&
        std::strstr(name, ".pyc") != nullptr) {
      return true;
    }
  }
  return false;
}

// Null, with errno set, for a file that must not be opened.
const char* Redirected(const char* path, bool only_reads) {
  if (file_count == 0 || path == nullptr) return path;
  if (IsItsBytecode(path)) {
    errno = ENOENT;
    return nullptr;
  }
  const int saved_errno = errno;
  struct stat status;
  const bool exists = only_reads && stat(path, &status) == 0;
  errno = saved_errno;
  for (int i = 0; exists && i < file_count; ++i) {
    if (files[i].device == status.st_dev && files[i].inode == status.st_ino) return files[i].copy;
  }
  return path;
}

template <typename Function>
Function Next(Function& cached, const char* name) {
  if (cached == nullptr) cached = reinterpret_cast<Function>(dlsym(RTLD_NEXT, name));
  return cached;
}

int Open(const char* path, int flags, va_list rest) {
  static int (*next)(const char*, int, ...) = nullptr;
  const bool has_mode = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
  const mode_t mode = has_mode ? va_arg(rest, mode_t) : 0;
  const char* target = Redirected(path, (flags & O_ACCMODE) == O_RDONLY);
  return target != nullptr || path == nullptr ? Next(next, "open64")(target, flags, mode) : -1;
}

FILE* OpenStream(const char* path, const char* mode) {
  static FILE* (*next)(const char*, const char*) = nullptr;
  const char* target = Redirected(path, mode[0] == 'r' && std::strchr(mode, '+') == nullptr);
  return target != nullptr || path == nullptr ? Next(next, "fopen64")(target, mode) : nullptr;
}

// Git, an editor or a copy that the command starts must see the user's own file.
__attribute__((constructor)) void Start() {
  if (dlsym(RTLD_DEFAULT, "Py_GetVersion") == nullptr) {
    dlerror();
    return;
  }
  for (int i = 0; i < kMaxFiles; ++i) {
    char name[64];
    std::snprintf(name, sizeof(name), "%s%d", floatscope::overlay::kOriginalVariable, i);
    const char* original = std::getenv(name);
    std::snprintf(name, sizeof(name), "%s%d", floatscope::overlay::kCopyVariable, i);
    const char* copy = std::getenv(name);
    struct stat status;
    if (original == nullptr || copy == nullptr || stat(original, &status) != 0) break;
    // A program that sets its own title overwrites its environment.
    const char* stem = strdup(NameIn(original));
    copy = strdup(copy);
    if (stem == nullptr || copy == nullptr) break;
    const char* dot = std::strrchr(stem, '.');
    files[file_count++] = {status.st_dev, status.st_ino, stem,
                           dot != nullptr ? static_cast<size_t>(dot - stem) : std::strlen(stem),
                           copy};
  }
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility push(default)
extern "C" {

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const int descriptor = Open(path, flags, rest);
  va_end(rest);
  return descriptor;
}
int open64(const char* path, int flags, ...) __attribute__((alias("open")));

FILE* fopen(const char* path, const char* mode) { return OpenStream(path, mode); }
FILE* fopen64(const char* path, const char* mode) { return OpenStream(path, mode); }

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
