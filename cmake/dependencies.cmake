# Finds the libraries that the build needs. tools/setup installs them.

find_package(Threads REQUIRED)
find_package(absl REQUIRED)
find_package(Eigen3 3.4 REQUIRED NO_MODULE)

# Only the headers: the driver and NVRTC are loaded at run time.
set(fetched ${PROJECT_SOURCE_DIR}/.deps)
find_path(SHAPEVM_CUDA_INCLUDE_DIR cuda.h
          HINTS ${fetched} $ENV{CUDA_HOME} $ENV{CUDA_PATH} /usr/local/cuda PATH_SUFFIXES include)
if(NOT SHAPEVM_CUDA_INCLUDE_DIR)
  message(FATAL_ERROR "cuda.h was not found: run tools/setup, or set CUDA_HOME to a CUDA toolkit")
endif()
add_library(cuda_headers INTERFACE)
target_include_directories(cuda_headers SYSTEM INTERFACE ${SHAPEVM_CUDA_INCLUDE_DIR})

# A binary looks for NVRTC in the folder "nvrtc" beside itself.
if(EXISTS ${fetched}/nvrtc)
  foreach(folder ${PROJECT_BINARY_DIR} ${PROJECT_BINARY_DIR}/tests)
    file(MAKE_DIRECTORY ${folder})
    file(CREATE_LINK ${fetched}/nvrtc ${folder}/nvrtc SYMBOLIC)
  endforeach()
endif()

if(SHAPEVM_BUILD_TESTS)
  find_package(GTest REQUIRED)
endif()
