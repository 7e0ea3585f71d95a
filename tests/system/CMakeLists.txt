# Debian's Python, which has Debian's modules, whatever comes first on the PATH.
set(pytest /usr/bin/python3 -B -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR})
set(programs RDMAD_BIN=${PROJECT_BINARY_DIR}/bin)

add_test(NAME system COMMAND ${CMAKE_COMMAND} -E env ${programs} ${pytest})
add_test(NAME guest.system COMMAND ${PROJECT_SOURCE_DIR}/tests/guest/run --timeout 900 --env ${programs}
                                   --env RDMAD_TEST_DEVICE=rxe0 ${pytest})
set_tests_properties(system guest.system PROPERTIES TIMEOUT 1500)
set_tests_properties(guest.system PROPERTIES LABELS guest)
