add_executable(floatscope_unit_tests
  unit/kernels_test.cc
  unit/main.cc
  unit/recorder_test.cc
  unit/ring_test.cc
  unit/trace_file_test.cc
  unit/wording_test.cc)
target_link_libraries(floatscope_unit_tests PRIVATE
  floatscope_formats floatscope_kernels floatscope_recorder Catch2::Catch2)
