add_library(floatscope_scan MODULE scan_library.cc)
target_link_libraries(floatscope_scan PRIVATE floatscope_cuda)
target_link_options(floatscope_scan PRIVATE -static-libstdc++ LINKER:--exclude-libs,ALL)
