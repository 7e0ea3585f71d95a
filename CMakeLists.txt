cmake_minimum_required(VERSION 3.22)
project(rdmad VERSION 0.1.0 LANGUAGES C CXX)

option(RDMAD_BUILD_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})
set(RDMAD_SANITIZER "" CACHE STRING "Value for -fsanitize=")

# Each target is one unit: that halves the build, and lets a datagram's way through the engine inline.
option(CMAKE_UNITY_BUILD "Compile each target as one unit" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -fstack-protector-strong)
add_link_options(-Wl,--as-needed)
if(RDMAD_SANITIZER)
  add_compile_options(-fsanitize=${RDMAD_SANITIZER} -fno-sanitize-recover=all -g -O1 -UNDEBUG)
  # ThreadSanitizer does not model the fences of arming; the rings' race tests cover those.
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)
  add_link_options(-fsanitize=${RDMAD_SANITIZER})
endif()

include(GNUInstallDirs)
include(cmake/dependencies.cmake)
include(cmake/targets.cmake)

add_subdirectory(proto)
add_subdirectory(dataplane)
add_subdirectory(tls)
add_subdirectory(server)
add_subdirectory(sdk)
add_subdirectory(cli)
add_subdirectory(deploy)
if(RDMAD_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
