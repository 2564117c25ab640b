# cudabuild_instrument(<target>...)
#
# Gives each target flag policy, reports and the gate. Its architectures and compiler launcher
# stay its own. Call it anywhere after the target exists; a second call changes nothing.
function(cudabuild_instrument)
  if(ARGC EQUAL 0)  # a target may be named n or off, which if() takes for false
    message(FATAL_ERROR "cudabuild_instrument() names no target.\n  fix: name a CUDA target")
  endif()
  if(NOT CMAKE_GENERATOR MATCHES "Ninja|Unix Makefiles")
    message(FATAL_ERROR "cudabuild cannot see the compiles of ${CMAKE_GENERATOR}.\n"
                        "  fix: use Ninja, Ninja Multi-Config or Unix Makefiles")
  endif()
  foreach(target IN LISTS ARGN)
    if(NOT TARGET "${target}")
      message(FATAL_ERROR "cudabuild_instrument(${target}): there is no such target.\n"
                          "  fix: call it after add_library() or add_executable()")
    endif()
    get_target_property(aliased "${target}" ALIASED_TARGET)
    if(NOT aliased MATCHES "-NOTFOUND$")
      set(target "${aliased}")
    endif()
    get_target_property(type "${target}" TYPE)
    get_target_property(imported "${target}" IMPORTED)
    if(imported OR type MATCHES "INTERFACE_LIBRARY|UTILITY")
      message(FATAL_ERROR "cudabuild_instrument(${target}): this target compiles nothing.\n"
                          "  fix: name the target that has the .cu sources")
    endif()
    get_property(targets GLOBAL PROPERTY _cudabuild_targets)
    if("${targets}" STREQUAL "")
      # At the very end, when every source, launcher and setting is known.
      cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL _cudabuild_finalize)
    endif()
    if(NOT target IN_LIST targets)
      set_property(GLOBAL APPEND PROPERTY _cudabuild_targets "${target}")
      # CUDA may be enabled in this directory alone.
      foreach(name IN ITEMS CMAKE_CUDA_COMPILER CMAKE_CUDA_HOST_COMPILER CMAKE_CXX_COMPILER)
        if(${name})
          set_property(GLOBAL PROPERTY _cudabuild_${name} "${${name}}")
        endif()
      endforeach()
    endif()
  endforeach()
endfunction()
