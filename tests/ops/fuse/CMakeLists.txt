shapevm_test(fuse_test SOURCES algebra_test.cc fusion_test.cc DEPENDS shapevm_test_support)
