# cmake -DOUTPUT=files.cc -P embed.cmake
function(embed name)
  set(text "")
  foreach(file ${ARGN})
    file(READ ${CMAKE_CURRENT_LIST_DIR}/${file} part)
    string(APPEND text "${part}")
  endforeach()
  # The scripts are modules, which need no imports once they are one.
  string(REGEX REPLACE "\nimport [^;]*;" "" text "${text}")
  string(REPLACE "\nexport " "\n" text "${text}")
  file(APPEND ${OUTPUT} "const char* const ${name} = R\"embedded(${text})embedded\";\n")
endfunction()

file(WRITE ${OUTPUT} "#include \"cli/page/files.h\"\nnamespace floatscope::cli {\n")
embed(kPageHtml page.html)
embed(kPageStyle page.css)
embed(kPageScript dom.js data.js chart.js findings.js heat.js layer.js course.js tree.js main.js)
file(APPEND ${OUTPUT} "}\n")
