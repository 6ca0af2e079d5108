# Cases and their checks, with no need of a GPU.
shapevm_library(shapevm_test_cases
  SOURCES bound_elementwise.cc bound_structured.cc bounds.cc region_builder.cc run_case.cc
          snippet.cc tensors.cc
  DEPENDS shapevm_cpu shapevm_vm)

shapevm_library(shapevm_test_support
  SOURCES gpu_check.cc planning.cc
  DEPENDS shapevm_test_cases shapevm_cuda GTest::gtest ${CMAKE_DL_LIBS})
target_compile_definitions(shapevm_test_support
  PRIVATE SHAPEVM_TEST_CACHE_DIR="${PROJECT_BINARY_DIR}/tests/kernel-cache")
