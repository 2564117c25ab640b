# cudabuild_enable_cuda()
#
# Chooses nvcc, its host compiler and the architectures from cudabuild's settings, and enables
# the CUDA language. A macro, because CMake enables languages only at file scope.
macro(cudabuild_enable_cuda)
  get_property(_cudabuild_enabled GLOBAL PROPERTY _cudabuild_enabled)
  if(NOT CMAKE_CUDA_COMPILER_LOADED)
    _cudabuild_enable_cuda_here()
  elseif(NOT _cudabuild_enabled)
    message(FATAL_ERROR
      "cudabuild: CUDA was enabled before cudabuild_enable_cuda(), so nvcc is already chosen.\n"
      "  fix: take CUDA out of project() and enable_language(), or drop this call")
  endif()
endmacro()

macro(_cudabuild_enable_cuda_here)
  if(NOT _cudabuild_enabled)
    enable_language(CXX)
    _cudabuild_ask(toolchain CMAKE_CUDA_COMPILER CMAKE_CUDA_HOST_COMPILER CMAKE_CXX_COMPILER
                   CMAKE_CXX_COMPILER_ARG1 CMAKE_CUDA_FLAGS CMAKE_CUDA_FLAGS_INIT
                   CMAKE_CUDA_ARCHITECTURES CMAKE_PREFIX_PATH Torch_DIR)
    set_property(GLOBAL PROPERTY _cudabuild_enabled ON)
  endif()
  include("${CMAKE_BINARY_DIR}/cudabuild.cache/toolchain.cmake")
  set(CMAKE_CUDA_COMPILER "${_cudabuild_nvcc}" CACHE FILEPATH "CUDA compiler")
  if(_cudabuild_host)
    set(CMAKE_CUDA_HOST_COMPILER "${_cudabuild_host}")
  endif()

  # The 13.0 wheel's nvcc looks in lib64 for what it keeps in lib.
  set(_cudabuild_library_path "$ENV{LIBRARY_PATH}")
  string(JOIN ":" _cudabuild_joined ${_cudabuild_library_dirs} ${_cudabuild_library_path})
  set(ENV{LIBRARY_PATH} "${_cudabuild_joined}")
  # Older CMake refuses suffixes such as 90a while it tests the compiler, and takes them later.
  set(CMAKE_CUDA_ARCHITECTURES "${_cudabuild_probe_arch}")
  if(_cudabuild_replaces_flags)
    set(CMAKE_CUDA_FLAGS "${_cudabuild_flags}")
  endif()
  enable_language(CUDA)
  if(_cudabuild_replaces_flags)  # the first configure resets it from the cache
    set(CMAKE_CUDA_FLAGS "${_cudabuild_flags}")
  endif()
  set(CMAKE_CUDA_ARCHITECTURES "${_cudabuild_archs}")
  set(ENV{LIBRARY_PATH} "${_cudabuild_library_path}")
  set_property(GLOBAL PROPERTY _cudabuild_cuda_headers ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})

  # For find_package(CUDAToolkit): the wheels have only versioned libraries, and no driver stub.
  foreach(_cudabuild_name _cudabuild_file IN ZIP_LISTS _cudabuild_library_names _cudabuild_library_files)
    set(CUDA_${_cudabuild_name}_LIBRARY "${_cudabuild_file}")
    if(_cudabuild_name STREQUAL "cudart")
      set(CUDA_CUDART "${_cudabuild_file}")
    endif()
  endforeach()
  # For find_package(Torch), which asks the older FindCUDA first.
  if(_cudabuild_whole_toolkit AND NOT CUDA_TOOLKIT_ROOT_DIR)
    set(CUDA_TOOLKIT_ROOT_DIR "${_cudabuild_whole_toolkit}")
  endif()
  if(NOT _cudabuild_has_stub AND NOT TARGET CUDA::cuda_driver)
    # By name, so that the link finds an installed driver, or says what to install.
    add_library(CUDA::cuda_driver INTERFACE IMPORTED)
    set_target_properties(CUDA::cuda_driver PROPERTIES INTERFACE_LINK_LIBRARIES cuda)
  endif()
endmacro()
