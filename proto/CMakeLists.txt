file(GLOB protos CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} rdmad/v1/*.proto)

foreach(proto ${protos})
  string(REGEX REPLACE "\\.proto$" "" stem ${CMAKE_CURRENT_BINARY_DIR}/${proto})
  set(outputs ${stem}.pb.cc ${stem}.pb.h ${stem}.grpc.pb.cc ${stem}.grpc.pb.h)
  add_custom_command(
    OUTPUT ${outputs}
    COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=. --grpc_out=.
            --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin> ${proto}
    DEPENDS ${protos})
  # The files of messages reuse local names; those of services do not.
  set_source_files_properties(${stem}.pb.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  list(APPEND generated ${outputs})
endforeach()

add_custom_target(rdmad_proto_sources DEPENDS ${generated})
add_library(rdmad_proto STATIC ${generated})
add_dependencies(rdmad_proto rdmad_proto_sources)
target_include_directories(rdmad_proto SYSTEM PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}>)
target_link_libraries(rdmad_proto PUBLIC gRPC::grpc++ protobuf::libprotobuf)
target_compile_options(rdmad_proto PRIVATE -w $<$<CONFIG:Release,RelWithDebInfo>:-O1>)

if(RDMAD_BUILD_DAEMON)
  set(health grpc/health/v1/health)
  add_custom_command(
    OUTPUT ${health}.pb.cc ${health}.pb.h
    COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=. ${health}.proto
    DEPENDS ${health}.proto)
  # Nothing calls it, so the linker would leave it out of a static library.
  add_library(rdmad_health_description OBJECT ${CMAKE_CURRENT_BINARY_DIR}/${health}.pb.cc)
  target_include_directories(rdmad_health_description SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(rdmad_health_description PRIVATE protobuf::libprotobuf)
  target_compile_options(rdmad_health_description PRIVATE -w)
  set_target_properties(rdmad_health_description PROPERTIES UNITY_BUILD OFF)
endif()
