cmake_minimum_required(VERSION 3.22)
project(shop LANGUAGES CXX)

include(FetchContent)
FetchContent_Declare(rdmad GIT_REPOSITORY ${URL} GIT_TAG main)
FetchContent_MakeAvailable(rdmad)
add_executable(echo echo.cc)
target_link_libraries(echo PRIVATE rdmad::client)

if(NOT TARGET rdmad::c)
  message(FATAL_ERROR "the documented target rdmad::c is missing")
endif()
