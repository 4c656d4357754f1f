find_package(rapidcheck REQUIRED)

plait_add_test_program(op-attrs plait::op-attrs rapidcheck)
add_test(NAME op-attrs COMMAND op-attrs-tests)
