# This configures if the machine has all that PLAIT_CUDA needs. ./dev asks it before it chooses.
cmake_minimum_required(VERSION 3.25)
project(cuda-probe LANGUAGES CXX)

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/../../cmake)
include(PlaitCuda)

find_package(NCCL 2.14 QUIET)
if(NCCL_FOUND)
  message(STATUS "Probe: NCCL is here")
endif()
