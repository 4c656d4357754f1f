# Installs BUILD, moves the result to PREFIX, and checks that it does not lead back to where it
# came from. PREFIX's parent folder is emptied first.
if(NOT PREFIX MATCHES "/scratch/[^/]+$")
  message(FATAL_ERROR "PREFIX must lie in a folder named scratch, but is '${PREFIX}'")
endif()
cmake_path(GET PREFIX PARENT_PATH scratch)
file(REMOVE_RECURSE ${scratch})

execute_process(COMMAND ${CMAKE_COMMAND} --install ${BUILD} --config "${CONFIG}"
                        --prefix ${scratch}/first OUTPUT_QUIET COMMAND_ERROR_IS_FATAL ANY)
file(RENAME ${scratch}/first ${PREFIX})

file(GLOB_RECURSE package_files ${PREFIX}/*.cmake)
if(NOT package_files)
  message(FATAL_ERROR "No CMake package was installed")
endif()
foreach(file IN LISTS package_files)
  file(READ ${file} text)
  foreach(folder IN ITEMS ${SOURCE}/ ${BUILD}/)
    string(FIND "${text}" ${folder} position)
    if(position GREATER_EQUAL 0)
      message(FATAL_ERROR "${file} refers to ${folder}")
    endif()
  endforeach()
endforeach()
