# _cudabuild_list_scripts()
#
# Has CMake's file API list the scripts that the configure reads, and the install rules.
function(_cudabuild_list_scripts)
  if(CMAKE_VERSION VERSION_GREATER_EQUAL 3.27)
    cmake_file_api(QUERY API_VERSION 1 CMAKEFILES 1 CODEMODEL 2)
    return()
  endif()
  # Older CMake reads queries only as it starts. The glob makes the first build configure again.
  set(folder "${CMAKE_BINARY_DIR}/.cmake/api/v1/query/client-cudabuild")
  file(GLOB queries CONFIGURE_DEPENDS "${folder}/*")
  if(NOT EXISTS "${folder}/codemodel-v2")
    file(WRITE "${folder}/cmakeFiles-v1" "")
    file(WRITE "${folder}/codemodel-v2" "")
  endif()
endfunction()
