cmake_minimum_required(VERSION 3.22)
project(shapevm VERSION 0.2.0 LANGUAGES C CXX
        DESCRIPTION "An embeddable runtime for tensor programs on NVIDIA GPUs")

include(CMakeDependentOption)

# scikit-build-core sets SKBUILD. A wheel has no tests, examples or emulator, and a layout of its own.
cmake_dependent_option(SHAPEVM_BUILD_TESTS "Build the tests" ON "NOT SKBUILD" OFF)
option(SHAPEVM_PYTHON "Build the Python package" ${SKBUILD})
option(SHAPEVM_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)
option(SHAPEVM_BATCH_BUILD "Speed up a cold build, in place of ccache" OFF)

include(cmake/settings.cmake)
include(cmake/dependencies.cmake)
include(cmake/targets.cmake)
enable_testing()

# Each folder uses only those before it.
foreach(folder base cache jit ops/size ops/ir ops/cpu ops/expr ops/fuse ops/kernels ops/plan ops/cuda vm
               frontend generate bindings/c bindings/onnxruntime tools)
  add_subdirectory(${folder})
endforeach()

if(SHAPEVM_PYTHON)
  add_subdirectory(bindings/python)
endif()

if(NOT SKBUILD AND NOT SHAPEVM_SANITIZE)
  add_subdirectory(examples)
  add_subdirectory(tests/emulator)
  include(cmake/install.cmake)
endif()

if(SHAPEVM_BUILD_TESTS)
  add_subdirectory(tests)
endif()

if(SHAPEVM_BATCH_BUILD)
  include(cmake/batch.cmake)
endif()
