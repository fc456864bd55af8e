# Builds a stub for an interface package that is missing. setup_environment.py copies this file
# next to the definitions from uav_follow/sources/bags/interfaces, and passes NAME and NEEDS.
cmake_minimum_required(VERSION 3.16)
project(${NAME})

foreach(package ament_cmake rosidl_default_generators ${NEEDS})
  find_package(${package} REQUIRED)
endforeach()

file(GLOB definitions RELATIVE ${PROJECT_SOURCE_DIR} msg/*.msg srv/*.srv)
rosidl_generate_interfaces(${PROJECT_NAME} ${definitions} DEPENDENCIES ${NEEDS})
ament_package()
