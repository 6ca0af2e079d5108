shapevm_library(shapevm_vm
  SOURCES assembler.cc builder.cc bytecode_format.cc bytecode_reader.cc bytecode_writer.cc
          disassembler.cc executor.cc interpreter.cc lexer.cc literal.cc liveness.cc module.cc
          outputs.cc program.cc replay_cache.cc symbols.cc verifier.cc
  DEPENDS shapevm_cpu shapevm_ir)
