# Finds the libraries that the build needs. tools/setup installs them.

find_package(Threads REQUIRED)
find_package(absl REQUIRED)
find_package(Eigen3 3.4 REQUIRED NO_MODULE)

# Only the headers: the driver and NVRTC are loaded at run time.
find_path(SHAPEVM_CUDA_INCLUDE_DIR cuda.h HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
          PATH_SUFFIXES include REQUIRED)
add_library(cuda_headers INTERFACE)
target_include_directories(cuda_headers SYSTEM INTERFACE ${SHAPEVM_CUDA_INCLUDE_DIR})

if(SHAPEVM_BUILD_TESTS)
  find_package(GTest REQUIRED)
endif()
