# The conformance suite and the verbs tests, on kernel Soft-RoCE.
add_test(
  NAME guest.device
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run --timeout 900 --env RDMAD_TEST_VERBS_DEVICE=rxe0
          --env GTEST_FILTER=*Verbs* sh -c "$<TARGET_FILE:device_test> && $<TARGET_FILE:resources_test>")
# The extra time is for the first download of the kernel.
set_tests_properties(guest.device PROPERTIES LABELS "guest;slow" COST 200 TIMEOUT 1200)

# Faults of a device differ between kernels, so their tests run on an older one too.
add_test(
  NAME guest.older_kernel
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run --kernel 6.1 --timeout 900 --env RDMAD_TEST_VERBS_DEVICE=rxe0
          --env RDMAD_TEST_DEVICE=rxe0 --env RDMAD_BIN=${PROJECT_BINARY_DIR}/bin sh -c
          "$<TARGET_FILE:resources_test> --gtest_filter='Guest/*' && /usr/bin/python3 -B -m pytest -q ${PROJECT_SOURCE_DIR}/tests/system/test_device_faults.py")
set_tests_properties(guest.older_kernel PROPERTIES LABELS "guest;slow" COST 200 TIMEOUT 1200)

# The Debian packages and the service, with systemd as the first process.
add_test(NAME guest.service COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test-service ${PROJECT_BINARY_DIR})
set_tests_properties(guest.service PROPERTIES LABELS "guest;slow" COST 200 TIMEOUT 1200)
if(RDMAD_SANITIZER)  # Their run-time libraries do not work in the sandbox.
  set_tests_properties(guest.service PROPERTIES DISABLED ON)
endif()
