plait_add_test_program(io plait::io)
add_test(NAME io COMMAND io-tests)
