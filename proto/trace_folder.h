// A trace is a folder with one file a process, the recorder's own among them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace floatscope {

// Unique among the machines that share the folder, and when a pid is used again.
std::filesystem::path TraceFilePath(const std::filesystem::path& folder, const std::string& host,
                                    uint32_t pid, int64_t start_unix_ms);

// Sorted by name; empty if the folder holds no trace.
absl::StatusOr<std::vector<std::filesystem::path>> ListTraceFiles(
    const std::filesystem::path& folder);

// Creates the folder if need be. If it holds a trace, that is an error unless `replace` is set;
// then the trace files are deleted, and nothing else.
absl::Status PrepareTraceFolder(const std::filesystem::path& folder, bool replace);

}  // namespace floatscope
