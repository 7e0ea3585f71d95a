rdmad_unit_test(sdk_test rdmad_client)
add_dependencies(sdk_test rdmad)
target_compile_definitions(sdk_test PRIVATE RDMAD_PROGRAM="$<TARGET_FILE:rdmad>")
