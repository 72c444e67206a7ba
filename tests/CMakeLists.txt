add_executable(floatscope_unit_tests
  unit/kernels_test.cc
  unit/main.cc)
target_link_libraries(floatscope_unit_tests PRIVATE
  floatscope_kernels Catch2::Catch2 Threads::Threads)
