#pragma once

#include <cudabuild/check.h>

#include <cstddef>

namespace demo {

// Device memory that frees itself, also when a check throws.
template <class T>
class DeviceArray {
 public:
  explicit DeviceArray(size_t count) : bytes_(count * sizeof(T)) {
    CUDABUILD_CUDA_CHECK(cudaMalloc(reinterpret_cast<void**>(&data_), bytes_));
  }
  DeviceArray(const T* host, size_t count) : DeviceArray(count) {
    CUDABUILD_CUDA_CHECK(cudaMemcpy(data_, host, bytes_, cudaMemcpyHostToDevice));
  }
  DeviceArray(const DeviceArray&) = delete;
  DeviceArray& operator=(const DeviceArray&) = delete;
  ~DeviceArray() { cudaFree(data_); }

  T* data() const { return data_; }
  void copy_to(T* host) const {
    CUDABUILD_CUDA_CHECK(cudaMemcpy(host, data_, bytes_, cudaMemcpyDeviceToHost));
  }

 private:
  T* data_ = nullptr;
  size_t bytes_;
};

}  // namespace demo
