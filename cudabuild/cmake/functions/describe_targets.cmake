# _cudabuild_describe_targets(<directory> <instrumented target>...)
#
# Writes the file, architectures, sources and objects of each instrumented target under the
# directory, and of each other library whose objects could end up inside one.
function(_cudabuild_describe_targets directory)
  get_property(targets DIRECTORY "${directory}" PROPERTY BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(type "${target}" TYPE)
    if(target IN_LIST ARGN)
      set(kind targets)
    elseif(type MATCHES "^(STATIC|OBJECT)_LIBRARY$")
      set(kind libraries)
    else()
      continue()
    endif()
    set(file "$<TARGET_FILE:${target}>")
    if(type STREQUAL "OBJECT_LIBRARY")
      set(file "")
    endif()
    string(JOIN "\n" description
      "$<TARGET_PROPERTY:${target},CUDA_ARCHITECTURES>" "${directory}"
      "$<TARGET_GENEX_EVAL:${target},$<TARGET_PROPERTY:${target},SOURCES>>"
      "$<JOIN:$<TARGET_OBJECTS:${target}>,\n>")
    file(GENERATE OUTPUT "${CMAKE_BINARY_DIR}/cudabuild.cache/${kind}/${target}-$<CONFIG>.txt"
         CONTENT "${file}\n${description}")
  endforeach()
  get_property(children DIRECTORY "${directory}" PROPERTY SUBDIRECTORIES)
  foreach(child IN LISTS children)
    _cudabuild_describe_targets("${child}" ${ARGN})
  endforeach()
endfunction()
