# find_package(rdmad [COMPONENTS c client]) gives rdmad::c and rdmad::client. The component c alone
# needs no other package.
include(CMakeFindDependencyMacro)

include("${CMAKE_CURRENT_LIST_DIR}/c-targets.cmake")
set(rdmad_c_FOUND TRUE)

if(NOT rdmad_FIND_COMPONENTS OR "client" IN_LIST rdmad_FIND_COMPONENTS)
  find_dependency(Threads)
  find_dependency(absl)
  # Protobuf's own package knows what it needs of Abseil. Debian's Protobuf has none.
  find_package(Protobuf CONFIG QUIET)
  if(NOT Protobuf_FOUND)
    find_dependency(Protobuf)
  endif()
  find_dependency(gRPC)
  find_dependency(OpenSSL 3)
  include("${CMAKE_CURRENT_LIST_DIR}/client-targets.cmake")
  set(rdmad_client_FOUND TRUE)
endif()

foreach(_rdmad_component ${rdmad_FIND_COMPONENTS})
  if(rdmad_FIND_REQUIRED_${_rdmad_component} AND NOT rdmad_${_rdmad_component}_FOUND)
    set(rdmad_FOUND FALSE)
    set(rdmad_NOT_FOUND_MESSAGE "there is no component ${_rdmad_component}; ask for c or client")
  endif()
endforeach()
