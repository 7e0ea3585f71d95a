# Lays out the package in build/python, for PYTHONPATH and for the wheel. The sources are links, so
# that an edit needs no build.
set(tree ${PROJECT_BINARY_DIR}/python)

file(GLOB_RECURSE laid_out ${tree}/*)
foreach(path ${laid_out})
  if(NOT EXISTS ${path})  # A link to a source that has gone.
    file(REMOVE ${path})
  endif()
endforeach()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     rdmad/*.py rdmad/*.pyi rdmad/*.typed)
foreach(source ${sources})
  get_filename_component(folder ${tree}/${source} DIRECTORY)
  file(MAKE_DIRECTORY ${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${source} ${tree}/${source} SYMBOLIC)
endforeach()

file(GLOB protos CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/proto/rdmad/v1/*.proto)
list(TRANSFORM protos REPLACE ".*/(.*)\\.proto$" "${tree}/rdmad/v1/\\1_pb2.py" OUTPUT_VARIABLE modules)
list(TRANSFORM modules APPEND i OUTPUT_VARIABLE stubs)
add_custom_command(
  OUTPUT ${modules} ${stubs}
  COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR}/proto --python_out=${tree} --pyi_out=${tree} ${protos}
  DEPENDS ${protos})
add_custom_target(rdmad_python_sources DEPENDS ${modules} ${stubs})

add_custom_command(
  OUTPUT ${tree}/rdmad/librdmad_c.so
  COMMAND ${CMAKE_COMMAND} -E create_symlink $<TARGET_FILE:rdmad_c> ${tree}/rdmad/librdmad_c.so
  DEPENDS rdmad_c)
if(RDMAD_BUILD_TESTS)
  set(by_default ALL)
endif()
add_custom_target(rdmad_python ${by_default} DEPENDS ${tree}/rdmad/librdmad_c.so)
add_dependencies(rdmad_python rdmad_python_sources)
