add_executable(floatscope_unit_tests
  unit/kernels_test.cc
  unit/main.cc
  unit/trace_file_test.cc)
target_link_libraries(floatscope_unit_tests PRIVATE
  floatscope_kernels floatscope_proto Catch2::Catch2 Threads::Threads)
