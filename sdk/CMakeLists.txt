add_subdirectory(c)

rdmad_library(rdmad_client cpp rdmad_c rdmad_proto rdmad_rings rdmad_os rdmad_address rdmad_tls
              absl::flat_hash_map absl::time)
# The manual offers "tls/connection.h".
target_include_directories(rdmad_client PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/cpp/include>
                                               $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/common>)
target_compile_features(rdmad_client PUBLIC cxx_std_20)
add_library(rdmad::client ALIAS rdmad_client)
add_library(rdmad::rdmad ALIAS rdmad_client)

# The static libraries of the C++ SDK, in the order of linking.
set(archives rdmad_client rdmad_proto rdmad_tls rdmad_address rdmad_os rdmad_rings rdmad_base)
# They can go into a shared object, and without interposition they inline as they would otherwise.
foreach(archive ${archives})
  set_target_properties(${archive} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_compile_options(${archive} PRIVATE -fno-semantic-interposition)
endforeach()

if(PROJECT_IS_TOP_LEVEL)
  add_subdirectory(python)
  include(${PROJECT_SOURCE_DIR}/cmake/install_sdk.cmake)
  rdmad_install_sdk(${archives})
endif()
