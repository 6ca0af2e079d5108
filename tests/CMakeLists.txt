foreach(folder base cache jit ops/support ops/ir ops/cpu ops/fuse ops/kernels ops/plan ops/property
               vm frontend bindings tools)
  add_subdirectory(${folder})
endforeach()
