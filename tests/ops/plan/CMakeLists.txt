shapevm_test(plan_test EMULATED SOURCES plan_test.cc DEPENDS shapevm_test_support cuda_headers)
