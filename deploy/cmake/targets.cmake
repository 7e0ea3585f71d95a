# One target per folder, made of every .cc file in it. What a folder may use is what it links.

function(rdmad_folder_sources result folder)
  file(GLOB sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/*.cc)
  set(${result} ${sources} PARENT_SCOPE)
endfunction()

# rdmad_library(NAME FOLDER [DEPENDENCY...])
function(rdmad_library name folder)
  rdmad_folder_sources(sources ${folder})
  if(sources)
    add_library(${name} STATIC ${sources})
    set(scope PUBLIC)
  else()
    add_library(${name} INTERFACE)
    set(scope INTERFACE)
  endif()
  target_include_directories(${name} ${scope} $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  target_link_libraries(${name} ${scope} ${ARGN})
endfunction()

# They can go into a shared object, and without interposition they inline as they would otherwise.
function(rdmad_position_independent)
  foreach(target ${ARGN})
    set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON)
    target_compile_options(${target} PRIVATE -fno-semantic-interposition)
  endforeach()
endfunction()

# The path of a message is many small functions, and -O2 leaves most of them as calls.
function(rdmad_inline_eagerly)
  foreach(target ${ARGN})
    if(NOT RDMAD_SANITIZER)
      target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O3>)
    endif()
  endforeach()
endfunction()

# rdmad_program(NAME FOLDER [DEPENDENCY...])
function(rdmad_program name folder)
  rdmad_folder_sources(sources ${folder})
  add_executable(${name} ${sources})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_definitions(${name} PRIVATE RDMAD_VERSION="${PROJECT_VERSION}")
  target_link_libraries(${name} PRIVATE ${ARGN})
endfunction()

# rdmad_unit_test(NAME [DEPENDENCY...]) builds the current folder and registers it with CTest.
function(rdmad_unit_test name)
  rdmad_program(${name} . ${ARGN} GTest::gmock GTest::gtest_main)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/testbin)
  # Test code builds far faster without optimisation. Suites that race or simulate ask for some.
  target_compile_options(${name} PRIVATE -O0)
  target_compile_definitions(${name} PRIVATE RDMAD_TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 120)
endfunction()
