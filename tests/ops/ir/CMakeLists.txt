shapevm_test(ir_test
  SOURCES harness.cc op_table_test.cc recorder_test.cc rules_test.cc
  DEPENDS shapevm_cpu)
target_compile_definitions(ir_test PRIVATE SHAPEVM_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
