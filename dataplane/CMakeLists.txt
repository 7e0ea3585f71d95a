rdmad_library(rdmad_rings rings)
rdmad_library(rdmad_base base absl::status absl::statusor absl::strings absl::str_format)
rdmad_library(rdmad_os os rdmad_base Threads::Threads)
rdmad_library(rdmad_address address rdmad_base absl::hash absl::random_random)
rdmad_library(rdmad_device device rdmad_address absl::function_ref)
rdmad_library(rdmad_soft device/soft rdmad_device rdmad_os absl::flat_hash_map PkgConfig::isal)
rdmad_library(rdmad_verbs device/verbs rdmad_device rdmad_os absl::flat_hash_map PkgConfig::ibverbs)
rdmad_library(rdmad_engine engine rdmad_rings rdmad_os rdmad_device absl::flat_hash_map absl::flat_hash_set)
rdmad_library(rdmad_probe probe rdmad_rings)

# As one unit, so that a datagram's way through the queues can be inlined.
set_target_properties(rdmad_engine PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
