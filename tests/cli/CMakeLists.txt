if(NOT PLAIT_CLI OR NOT PLAIT_CPU)
  return()
endif()

plait_add_test_program(cli plait::io nlohmann_json::nlohmann_json)
add_dependencies(cli-tests plait)
add_test(NAME cli COMMAND cli-tests)
set_tests_properties(
  cli PROPERTIES ENVIRONMENT "PLAIT_PROGRAM=$<TARGET_FILE:plait>;PLAIT_DOCS=${PROJECT_SOURCE_DIR}/docs")
