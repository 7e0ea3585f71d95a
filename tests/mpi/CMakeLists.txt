set(pytest /usr/bin/python3 -B -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR})
set(programs RDMAD_BIN=${PROJECT_BINARY_DIR}/bin)
add_test(NAME mpi COMMAND ${CMAKE_COMMAND} -E env ${programs} ${pytest})
add_test(NAME guest.mpi COMMAND ${PROJECT_SOURCE_DIR}/tests/guest/run --timeout 900 --env ${programs}
                                --env RDMAD_TEST_DEVICE=rxe0 ${pytest} -k hand_over)
# Ranks spin, so they would starve other tests, and be starved by them.
set_tests_properties(mpi PROPERTIES RUN_SERIAL ON TIMEOUT 1200)
set_tests_properties(guest.mpi PROPERTIES LABELS "guest;slow" COST 120 PROCESSORS 2 TIMEOUT 1200)
