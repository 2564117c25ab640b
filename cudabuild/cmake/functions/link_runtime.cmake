# _cudabuild_link_runtime(<module>)
#
# Gives the module nanobind's library or that of FUNCTIONS, which all modules of one ABI share.
# It reads the answers to the question `needs` from its caller.
function(_cudabuild_link_runtime module)
  set(library "cudabuild-${_cudabuild_runtime_name}")
  if(NOT TARGET "${library}")
    add_library("${library}" OBJECT "${_cudabuild_runtime_source}")
    target_include_directories("${library}" PRIVATE ${_cudabuild_include_dirs} ${Python_INCLUDE_DIRS})
    target_link_libraries("${library}" PRIVATE cudabuild::headers)
    target_compile_options("${library}" PRIVATE ${_cudabuild_runtime_flags})
    target_compile_features("${library}" PRIVATE cxx_std_17)
    set_target_properties("${library}" PROPERTIES POSITION_INDEPENDENT_CODE ON _cudabuild_module ON)
    cudabuild_instrument("${library}")
  endif()
  target_link_libraries("${module}" PRIVATE "${library}")
endfunction()
