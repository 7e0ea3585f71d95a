rdmad_program(udp_baseline . rdmad_os rdmad_probe)
set_target_properties(udp_baseline PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/testbin)
