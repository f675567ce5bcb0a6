"""Compiles a graph to machine code, through LLVM IR. No text of a model ever enters the IR."""
