"""Runs Python mappers, combiners and reducers as machine code, where that gives the interpreter's result.

`native` compiles a function, `executor` runs it beside the interpreter, and `grouping` is its shuffle.
Nothing here is imported until a job is built.
"""
