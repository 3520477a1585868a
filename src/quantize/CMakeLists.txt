tokenmill_library(quantize PUBLIC tokenmill_model PRIVATE tokenmill_text)

# Loops over whole rows need the vectoriser, which GCC's -O2 keeps for fixed lengths.
target_compile_options(tokenmill_quantize PRIVATE
  $<$<CXX_COMPILER_ID:GNU>:-fvect-cost-model=dynamic>)
