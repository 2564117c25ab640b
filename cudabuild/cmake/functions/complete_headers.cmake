# _cudabuild_complete_headers()
#
# Adds CUDA's own headers to cudabuild::headers, so that a target without .cu files can use it.
function(_cudabuild_complete_headers)
  get_property(folders GLOBAL PROPERTY _cudabuild_cuda_headers)
  list(APPEND folders ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  if(NOT folders)
    _cudabuild_ask(headers CMAKE_CUDA_COMPILER)
    include("${CMAKE_BINARY_DIR}/cudabuild.cache/headers.cmake")
    set(folders ${_cudabuild_cuda_headers})
  endif()
  list(REMOVE_DUPLICATES folders)
  set_property(TARGET cudabuild::headers APPEND PROPERTY INTERFACE_INCLUDE_DIRECTORIES ${folders})
endfunction()
