# The conformance suite and the verbs tests, on kernel Soft-RoCE.
add_test(
  NAME guest.device
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run --timeout 600 --env RDMAD_TEST_VERBS_DEVICE=rxe0
          --env GTEST_FILTER=*Verbs* sh -c "$<TARGET_FILE:device_test> && $<TARGET_FILE:resources_test>")
# The extra time is for the first download of the kernel.
set_tests_properties(guest.device PROPERTIES LABELS guest COST 200 TIMEOUT 1200)

# The Debian packages and the service, with systemd as the first process.
add_test(NAME guest.service COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test-service ${PROJECT_BINARY_DIR})
set_tests_properties(guest.service PROPERTIES LABELS guest COST 200 TIMEOUT 1200)
if(RDMAD_SANITIZER)  # Their run-time libraries do not work in the sandbox.
  set_tests_properties(guest.service PROPERTIES DISABLED ON)
endif()
