# cudabuild_add_module(<name> [RDC] [LTO] <source>...)
#
# An instrumented pybind11 extension module with the CUDA runtime linked statically.
# RDC allows device calls across files; LTO also optimises across them.
function(cudabuild_add_module name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "RDC;LTO" "" "")
  if(NOT CMAKE_CUDA_COMPILER_LOADED)
    message(FATAL_ERROR "cudabuild_add_module(${name}): CUDA is not enabled.\n"
                        "  fix: call cudabuild_enable_cuda() first")
  endif()
  include("${CMAKE_BINARY_DIR}/cudabuild.cache/settings.cmake")
  if(_cudabuild_archs_declared AND NOT _cudabuild_archs_override
     AND NOT CMAKE_CUDA_ARCHITECTURES STREQUAL _cudabuild_archs)
    message(FATAL_ERROR "cudabuild_add_module(${name}): the architectures are set twice: by archs "
                        "in pyproject.toml, and by CMAKE_CUDA_ARCHITECTURES.\n  fix: keep one of them")
  endif()
  if(NOT DEFINED Python_EXECUTABLE)
    set(Python_EXECUTABLE "${_cudabuild_interpreter}")
  endif()
  find_package(Python 3.8 REQUIRED COMPONENTS Interpreter Development.Module)
  Python_add_library("${name}" MODULE WITH_SOABI ${arg_UNPARSED_ARGUMENTS})
  target_link_libraries("${name}" PRIVATE cudabuild::headers)
  if(TARGET pybind11::headers)
    target_link_libraries("${name}" PRIVATE pybind11::headers)
  else()
    target_include_directories("${name}" PRIVATE "${_cudabuild_pybind11_include}")
  endif()
  # So that .cpp files can include CUDA's headers too, as they can under setuptools.
  target_include_directories("${name}" SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  target_compile_features("${name}" PRIVATE cxx_std_17 cuda_std_17)
  # The device link always runs: -rdc can also arrive as a raw flag or in a static library.
  set_target_properties("${name}" PROPERTIES _cudabuild_module ON _cudabuild_lto ${arg_LTO}
                                             CUDA_RESOLVE_DEVICE_SYMBOLS ON)
  if(arg_RDC OR arg_LTO)
    set_target_properties("${name}" PROPERTIES CUDA_SEPARABLE_COMPILATION ON)
  endif()
  cudabuild_instrument("${name}")
endfunction()
