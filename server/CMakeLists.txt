rdmad_library(rdmad_directory directory rdmad_address absl::flat_hash_map spdlog::spdlog)
rdmad_library(rdmad_resources resources rdmad_engine rdmad_device spdlog::spdlog)
rdmad_library(rdmad_endpoints endpoints rdmad_resources rdmad_directory rdmad_probe)
rdmad_library(rdmad_access access rdmad_directory rdmad_tls)
rdmad_library(rdmad_config config rdmad_access tomlplusplus::tomlplusplus)
rdmad_library(rdmad_rpc rpc rdmad_proto rdmad_endpoints gRPC::grpc++_reflection)

rdmad_program(rdmad . rdmad_rpc rdmad_soft rdmad_verbs CLI11::CLI11 absl::cleanup)
install(TARGETS rdmad)
