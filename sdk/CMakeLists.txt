# It links nothing but the standard libraries. Whoever uses it adds common/os/spin_wait.cc and
# common/rings/entries.cc, or the libraries that have those.
rdmad_library(rdmad_core core)
target_include_directories(rdmad_core PUBLIC c/include)
rdmad_position_independent(rdmad_core)
# The path of a message is many small functions, and -O2 leaves most of them as calls.
if(NOT RDMAD_SANITIZER)
  target_compile_options(rdmad_core PRIVATE $<$<CONFIG:Release>:-O3>)
endif()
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

if(PROJECT_IS_TOP_LEVEL)
  add_subdirectory(python)
  include(${PROJECT_SOURCE_DIR}/deploy/cmake/install_sdk.cmake)
  rdmad_install_sdk(${archives})
endif()
