rdmad_library(rdmad_runtime runtime rdmad_os absl::cleanup absl::time spdlog::spdlog PkgConfig::libevent)
rdmad_library(rdmad_directory directory rdmad_runtime rdmad_config absl::flat_hash_map)
rdmad_library(rdmad_embedded directory/embedded rdmad_directory)
add_subdirectory(directory/etcd)
rdmad_library(rdmad_access access rdmad_directory rdmad_tls)
rdmad_library(rdmad_peer_rpc peer_rpc rdmad_directory rdmad_proto)

rdmad_library(rdmad_ports ports rdmad_runtime rdmad_engine rdmad_access)
rdmad_library(rdmad_rc rc rdmad_ports OpenSSL::Crypto)
rdmad_library(rdmad_routing routing rdmad_rc)
rdmad_library(rdmad_objects objects rdmad_routing)
rdmad_library(rdmad_endpoints endpoints rdmad_objects rdmad_probe)
rdmad_library(rdmad_declared declared rdmad_endpoints)
rdmad_library(rdmad_monitor monitor rdmad_objects rdmad_probe PkgConfig::prometheus)
rdmad_library(rdmad_fabric fabric rdmad_endpoints rdmad_peer_rpc)

rdmad_library(rdmad_rpc_support rpc/support rdmad_proto rdmad_endpoints)
rdmad_library(rdmad_remote directory/remote rdmad_rpc_support)
rdmad_library(rdmad_gateway gateway rdmad_rpc_support rdmad_core)
rdmad_library(rdmad_rpc rpc rdmad_gateway rdmad_fabric rdmad_doctor rdmad_monitor rdmad_embedded
              rdmad_remote rdmad_etcd gRPC::grpc++_reflection)

rdmad_program(rdmad . rdmad_rpc rdmad_declared rdmad_soft rdmad_selection rdmad_health_description
              CLI11::CLI11)
rdmad_folder_sources(config_sources config)
rdmad_folder_sources(handover_sources handover)
target_sources(rdmad PRIVATE ${config_sources} ${handover_sources})
target_link_libraries(rdmad PRIVATE PkgConfig::systemd PkgConfig::isal absl::failure_signal_handler absl::synchronization)
install(TARGETS rdmad)
