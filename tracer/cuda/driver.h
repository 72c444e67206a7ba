// The driver's functions, looked up in the running process. Neither libcuda nor CUDA's runtime is
// linked: the first is missing on most build machines, and the second refuses older drivers.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include "tracer/cuda/device.h"

namespace floatscope::cuda {

// Each is asked for as it was in this version of CUDA, the oldest that is supported.
inline constexpr int kDriverInterface = 12000;

// Null if the driver has no such function. Throws a Failure if there is no usable driver.
void* FindDriverFunction(const char* name);

// The error's name, and what is known of its cause.
std::string Explain(CUresult result);

// Throws a Failure that names `call`.
void Check(CUresult result, const char* call);

template <typename Pointer>
class DriverFunction {
 public:
  explicit DriverFunction(const char* name)
      : name_(name), pointer_(reinterpret_cast<Pointer>(FindDriverFunction(name))) {
    if (pointer_ == nullptr) {
      throw Failure(std::string("NVIDIA's driver has no ") + name + "; update the driver");
    }
  }

  template <typename... Arguments>
  CUresult Try(Arguments... arguments) const {
    return pointer_(arguments...);
  }

  template <typename... Arguments>
  void operator()(Arguments... arguments) const {
    Check(pointer_(arguments...), name_);
  }

 private:
  const char* name_;
  Pointer pointer_;
};

// Only the first group is called more than once for a device, and none of it waits for a stream.
struct Driver {
  static const Driver& Get();

  DriverFunction<PFN_cuLaunchKernel_v4000> launch{"cuLaunchKernel"};
  DriverFunction<PFN_cuStreamGetCaptureInfo_v11030> capture_info{"cuStreamGetCaptureInfo"};
  DriverFunction<PFN_cuCtxGetCurrent_v4000> current_context{"cuCtxGetCurrent"};
  DriverFunction<PFN_cuCtxPushCurrent_v4000> push_context{"cuCtxPushCurrent"};
  DriverFunction<PFN_cuCtxPopCurrent_v4000> pop_context{"cuCtxPopCurrent"};

  DriverFunction<PFN_cuDriverGetVersion_v2020> version{"cuDriverGetVersion"};
  DriverFunction<PFN_cuDeviceGet_v2000> device{"cuDeviceGet"};
  DriverFunction<PFN_cuDeviceGetName_v2000> device_name{"cuDeviceGetName"};
  DriverFunction<PFN_cuDeviceGetAttribute_v2000> attribute{"cuDeviceGetAttribute"};
  DriverFunction<PFN_cuDevicePrimaryCtxRetain_v7000> retain_context{"cuDevicePrimaryCtxRetain"};
  DriverFunction<PFN_cuThreadExchangeStreamCaptureMode_v10010> exchange_capture_mode{
      "cuThreadExchangeStreamCaptureMode"};
  DriverFunction<PFN_cuModuleLoadData_v2000> load_module{"cuModuleLoadData"};
  DriverFunction<PFN_cuModuleGetFunction_v2000> function{"cuModuleGetFunction"};
  DriverFunction<PFN_cuMemHostRegister_v6050> pin{"cuMemHostRegister"};
  DriverFunction<PFN_cuMemHostUnregister_v4000> unpin{"cuMemHostUnregister"};
  DriverFunction<PFN_cuMemHostGetDevicePointer_v3020> device_address{"cuMemHostGetDevicePointer"};
};

}  // namespace floatscope::cuda
