cmake_minimum_required(VERSION 3.22)
project(shop LANGUAGES C)

find_package(rdmad 0.1 REQUIRED COMPONENTS c)
add_executable(ask ask.c)
target_link_libraries(ask PRIVATE rdmad::c)
