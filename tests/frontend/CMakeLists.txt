shapevm_test(frontend_test SOURCES operators_test.cc DEPENDS shapevm_frontend)
target_compile_definitions(frontend_test
  PRIVATE OPERATORS_PAGE="${PROJECT_SOURCE_DIR}/docs/onnx-operators.md")
