shapevm_test(kernels_test SOURCES compile_test.cc parts_test.cc DEPENDS shapevm_test_support)
