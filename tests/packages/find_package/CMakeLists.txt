cmake_minimum_required(VERSION 3.22)
project(shop LANGUAGES CXX)

find_package(rdmad 0.1 REQUIRED)
add_executable(echo echo.cc)
target_link_libraries(echo PRIVATE rdmad::client)

get_target_property(aliased rdmad::rdmad ALIASED_TARGET)
if(NOT aliased STREQUAL rdmad::client OR NOT TARGET rdmad::c)
  message(FATAL_ERROR "a documented target is missing")
endif()
