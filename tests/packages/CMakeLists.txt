add_test(NAME packages COMMAND ${CMAKE_COMMAND} -E env RDMAD_BIN=${PROJECT_BINARY_DIR}/bin
                               RDMAD_BUILD=${PROJECT_BINARY_DIR}
                               /usr/bin/python3 -B -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(packages PROPERTIES LABELS slow COST 150 TIMEOUT 1500)
if(RDMAD_SANITIZER)  # Programs built without it cannot use these libraries.
  set_tests_properties(packages PROPERTIES DISABLED ON)
endif()
