#include "tracer/cuda/driver.h"

#include <dlfcn.h>

#include <string>

namespace floatscope::cuda {
namespace {

PFN_cuGetProcAddress_v12000 LoadDriver() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    throw Failure(std::string("NVIDIA's driver cannot be loaded (") + dlerror() +
                  "); GPUs of other makers are not supported");
  }
  void* lookup = dlsym(library, "cuGetProcAddress_v2");
  if (lookup == nullptr) {
    dlerror();
    throw Failure("NVIDIA's driver is older than CUDA 12; update it to release 525 or later");
  }
  return reinterpret_cast<PFN_cuGetProcAddress_v12000>(lookup);
}

}  // namespace

void* FindDriverFunction(const char* name) {
  static const PFN_cuGetProcAddress_v12000 kLookup = LoadDriver();
  // A missing function can come back as success, with a null pointer.
  void* function = nullptr;
  kLookup(name, &function, kDriverInterface, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr);
  return function;
}

std::string Explain(CUresult result) {
  const auto name_of =
      reinterpret_cast<PFN_cuGetErrorName_v6000>(FindDriverFunction("cuGetErrorName"));
  const char* name = nullptr;
  const bool named = name_of != nullptr && name_of(result, &name) == CUDA_SUCCESS;
  // These are reported by every call that follows the kernel which caused them.
  const bool is_inherited = result == CUDA_ERROR_ILLEGAL_ADDRESS || result == CUDA_ERROR_ASSERT ||
                            result == CUDA_ERROR_MISALIGNED_ADDRESS ||
                            result == CUDA_ERROR_LAUNCH_FAILED;
  return (named ? name : "error " + std::to_string(result)) +
         (is_inherited ? ", from an earlier kernel; CUDA_LAUNCH_BLOCKING=1 shows which" : "");
}

void Check(CUresult result, const char* call) {
  if (result == CUDA_SUCCESS) return;
  if (result == CUDA_ERROR_DEINITIALIZED) throw Shutdown();
  throw Failure(std::string(call) + " failed with " + Explain(result));
}

const Driver& Driver::Get() {
  static const Driver kDriver;
  return kDriver;
}

}  // namespace floatscope::cuda
