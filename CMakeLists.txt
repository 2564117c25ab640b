cmake_minimum_required(VERSION 3.24...4.1)
project(cudabuild LANGUAGES NONE)

if(NOT PROJECT_IS_TOP_LEVEL)
  # add_subdirectory() or FetchContent: the same functions and targets as find_package().
  include(cudabuild/cmake/cudabuildConfig.cmake)
  return()
endif()

install(DIRECTORY csrc DESTINATION cudabuild)
if(SKBUILD)
  install(FILES cudabuild/_startup/cudabuild.pth cudabuild/_startup/cudabuild.start
                cudabuild/_startup/_cudabuild_start.py DESTINATION .)
else()
  # In a wheel, scikit-build-core copies the package itself.
  install(DIRECTORY cudabuild DESTINATION . PATTERN __pycache__ EXCLUDE)
endif()
