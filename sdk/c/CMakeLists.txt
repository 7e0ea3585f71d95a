# It needs only the standard libraries, so that any language can load it and a wheel can carry it.
rdmad_folder_sources(sources .)
set(root ${CMAKE_CURRENT_SOURCE_DIR}/../..)
add_library(rdmad_c_objects OBJECT ${sources})
target_include_directories(rdmad_c_objects PRIVATE ${root} include)
target_compile_options(rdmad_c_objects PRIVATE -fno-semantic-interposition)
set_target_properties(rdmad_c_objects PROPERTIES POSITION_INDEPENDENT_CODE ON)

add_library(rdmad_c SHARED $<TARGET_OBJECTS:rdmad_c_objects> ${root}/common/os/spin_wait.cc
                           ${root}/common/rings/entries.cc)
add_library(rdmad::c ALIAS rdmad_c)
target_include_directories(rdmad_c PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> PRIVATE ${root})
target_link_options(rdmad_c PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                                    LINKER:--no-undefined LINKER:-z,nodelete)
set_target_properties(rdmad_c PROPERTIES SOVERSION 1 LINKER_LANGUAGE CXX EXPORT_NAME c
                                         LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
