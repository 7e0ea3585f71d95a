rdmad_unit_test(libfabric_test rdmad_client PkgConfig::fabric)
add_dependencies(libfabric_test rdmad rdmad-fi)
target_compile_definitions(libfabric_test PRIVATE RDMAD_PROGRAM="$<TARGET_FILE:rdmad>"
                                                  RDMAD_PROVIDER_PATH="$<TARGET_FILE_DIR:rdmad-fi>")
