if(NOT PLAIT_CLI)
  return()
endif()

plait_add_test_program(cli plait::io nlohmann_json::nlohmann_json)
add_dependencies(cli-tests plait)
target_compile_definitions(cli-tests PRIVATE PLAIT_CPU=$<BOOL:${PLAIT_CPU}>)

# Runs the tests that `filter` chooses against `program`.
function(add_cli_test name program filter)
  add_test(NAME ${name} COMMAND cli-tests ${filter})
  set_property(TEST ${name} PROPERTY ENVIRONMENT PLAIT_PROGRAM=$<TARGET_FILE:${program}>
                                     PLAIT_DOCS=${PROJECT_SOURCE_DIR}/docs ${ARGN})
endfunction()

if(PLAIT_CPU)
  add_cli_test(cli plait --test-suite-exclude=cuda,no-gpu)
endif()

add_cli_test(cli-no-gpu plait --test-suite=no-gpu CUDA_VISIBLE_DEVICES=-1)

if(PLAIT_CUDA)
  if(PLAIT_TEST_GPU)
    add_cli_test(cli-cuda plait --test-suite=cuda)
  else()
    add_dependencies(cli-tests plait-emulated)
    add_cli_test(cli-cuda plait-emulated --test-suite=cuda)
  endif()
  set_tests_properties(cli-cuda cli-no-gpu PROPERTIES LABELS cuda)
endif()
