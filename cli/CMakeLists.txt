add_library(floatscope_formats STATIC
  formats/layers_csv.cc
  formats/layers_text.cc
  formats/report_text.cc
  terminal.cc)
target_link_libraries(floatscope_formats PUBLIC floatscope_analyzers)

add_executable(floatscope
  child.cc
  doctor.cc
  explain.cc
  fix.cc
  installation.cc
  layers.cc
  main.cc
  report.cc
  run.cc
  run_folders.cc
  watchdog.cc)
target_compile_definitions(floatscope PRIVATE
  FLOATSCOPE_VERSION="${PROJECT_VERSION}" FLOATSCOPE_PRIVATE_DIR="${FLOATSCOPE_PRIVATE_DIR}")
target_link_libraries(floatscope PRIVATE
  floatscope_formats floatscope_fixer floatscope_cuda_images floatscope_kernels CLI11::CLI11)
set_target_properties(floatscope PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_dependencies(floatscope floatscope_overlay floatscope_preload floatscope_probe)
install(TARGETS floatscope DESTINATION ${FLOATSCOPE_INSTALL_BINDIR})
