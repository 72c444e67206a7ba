add_library(floatscope_kernels STATIC
  layout.cc cpu/inspect.cc cpu/scan.cc cpu/targets.cc cuda/launches.cc)
set_source_files_properties(cpu/inspect.cc PROPERTIES COMPILE_OPTIONS -O3)
add_subdirectory(cuda)

# Each instruction set is its own object, so that only Highway's headers are needed: the probe may
# not bring libhwy into the user's process. cpu/targets.cc chooses among them at run time.
function(floatscope_dense_kernel name highway_target)
  set(objects floatscope_dense_${name})
  add_library(${objects} OBJECT cpu/dense.cc)
  target_compile_definitions(${objects} PRIVATE
    HWY_COMPILE_ONLY_STATIC FLOATSCOPE_DENSE_KERNEL=ScanDense${name})
  if(highway_target)
    target_compile_definitions(${objects} PRIVATE FLOATSCOPE_EXPECTED_TARGET=${highway_target})
  endif()
  target_compile_options(${objects} PRIVATE -O3 ${ARGN})
  target_include_directories(${objects} SYSTEM PRIVATE ${HIGHWAY_INCLUDE_DIR})
  target_sources(floatscope_kernels PRIVATE $<TARGET_OBJECTS:${objects}>)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(sse4 -march=x86-64 -msse4.2 -mpopcnt -mpclmul -maes)
  set(avx2 ${sse4} -mavx2 -mbmi -mbmi2 -mfma -mf16c)
  floatscope_dense_kernel(Sse4 HWY_SSE4 ${sse4})
  floatscope_dense_kernel(Avx2 HWY_AVX2 ${avx2})
  floatscope_dense_kernel(Avx512 HWY_AVX3
    ${avx2} -mavx512f -mavx512vl -mavx512dq -mavx512bw -mavx512cd)
  floatscope_dense_kernel(Baseline "")
else()
  floatscope_dense_kernel(Baseline "")
endif()
