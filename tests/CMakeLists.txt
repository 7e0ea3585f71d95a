find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

rdmad_library(rdmad_test_support support rdmad_device rdmad_os)

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt unit/*/CMakeLists.txt)
foreach(suite ${suites})
  get_filename_component(folder ${suite} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
