rdmad_library(rdmad_cli_support support rdmad_os CLI11::CLI11 protobuf::libprotobuf absl::cord
              absl::time)
rdmad_program(rdmactl . rdmad_cli_support rdmad_client rdmad_probe)
install(TARGETS rdmactl)
