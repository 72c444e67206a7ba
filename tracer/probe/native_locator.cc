#include "tracer/probe/native_locator.h"

#include <dlfcn.h>
#include <link.h>
#include <unwind.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <string_view>
#include <utility>

namespace floatscope::probe {
namespace {

struct Backtrace {
  std::array<uintptr_t, 256> addresses;
  size_t size = 0;
};

_Unwind_Reason_Code AddFrame(_Unwind_Context* context, void* data) {
  auto& trace = *static_cast<Backtrace*>(data);
  // A return address can belong to the next line; the byte before it is in the call.
  trace.addresses[trace.size++] = _Unwind_GetIP(context) - 1;
  return trace.size < trace.addresses.size() ? _URC_NO_REASON : _URC_END_OF_STACK;
}

bool IsInternalLibrary(std::string_view path) {
  const std::string_view name = path.substr(path.rfind('/') + 1);
  constexpr std::array kPrefixes = {"libtorch.", "libtorch_",  "libc10",   "libfloatscope",
                                    "libc.so",   "libstdc++",  "libgcc_s", "libgomp",
                                    "libomp",    "libpthread", "libcuda",  "libcupti"};
  return std::any_of(kPrefixes.begin(), kPrefixes.end(),
                     [name](const char* prefix) { return name.starts_with(prefix); });
}

}  // namespace

NativeLocator::Code NativeLocator::Identify(uintptr_t address) {
  Code code;
  Dl_info info;
  link_map* object = nullptr;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  if (dladdr1(reinterpret_cast<void*>(address), &info, reinterpret_cast<void**>(&object),
              RTLD_DL_LINKMAP) == 0) {
    return code;
  }
  const std::string_view symbol = info.dli_sname != nullptr ? info.dli_sname : "";
  code.is_optimizer_step =
      symbol.starts_with("_ZN5torch5optim") && symbol.find("4stepE") != std::string_view::npos;
  code.is_autograd_engine = symbol.starts_with("_ZN5torch8autograd6Engine11thread_main");
  std::array<char, PATH_MAX> path{};
  if (!IsInternalLibrary(object->l_name) &&
      realpath(*object->l_name != '\0' ? object->l_name : "/proc/self/exe", path.data()) !=
          nullptr) {
    code.object = path.data();
    code.address = address - object->l_addr;
  }
  return code;
}

Position NativeLocator::Locate() {
  Backtrace trace;
  _Unwind_Backtrace(AddFrame, &trace);

  Position position{.has_frames = true};
  std::unique_lock lock(mutex_);
  for (size_t i = trace.size; i-- > 0;) {
    const uintptr_t address = trace.addresses[i];
    auto known = code_.find(address);
    if (known == code_.end()) {
      // dladdr takes the loader's lock, whose holder may be running an operator in a constructor.
      lock.unlock();
      Code identified = Identify(address);
      lock.lock();
      known = code_.emplace(address, std::move(identified)).first;
    }
    const Code& code = known->second;
    position.in_optimizer |= code.is_optimizer_step;
    if (code.is_autograd_engine) position.backward_caller = std::exchange(position.stack, 0);
    if (code.object.empty()) continue;
    uint32_t& frame = frames_[{position.stack, address}];
    if (frame == 0) {
      frame = emitter_.DefineNew(wire::Frame{
          .caller = position.stack, .file = emitter_.Intern(code.object), .address = code.address});
    }
    position.stack = frame;
  }
  return position;
}

}  // namespace floatscope::probe
