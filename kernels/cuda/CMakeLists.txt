# The machine code is assembled from the very PTX that is embedded, and that the tests execute.
set(images "")
set(embeddings "")
set(entries "")
macro(floatscope_embed file architecture is_ptx)
  string(MAKE_C_IDENTIFIER floatscope_${file} name)
  list(APPEND images ${CMAKE_CURRENT_BINARY_DIR}/${file})
  string(APPEND embeddings "FLOATSCOPE_EMBED(${name}, \"${file}\")\n")
  string(APPEND entries "      {${architecture}, ${is_ptx}, {${name}, ${name}_end}},\n")
endmacro()

if(FLOATSCOPE_HAS_CUDA)
  execute_process(COMMAND ${FLOATSCOPE_NVCC} --list-gpu-code OUTPUT_VARIABLE known_architectures)
  # Machine code serves the later chips of its major version too.
  foreach(architecture 75 80 90 100 120)
    if(architecture EQUAL 75 OR architecture EQUAL 90)
      set(ptx compute_${architecture}.ptx)
      add_custom_command(OUTPUT ${ptx}
        COMMAND ${FLOATSCOPE_NVCC} -std=c++20 -ptx -arch=compute_${architecture}
                -ccbin ${CMAKE_CXX_COMPILER} -allow-unsupported-compiler
                "$<$<BOOL:${FLOATSCOPE_WERROR}>:-Werror=all-warnings>"
                -I ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/scan.cu -o ${ptx}
        DEPENDS scan.cu exponents.cuh inspect.cuh tally.cuh abi.h ../details.h ../exponents.h
                ../formats.h
        COMMAND_EXPAND_LISTS VERBATIM)
      floatscope_embed(${ptx} ${architecture} true)
    endif()
    if(known_architectures MATCHES "sm_${architecture}\n")
      add_custom_command(OUTPUT sm_${architecture}.cubin
        COMMAND ${FLOATSCOPE_PTXAS} -arch=sm_${architecture} ${ptx} -o sm_${architecture}.cubin
        DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/${ptx} VERBATIM)
      floatscope_embed(sm_${architecture}.cubin ${architecture} false)
    endif()
  endforeach()
endif()

configure_file(embedded.cc.in embedded.cc @ONLY)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/embedded.cc PROPERTIES
  OBJECT_DEPENDS "${images}")

add_library(floatscope_cuda_images STATIC images.cc ${CMAKE_CURRENT_BINARY_DIR}/embedded.cc)
target_compile_definitions(floatscope_cuda_images PRIVATE
  FLOATSCOPE_NVCC_MAJOR=${FLOATSCOPE_NVCC_MAJOR})
target_compile_options(floatscope_cuda_images PRIVATE -Wa,-I${CMAKE_CURRENT_BINARY_DIR})
# ccache does not look into the files that the assembler includes.
set_target_properties(floatscope_cuda_images PROPERTIES CXX_COMPILER_LAUNCHER "")
