rdmad_library(rdmad_directory directory rdmad_address absl::flat_hash_map spdlog::spdlog)
rdmad_library(rdmad_resources resources rdmad_engine rdmad_device spdlog::spdlog)
rdmad_library(rdmad_rpc rpc rdmad_proto rdmad_resources rdmad_directory gRPC::grpc++_reflection)
