# _cudabuild_install_stub(<module>)
#
# Installs a module's .pyi file wherever the project installs the module. It must be called after
# the project's own install() calls, since it reads what they have installed.
function(_cudabuild_install_stub module)
  install(CODE "
    set(name [==[$<TARGET_FILE_NAME:${module}>]==])
    set(stub [==[${CMAKE_BINARY_DIR}/cudabuild.cache/bindings/${module}/${module}.pyi]==])
    foreach(installed IN LISTS CMAKE_INSTALL_MANIFEST_FILES)
      cmake_path(GET installed FILENAME its_name)
      cmake_path(GET installed PARENT_PATH folder)
      if(its_name STREQUAL name AND EXISTS \"\${stub}\")
        file(INSTALL \"\${stub}\" DESTINATION \"\${folder}\")
      endif()
    endforeach()" ALL_COMPONENTS)
endfunction()
