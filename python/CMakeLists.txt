# pip installs the package for its own environment. This copy is for any other's PYTHONPATH.
foreach(file __init__.py _block.py _native.py _report.py py.typed pytest_plugin.py)
  configure_file(floatscope/${file}
    ${PROJECT_BINARY_DIR}/${FLOATSCOPE_PRIVATE_DIR}/python/floatscope/${file} COPYONLY)
endforeach()
install(DIRECTORY ${PROJECT_BINARY_DIR}/${FLOATSCOPE_PRIVATE_DIR}/python
  DESTINATION ${FLOATSCOPE_INSTALL_ROOT}${FLOATSCOPE_PRIVATE_DIR} PATTERN __pycache__ EXCLUDE)
