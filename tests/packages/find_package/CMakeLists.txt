cmake_minimum_required(VERSION 3.22)
project(shop LANGUAGES CXX)

find_package(rdmad 0.1 REQUIRED)
add_executable(echo echo.cc)
target_link_libraries(echo PRIVATE rdmad::client)

if(NOT TARGET rdmad::c)
  message(FATAL_ERROR "the documented target rdmad::c is missing")
endif()
