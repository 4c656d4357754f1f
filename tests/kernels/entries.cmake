# CTest reads this. It asks `program` which operators there are, and makes an entry for each.

function(add_entry name filter)
  add_test(${name} ${program} ${filter})
  # The tests use more threads than a small machine has cores, so idle ones must not spin.
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "OMP_WAIT_POLICY=passive;${ARGN}")
endfunction()

add_entry(kernels --test-case-exclude=op.*,large.*)

add_entry(kernels.large --test-case=large.*)
set_tests_properties(kernels.large PROPERTIES LABELS large SKIP_REGULAR_EXPRESSION "Skipped: ")

if(EXISTS ${program})
  execute_process(COMMAND ${program} --list-test-cases --test-case=op.* OUTPUT_VARIABLE listing
                          COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "op\\.[a-z0-9_]+" operators "${listing}")
  foreach(operator IN LISTS operators)
    add_entry(${operator} --test-case=${operator})
  endforeach()
endif()

# Held to AVX2, oneDNN has no bfloat16 and picks other layouts.
foreach(operator op.batch_matmul op.conv2d op.linear)
  add_entry(${operator}.avx2 --test-case=${operator} ONEDNN_MAX_CPU_ISA=AVX2)
endforeach()
