set(wire ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${wire})
set(outputs ${wire}/server/directory/etcd/wire.pb.cc ${wire}/server/directory/etcd/wire.pb.h)
add_custom_command(
  OUTPUT ${outputs}
  COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --cpp_out=${wire} server/directory/etcd/wire.proto
  DEPENDS wire.proto)
add_custom_target(rdmad_etcd_wire_sources DEPENDS ${outputs})
add_dependencies(rdmad_proto_sources rdmad_etcd_wire_sources)

add_library(rdmad_etcd_wire STATIC ${outputs})
add_dependencies(rdmad_etcd_wire rdmad_etcd_wire_sources)
target_include_directories(rdmad_etcd_wire SYSTEM PUBLIC ${wire})
target_link_libraries(rdmad_etcd_wire PUBLIC protobuf::libprotobuf)
target_compile_options(rdmad_etcd_wire PRIVATE -w -O1)
set_target_properties(rdmad_etcd_wire PROPERTIES UNITY_BUILD OFF)

rdmad_library(rdmad_etcd . rdmad_etcd_wire rdmad_directory rdmad_tls)
