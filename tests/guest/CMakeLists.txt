# The conformance suite and the verbs tests, on kernel Soft-RoCE.
add_test(
  NAME guest.device
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run --timeout 600 --env RDMAD_TEST_VERBS_DEVICE=rxe0
          $<TARGET_FILE:device_test> --gtest_filter=*Verbs*)
# The extra time is for the first download of the kernel.
set_tests_properties(guest.device PROPERTIES LABELS guest PROCESSORS 2 TIMEOUT 1200)
