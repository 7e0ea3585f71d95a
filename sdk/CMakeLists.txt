# It links nothing but the standard libraries. Whoever uses it adds rdmad_core_support, or the
# libraries that have those two files.
rdmad_library(rdmad_core core)
target_include_directories(rdmad_core PUBLIC c/include)
add_library(rdmad_core_support OBJECT ../common/os/spin_wait.cc ../common/rings/entries.cc)
target_include_directories(rdmad_core_support PRIVATE ${PROJECT_SOURCE_DIR})
rdmad_position_independent(rdmad_core rdmad_core_support)
rdmad_inline_eagerly(rdmad_core)
add_subdirectory(c)

rdmad_library(rdmad_client cpp rdmad_c rdmad_proto rdmad_rings rdmad_os rdmad_address rdmad_tls
              absl::flat_hash_map absl::time)
# The manual offers "tls/connection.h".
target_include_directories(rdmad_client PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/cpp/include>
                                               $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/common>)
target_compile_features(rdmad_client PUBLIC cxx_std_20)
add_library(rdmad::client ALIAS rdmad_client)

# The static libraries of the C++ SDK, in the order of linking.
set(archives rdmad_client rdmad_proto rdmad_tls rdmad_address rdmad_os rdmad_rings rdmad_base)
rdmad_position_independent(${archives})

if(TARGET PkgConfig::fabric)
  add_subdirectory(libfabric)
endif()
if(PROJECT_IS_TOP_LEVEL)
  add_subdirectory(python)
  include(${PROJECT_SOURCE_DIR}/deploy/cmake/install_sdk.cmake)
  rdmad_install_sdk(${archives})
endif()
