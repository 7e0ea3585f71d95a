rdmad_library(rdmad_directory directory rdmad_address absl::flat_hash_map spdlog::spdlog)
