# find_package(cudabuild CONFIG) gives:
#   cudabuild_enable_cuda()   cudabuild_add_module()   cudabuild_instrument()
#   cudabuild::headers, and, once a target is instrumented, cuda-report, cuda-check, cuda-baseline
#
# CMake holds no policy and parses nothing: the modules in integrations/cmake do.
# Names that start with _cudabuild are private.

if(CMAKE_VERSION VERSION_LESS 3.24)
  message(FATAL_ERROR "cudabuild needs CMake 3.24 or newer, and this is ${CMAKE_VERSION}")
endif()

cmake_policy(PUSH)
cmake_policy(VERSION 3.24...4.1)
foreach(_cudabuild_file IN ITEMS
        find_python ask add_targets wrap_link override_archs describe_targets list_scripts find_sources
        other_targets finalize enable_cuda instrument link_runtime add_module complete_headers
        install_stub)
  include("${CMAKE_CURRENT_LIST_DIR}/functions/${_cudabuild_file}.cmake")
endforeach()

_cudabuild_find_python("${CMAKE_CURRENT_LIST_DIR}")
_cudabuild_ask(settings)
include("${CMAKE_BINARY_DIR}/cudabuild.cache/settings.cmake")
if(EXISTS "${_cudabuild_root}/pyproject.toml")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${_cudabuild_root}/pyproject.toml")
endif()

if(_cudabuild_profile MATCHES "^(debug|lineinfo)$")
  # pybind11_add_module and `cmake --install --strip` both strip only if this names a program.
  set(CMAKE_STRIP "")
  if(PROJECT_NAME STREQUAL "cudabuild" AND NOT PROJECT_IS_TOP_LEVEL)
    set(CMAKE_STRIP "" PARENT_SCOPE)
  endif()
endif()

if(NOT TARGET cudabuild::headers)
  add_library(cudabuild::headers INTERFACE IMPORTED GLOBAL)
  set_target_properties(cudabuild::headers PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "${_cudabuild_include}"
    INTERFACE_LINK_LIBRARIES "${CMAKE_DL_LIBS}")
  # On the headers, since every source that shares an array must agree on it.
  if(_cudabuild_profile STREQUAL "debug")
    set_property(TARGET cudabuild::headers PROPERTY INTERFACE_COMPILE_DEFINITIONS CUDABUILD_CHECK_BOUNDS)
  endif()
  cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL _cudabuild_complete_headers)
endif()
cmake_policy(POP)
