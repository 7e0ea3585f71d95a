rdmad_folder_sources(sources .)
add_library(rdmad_c_objects OBJECT ${sources})
target_link_libraries(rdmad_c_objects PRIVATE rdmad_core)
target_compile_definitions(rdmad_c_objects PRIVATE RDMAD_VERSION="${RDMAD_VERSION}")
rdmad_position_independent(rdmad_c_objects)

# It needs only the standard libraries, so that any language can load it and a wheel can carry it.
add_library(rdmad_c SHARED $<TARGET_OBJECTS:rdmad_c_objects> $<TARGET_OBJECTS:rdmad_core_support>)
add_library(rdmad::c ALIAS rdmad_c)
target_include_directories(rdmad_c PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(rdmad_c PRIVATE rdmad_core)
target_link_options(rdmad_c PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                                    LINKER:--no-undefined LINKER:-z,nodelete)
set_target_properties(rdmad_c PROPERTIES SOVERSION 1 LINKER_LANGUAGE CXX EXPORT_NAME c
                                         LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
