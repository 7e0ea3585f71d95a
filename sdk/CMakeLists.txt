rdmad_library(rdmad_client cpp rdmad_proto rdmad_rings rdmad_os rdmad_address rdmad_tls
              absl::flat_hash_map absl::time)
target_include_directories(rdmad_client PUBLIC cpp/include)

add_executable(rdmad_example_echo cpp/examples/echo.cc)
target_link_libraries(rdmad_example_echo PRIVATE rdmad_client)
