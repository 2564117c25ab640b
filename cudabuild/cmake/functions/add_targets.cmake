# _cudabuild_add_targets()
#
# Every build runs: cudabuild-begin, the instrumented targets, cudabuild-end, cudabuild-conclude.
function(_cudabuild_add_targets)
  get_property(launch GLOBAL PROPERTY _cudabuild_launch)
  set(workspace "${CMAKE_BINARY_DIR}/cudabuild.cache")
  if(NOT EXISTS "${workspace}/stamp")
    file(WRITE "${workspace}/stamp" "")
  endif()
  # The colon keeps an empty configuration from vanishing as an argument.
  set(where "${workspace}" ":$<CONFIG>" VERBATIM WORKING_DIRECTORY "${CMAKE_SOURCE_DIR}")
  add_custom_target(cudabuild-begin COMMAND ${launch} integrations.cmake.steps begin ${where}
    BYPRODUCTS "${workspace}/stamp" COMMENT "cudabuild: looking for changes")
  add_custom_target(cudabuild-end COMMAND ${launch} integrations.cmake.steps end ${where}
    COMMENT "cudabuild: writing report.json")
  # On its own, so that `check = true` cannot stop cuda-baseline from accepting a change.
  add_custom_target(cudabuild-conclude ALL COMMAND ${launch} integrations.cmake.steps conclude ${where}
    COMMENT "cudabuild: concluding")
  add_dependencies(cudabuild-conclude cudabuild-end)
  # scikit-build-core can build single targets and install them; a gate that was asked for runs.
  set(command "")
  foreach(word IN LISTS launch ITEMS integrations.cmake.steps install "${workspace}" ":$<CONFIG>")
    string(APPEND command " [==[${word}]==]")
  endforeach()
  install(CODE "execute_process(COMMAND${command} COMMAND_ERROR_IS_FATAL ANY)" ALL_COMPONENTS)
  foreach(step IN ITEMS report check baseline)
    add_custom_target(cuda-${step} COMMAND ${launch} integrations.cmake.steps ${step} ${where}
      COMMENT "cudabuild ${step}")
    add_dependencies(cuda-${step} cudabuild-end)
  endforeach()
endfunction()
