# Defines NCCL::NCCL. It looks in NCCL_ROOT, the CUDA toolkit, the system's folders, and last in the
# wheel that pip installs with PyTorch.

get_filename_component(_nccl_hint "${CMAKE_CUDA_COMPILER}" DIRECTORY)
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ${_nccl_hint}/..
          PATH_SUFFIXES include)
if(NOT NCCL_INCLUDE_DIR)
  execute_process(
    COMMAND python3 -c "import nvidia.nccl as wheel; print(*wheel.__path__, sep=';')"
    OUTPUT_VARIABLE _nccl_hint OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${_nccl_hint} PATH_SUFFIXES include)
endif()

if(NCCL_INCLUDE_DIR)
  # The one beside the header has its version. The wheel has no name without a version.
  cmake_path(GET NCCL_INCLUDE_DIR PARENT_PATH _nccl_hint)
  find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 NAMES_PER_DIR HINTS ${_nccl_hint}
               PATH_SUFFIXES lib lib64)
  file(STRINGS ${NCCL_INCLUDE_DIR}/nccl.h NCCL_VERSION REGEX "^#define NCCL_(MAJOR|MINOR|PATCH) ")
  list(TRANSFORM NCCL_VERSION REPLACE "[^0-9]" "")
  list(JOIN NCCL_VERSION . NCCL_VERSION)
endif()
unset(_nccl_hint)

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(
  NCCL REQUIRED_VARS NCCL_LIBRARY NCCL_INCLUDE_DIR VERSION_VAR NCCL_VERSION
  REASON_FAILURE_MESSAGE "Set NCCL_ROOT to the folder that holds NCCL's include/ and lib/.")

if(NCCL_FOUND AND NOT TARGET NCCL::NCCL)
  add_library(NCCL::NCCL SHARED IMPORTED)
  set_target_properties(
    NCCL::NCCL PROPERTIES IMPORTED_LOCATION ${NCCL_LIBRARY}
                          INTERFACE_INCLUDE_DIRECTORIES ${NCCL_INCLUDE_DIR})
endif()
