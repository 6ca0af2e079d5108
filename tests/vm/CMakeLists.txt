shapevm_test(vm_test
  SOURCES assembly_test.cc bytecode_test.cc examples_test.cc executor_test.cc interpreter_test.cc
          support.cc verifier_test.cc
  DEPENDS shapevm_vm)
target_compile_definitions(vm_test PRIVATE SHAPEVM_EXAMPLES_DIR="${PROJECT_SOURCE_DIR}/examples")
