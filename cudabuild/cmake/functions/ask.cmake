# _cudabuild_ask(<question> [<variable>...])
#
# Runs configure.py, which answers in <binary dir>/cudabuild.cache/<question>.cmake.
# It sees the named variables and every CUDABUILD_* variable.
function(_cudabuild_ask question)
  get_cmake_property(names VARIABLES)
  list(FILTER names INCLUDE REGEX "^CUDABUILD_")
  list(APPEND names CMAKE_SOURCE_DIR CMAKE_BINARY_DIR ${ARGN})
  set(variables "")
  foreach(name IN LISTS names)
    string(HEX "${${name}}" value)  # so that no character needs quoting
    list(APPEND variables "${name}=${value}")
  endforeach()
  get_property(launch GLOBAL PROPERTY _cudabuild_launch)
  execute_process(
    COMMAND ${launch} integrations.cmake.configure ${question} "${CMAKE_BINARY_DIR}/cudabuild.cache"
            ${variables}
    WORKING_DIRECTORY "${CMAKE_BINARY_DIR}"
    RESULT_VARIABLE failed ERROR_VARIABLE said ERROR_STRIP_TRAILING_WHITESPACE)
  if(failed)
    # Indented, so that CMake does not wrap the lines.
    string(REPLACE "\n" "\n " said " ${said}")
    message(FATAL_ERROR "${said}")
  elseif(said)
    message(STATUS "${said}")
  endif()
endfunction()
