cmake_minimum_required(VERSION 3.16)
project(matmul_add_pass CXX)

if(NOT DEFINED ENV{ASCEND_HOME_PATH})
  message(FATAL_ERROR [[ASCEND_HOME_PATH is not set. Run: source "$(ge set-env)"]])
endif()
include("$ENV{ASCEND_HOME_PATH}/cmake/GePass.cmake")

ge_add_pass(matmul_add_pass src/matmul_add_pass.cpp)
