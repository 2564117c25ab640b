cmake_minimum_required(VERSION 3.24...4.1)
project(cuda_demo LANGUAGES CXX)

find_package(cudabuild CONFIG REQUIRED)
cudabuild_enable_cuda()
cudabuild_add_module(_core csrc/bind.cpp csrc/matmul.cu csrc/softmax.cu csrc/sort_scan.cu)
install(TARGETS _core DESTINATION cuda_demo)
