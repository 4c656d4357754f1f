if(NOT PLAIT_CPU AND NOT PLAIT_CUDA)
  return()
endif()

plait_add_test_program(communicator plait::kernels ${CMAKE_DL_LIBS})
plait_test_with_cuda(communicator-tests)
set_source_files_properties(harness.cc PROPERTIES COMPILE_DEFINITIONS
                                                  PLAIT_MPI=$<BOOL:${PLAIT_MPI}>)
get_target_property(sources communicator-tests SOURCES)
list(FILTER sources EXCLUDE REGEX "/(mpi|nccl)_test.cc$")
set_target_properties(communicator-tests PROPERTIES SOURCES "${sources};../support/allocations.cc")

# Compiles <name>_test.cc apart, so that the headers of the libraries that follow reach no other.
function(add_part name)
  add_library(communicator-tests-${name} OBJECT ${name}_test.cc)
  plait_configure_target(communicator-tests-${name})
  target_compile_options(communicator-tests-${name} PRIVATE -O0)
  target_link_libraries(communicator-tests-${name} PRIVATE plait-test-main plait::kernels ${ARGN})
  target_sources(communicator-tests PRIVATE $<TARGET_OBJECTS:communicator-tests-${name}>)
endfunction()

# Adds communicator.<name>, which runs the command that follows on these ranks and this device.
function(add_entry name ranks device)
  add_test(NAME communicator.${name} COMMAND ${ARGN})
  set(environment PLAIT_TEST_RANKS=set:${ranks} PLAIT_TEST_DEVICE=set:${device})
  if(ranks STREQUAL mpi)
    # Open MPI keeps to this machine, whoever runs it on however few cores. It never frees much.
    list(APPEND environment
         OMPI_ALLOW_RUN_AS_ROOT=set:1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=set:1
         OMPI_MCA_rmaps_base_oversubscribe=set:1
         PRTE_MCA_rmaps_default_mapping_policy=set::oversubscribe
         OMPI_MCA_hwloc_base_binding_policy=set:none OMPI_MCA_mpi_yield_when_idle=set:1
         OMPI_MCA_pml=set:ob1 OMPI_MCA_btl=set:self,vader OMPI_MCA_oob_tcp_if_include=set:lo
         OMPI_MCA_btl_vader_single_copy_mechanism=set:none OMPI_MCA_plm=set:isolated
         ASAN_OPTIONS=string_append::detect_leaks=0)
  endif()
  set_tests_properties(communicator.${name} PROPERTIES ENVIRONMENT_MODIFICATION "${environment}"
                                                       TIMEOUT 180)
  if(device STREQUAL cuda)
    set_tests_properties(communicator.${name} PROPERTIES LABELS cuda)
  elseif(name MATCHES large)
    set_tests_properties(communicator.${name} PROPERTIES LABELS large)
  endif()
endfunction()

set(program $<TARGET_FILE:communicator-tests>)
if(PLAIT_CPU)
  add_entry(threads threads cpu ${program} --test-suite=any,hosts,threads)
  add_entry(threads-large threads cpu ${program} --test-suite=large)
endif()
if(PLAIT_CUDA)
  add_entry(threads-cuda threads cuda ${program} --test-suite=any,hosts)
endif()

if(PLAIT_NCCL)
  if(TARGET plait-nccl-stand-in)
    add_part(nccl NCCL::NCCL CUDA::cudart)
    target_link_libraries(communicator-tests PRIVATE plait-nccl-stand-in)
  endif()
  add_entry(nccl nccl cuda ${program} --test-suite=any,nccl)
endif()

if(NOT PLAIT_MPI)
  return()
endif()
add_part(mpi MPI::MPI_CXX)
set(mpirun ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG})
if(PLAIT_CUDA)
  add_entry(mpi-cuda mpi cuda ${mpirun} 4 ${program} --test-suite=any)
endif()
if(PLAIT_CPU)
  add_entry(mpi mpi cpu ${mpirun} 4 ${program} --test-suite=any,hosts,mpi)
  add_entry(mpi-large mpi cpu ${mpirun} 2 ${program} --test-suite=large)
  add_entry(mpi-finalizes mpi cpu ${mpirun} 3 ${program} --test-case=finalizes)
  add_entry(mpi-slurm mpi cpu ${mpirun} 3 ${program} --test-case=*four?tasks*)

  # Adds communicator.mpi-<name> for the test case that ends its job with this message.
  function(add_failing_job name case message)
    list(JOIN mpirun $<SEMICOLON> command)
    string(JOIN $<SEMICOLON> command ${command} 3 ${program} --test-case=${case})
    add_entry(mpi-${name} mpi cpu ${CMAKE_COMMAND} -DCOMMAND=${command} -DMESSAGE=${message} -P
              ${CMAKE_CURRENT_SOURCE_DIR}/expect_failure.cmake)
  endfunction()
  add_failing_job(throws throws "error: (rank 1 failed: )?the disk is full")
  add_failing_job(killed "is killed" "signal 9")
endif()
