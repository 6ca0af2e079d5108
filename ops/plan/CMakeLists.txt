shapevm_library(shapevm_plan
  SOURCES arena.cc background.cc capture.cc cuda_device.cc custom_op.cc dry_run.cc loaded_plan.cc
          peaks.cc plan.cc plan_cache.cc precompile.cc prepare.cc runtime.cc weights.cc workspace.cc
  DEPENDS shapevm_kernels)
