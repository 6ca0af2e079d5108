find_package(GTest REQUIRED)

foreach(folder cache jit ops/ir ops/cpu ops/fuse ops/kernels ops/plan vm frontend bindings tools)
  add_subdirectory(${folder})
endforeach()
