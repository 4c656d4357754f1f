if(NOT PLAIT_CPU)
  return()
endif()

plait_add_test_program(models plait::models)
add_test(NAME models COMMAND models-tests)
