# Defines CUDNN::CUDNN. It looks in CUDNN_ROOT, the CUDA toolkit, the system's folders, and last in
# the wheel that pip installs with PyTorch, which on many machines is the only copy.

function(_cudnn_search)
  find_path(CUDNN_INCLUDE_DIR cudnn_version.h HINTS ${ARGN} PATH_SUFFIXES include)
  # The library must be of the header's version, so the one beside the header comes first. The
  # wheel has no name without a version.
  if(CUDNN_INCLUDE_DIR)
    cmake_path(GET CUDNN_INCLUDE_DIR PARENT_PATH prefix)
    find_library(CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 NAMES_PER_DIR HINTS ${prefix}
                 PATH_SUFFIXES lib lib64)
  endif()
endfunction()

function(_cudnn_search_wheel)
  execute_process(
    COMMAND python3 -c "import nvidia.cudnn as wheel; print(*wheel.__path__, sep=';')"
    OUTPUT_VARIABLE folders OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  _cudnn_search(${folders})
endfunction()

_cudnn_search(${CUDAToolkit_INCLUDE_DIRS})
if(NOT CUDNN_INCLUDE_DIR)
  _cudnn_search_wheel()
endif()

if(CUDNN_INCLUDE_DIR)
  file(STRINGS ${CUDNN_INCLUDE_DIR}/cudnn_version.h CUDNN_VERSION
       REGEX "^#define CUDNN_(MAJOR|MINOR|PATCHLEVEL) ")
  list(TRANSFORM CUDNN_VERSION REPLACE "[^0-9]" "")
  list(JOIN CUDNN_VERSION . CUDNN_VERSION)
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(
  CUDNN REQUIRED_VARS CUDNN_LIBRARY CUDNN_INCLUDE_DIR VERSION_VAR CUDNN_VERSION
  REASON_FAILURE_MESSAGE "Set CUDNN_ROOT to the folder that holds cuDNN's include/ and lib/.")

if(CUDNN_FOUND AND NOT TARGET CUDNN::CUDNN)
  add_library(CUDNN::CUDNN SHARED IMPORTED)
  set_target_properties(
    CUDNN::CUDNN PROPERTIES IMPORTED_LOCATION ${CUDNN_LIBRARY}
                            INTERFACE_INCLUDE_DIRECTORIES ${CUDNN_INCLUDE_DIR})
endif()
