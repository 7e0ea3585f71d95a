rdmad_unit_test(rings_test rdmad_rings rdmad_os rapidcheck)
target_compile_options(rings_test PRIVATE -O1)
