rdmad_program(udp_baseline . rdmad_os rdmad_probe)
rdmad_program(message_clients clients rdmad_client rdmad_probe)
rdmad_program(directory_clients directory_clients rdmad_client rdmad_rpc)
rdmad_program(engine_cost engine rdmad_null_host)
set_target_properties(engine_cost udp_baseline message_clients directory_clients
                      PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/testbin)
