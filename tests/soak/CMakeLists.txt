add_test(NAME soak COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run ${PROJECT_BINARY_DIR} --minutes 1)
set_tests_properties(soak PROPERTIES LABELS slow COST 100 TIMEOUT 600)
