if(NOT PLAIT_CPU)
  return()
endif()

find_package(OpenMP REQUIRED)
find_package(hwy REQUIRED)

plait_add_test_program(kernels plait::kernels hwy::hwy OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
target_sources(kernels-tests PRIVATE ../support/allocations.cc)
target_include_directories(kernels-tests PRIVATE ${PROJECT_SOURCE_DIR}/lib/kernels/src)

# Finite differences run each reference thousands of times.
file(GLOB references ops/*.cc)
set_source_files_properties(${references} harness/array.cc harness/expected.cc harness/guarded.cc
                            harness/randomness.cc PROPERTIES COMPILE_OPTIONS -O1)

file(
  GENERATE
  OUTPUT entries.cmake
  CONTENT "set(program \"$<TARGET_FILE:kernels-tests>\")
include(\"${CMAKE_CURRENT_SOURCE_DIR}/entries.cmake\")\n")
set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES ${CMAKE_CURRENT_BINARY_DIR}/entries.cmake)
