shapevm_library(shapevm_frontend
  SOURCES catalog.cc graph.cc import.cc lower_control.cc lower_math.cc lower_movement.cc
          lower_network.cc lower_window.cc lowering.cc operators.cc order.cc proto.cc tensors.cc
  DEPENDS shapevm_vm)
