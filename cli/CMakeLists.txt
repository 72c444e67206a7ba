add_library(floatscope_formats STATIC
  formats/ci.cc
  formats/layers_csv.cc
  formats/layers_text.cc
  formats/outline.cc
  formats/report_junit.cc
  formats/report_markdown.cc
  formats/report_sarif.cc
  formats/report_text.cc
  formats/sections.cc
  formats/table_text.cc
  terminal.cc)
target_compile_definitions(floatscope_formats PUBLIC FLOATSCOPE_VERSION="${PROJECT_VERSION}")
target_link_libraries(floatscope_formats PUBLIC floatscope_analyzers)

add_executable(floatscope
  check.cc
  child.cc
  diff.cc
  doctor.cc
  explain.cc
  files/baseline_file.cc
  files/settings.cc
  files/toml_table.cc
  fix.cc
  forecast.cc
  installation.cc
  layers.cc
  main.cc
  reading.cc
  report.cc
  run.cc
  run_folders.cc
  tracing.cc
  watchdog.cc)
target_compile_definitions(floatscope PRIVATE FLOATSCOPE_PRIVATE_DIR="${FLOATSCOPE_PRIVATE_DIR}")
target_include_directories(floatscope SYSTEM PRIVATE ${TOML11_INCLUDE_DIR})
target_link_libraries(floatscope PRIVATE
  floatscope_formats floatscope_fixer floatscope_cuda_images floatscope_kernels CLI11::CLI11)
set_target_properties(floatscope PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_dependencies(floatscope floatscope_overlay floatscope_preload floatscope_probe)
install(TARGETS floatscope DESTINATION ${FLOATSCOPE_INSTALL_BINDIR})
