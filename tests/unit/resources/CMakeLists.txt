rdmad_unit_test(resources_test rdmad_endpoints rdmad_verbs rdmad_test_support)
target_sources(resources_test PRIVATE ${PROJECT_SOURCE_DIR}/server/device_selection.cc)
