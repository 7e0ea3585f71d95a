# rdmad_example(NAME [LIBRARY...]) builds cpp/NAME.cc as rdmad_example_NAME.
function(rdmad_example name)
  add_executable(rdmad_example_${name} cpp/${name}.cc)
  target_link_libraries(rdmad_example_${name} PRIVATE rdmad_client ${ARGN})
  target_compile_options(rdmad_example_${name} PRIVATE -O0)  # Nothing times them.
endfunction()

add_executable(rdmad_example_c_echo c/echo.c)
target_link_libraries(rdmad_example_c_echo PRIVATE rdmad_c)

rdmad_example(echo)
rdmad_example(echo_server)
rdmad_example(cache)
rdmad_example(rc_write PkgConfig::ibverbs)
rdmad_example(fabric PkgConfig::fabric)
