shapevm_library(shapevm_property_cases
  SOURCES directed.cc generator.cc layers.cc program.cc random_layer.cc random_program.cc
          shapes.cc steps.cc
  DEPENDS shapevm_test_cases)
target_compile_options(shapevm_property_cases PRIVATE -O0)

shapevm_test(property_harness_test
  SOURCES harness_test.cc liberal.cc
  DEPENDS shapevm_property_cases)

shapevm_test(property_test EMULATED
  SOURCES directed_test.cc layer_test.cc program_property_test.cc random_layer_test.cc
          region_property_test.cc
  DEPENDS shapevm_property_cases shapevm_test_support)
