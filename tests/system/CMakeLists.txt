# Debian's Python, which has Debian's modules, whatever comes first on the PATH.
set(pytest /usr/bin/python3 -B -m pytest -q)
set(programs RDMAD_BIN=${PROJECT_BINARY_DIR}/bin)
file(GLOB cluster_tests CONFIGURE_DEPENDS test_cluster_*.py)

add_test(NAME system COMMAND ${CMAKE_COMMAND} -E env ${programs} ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}
                             --ignore-glob=${CMAKE_CURRENT_SOURCE_DIR}/test_cluster_*
                             --ignore=${CMAKE_CURRENT_SOURCE_DIR}/test_loss_guests.py)
add_test(NAME guest.pair COMMAND ${CMAKE_COMMAND} -E env ${programs} ${pytest}
                                 ${CMAKE_CURRENT_SOURCE_DIR}/test_loss_guests.py)
# These mostly wait for leases and elections, so they run beside the others.
add_test(NAME cluster COMMAND ${CMAKE_COMMAND} -E env ${programs} ${pytest} ${cluster_tests})

# The same tests on Soft-RoCE: a few for every run, and the rest among the slow ones.
set(in_guest ${PROJECT_SOURCE_DIR}/tests/guest/run --timeout 1400 --env ${programs}
             --env RDMAD_TEST_DEVICE=rxe0 ${pytest})
set(short ${CMAKE_CURRENT_SOURCE_DIR}/test_probe.py ${CMAKE_CURRENT_SOURCE_DIR}/test_sdks.py)
list(TRANSFORM short PREPEND --ignore= OUTPUT_VARIABLE without_short)
add_test(NAME guest.short COMMAND ${in_guest} ${short})
add_test(NAME guest.system COMMAND ${in_guest} ${CMAKE_CURRENT_SOURCE_DIR} ${without_short})

# The longest start first, so that none runs alone at the end.
set_tests_properties(system PROPERTIES COST 400)
set_tests_properties(cluster PROPERTIES LABELS slow COST 150)
set_tests_properties(guest.short PROPERTIES LABELS guest COST 150)
set_tests_properties(guest.pair PROPERTIES LABELS guest COST 100 PROCESSORS 2)
set_tests_properties(guest.system PROPERTIES LABELS "guest;slow" COST 400)
set_tests_properties(system cluster guest.short guest.pair guest.system PROPERTIES TIMEOUT 1500)
