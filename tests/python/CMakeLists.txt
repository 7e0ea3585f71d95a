add_test(NAME python
         COMMAND ${CMAKE_COMMAND} -E env RDMAD_BIN=${PROJECT_BINARY_DIR}/bin
                 PYTHONPATH=${PROJECT_BINARY_DIR}/python
                 /usr/bin/python3 -B -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(python PROPERTIES TIMEOUT 900)
