# Runs COMMAND, which must fail within 30 seconds and say something that matches MESSAGE.
execute_process(COMMAND ${COMMAND} TIMEOUT 30 RESULT_VARIABLE status OUTPUT_VARIABLE output
                ERROR_VARIABLE output)
if(NOT status MATCHES "^[1-9][0-9]*$" OR NOT output MATCHES "${MESSAGE}")
  message(FATAL_ERROR "Expected a failure with '${MESSAGE}', but got '${status}' and:\n${output}")
endif()
