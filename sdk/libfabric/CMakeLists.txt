rdmad_library(rdmad_core_async ../core/async rdmad_core)
rdmad_folder_sources(sources .)
# libfabric loads the files whose names end in "fi.so".
add_library(rdmad-fi MODULE ${sources})
target_link_libraries(rdmad-fi PRIVATE rdmad_core_async rdmad_core_support PkgConfig::fabric)
target_compile_definitions(rdmad-fi PRIVATE RDMAD_MAJOR=${PROJECT_VERSION_MAJOR} RDMAD_MINOR=${PROJECT_VERSION_MINOR})
rdmad_position_independent(rdmad_core_async rdmad-fi)
rdmad_inline_eagerly(rdmad_core_async rdmad-fi)
# It must stay mapped, since the core's thread outlasts libfabric.
target_link_options(rdmad-fi PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                                     LINKER:--no-undefined LINKER:-z,nodelete LINKER:--gc-sections)
if(NOT RDMAD_SANITIZER)
  # Every libfabric program loads it, also one in C, and one that brings an older C++ library.
  target_link_options(rdmad-fi PRIVATE -static-libstdc++)
endif()
set_target_properties(rdmad-fi PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
                                          LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
