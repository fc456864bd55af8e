cmake_minimum_required(VERSION 3.16)
project(uav_follow)

option(INTERFACES_ONLY "Build the messages alone, for an environment that runs the source tree" OFF)

set(interface_packages builtin_interfaces geometry_msgs std_msgs)
foreach(package ament_cmake ament_cmake_python rosidl_default_generators ${interface_packages})
  find_package(${package} REQUIRED)
endforeach()

rosidl_generate_interfaces(${PROJECT_NAME}
  msg/Calibration.msg
  msg/DepthFit.msg
  msg/FollowPlan.msg
  msg/FollowStatus.msg
  msg/OperatorRequest.msg
  msg/PersonPosition.msg
  msg/PlaybackStatus.msg
  msg/Reason.msg
  msg/SharedFrame.msg
  msg/TargetBox.msg
  msg/TargetEstimate.msg
  srv/ControlPlayback.srv
  srv/SelectTarget.srv
  action/FollowPerson.action
  DEPENDENCIES ${interface_packages}
)

# CMake refuses to export an include directory inside the source tree, which is where .venv keeps NumPy's.
if(TARGET ${PROJECT_NAME}__rosidl_generator_py)
  set_property(TARGET ${PROJECT_NAME}__rosidl_generator_py PROPERTY INTERFACE_INCLUDE_DIRECTORIES "")
endif()

if(NOT INTERFACES_ONLY)
  # The generated package has the same name, so ament_python_install_package cannot be used. The source is
  # installed over the generated package, and its __init__.py must be copied even if the timestamps are equal.
  set(package_directory ${PYTHON_INSTALL_DIR}/${PROJECT_NAME})
  # --symlink-install creates all links before any install(CODE) runs, and replaces the generated link itself.
  if(NOT AMENT_CMAKE_SYMLINK_INSTALL)
    install(CODE "file(REMOVE \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${package_directory}/__init__.py\")")
  endif()
  install(DIRECTORY ${PROJECT_NAME}/ DESTINATION ${package_directory} PATTERN __pycache__ EXCLUDE)
  install(DIRECTORY config launch DESTINATION share/${PROJECT_NAME} PATTERN __pycache__ EXCLUDE)

  function(install_command name module destination)
    configure_file(cmake/command.in commands/${name} @ONLY)
    install(PROGRAMS ${PROJECT_BINARY_DIR}/commands/${name} DESTINATION ${destination})
  endfunction()

  find_package(Python3 REQUIRED COMPONENTS Interpreter)
  install_command(uav-follow uav_follow.cli.main bin)
  foreach(node camera console tracker geolocator depth people follow_controller recorder
      tracker_and_geolocator console_and_people)
    install_command(${node} uav_follow.ros.nodes.${node} lib/${PROJECT_NAME})
  endforeach()
  install_command(replay uav_follow.ros.replay.node lib/${PROJECT_NAME})
  install_command(sim uav_follow.ros.sim.node lib/${PROJECT_NAME})
  install_command(gazebo uav_follow.ros.sim.gazebo lib/${PROJECT_NAME})
endif()

if(BUILD_TESTING)
  find_package(ament_cmake_pytest REQUIRED)
  ament_add_pytest_test(tests test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} TIMEOUT 1800)
endif()

ament_export_dependencies(rosidl_default_runtime)
ament_package()
