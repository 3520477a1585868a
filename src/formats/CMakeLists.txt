tokenmill_library(formats PUBLIC tokenmill_base)

# Unpacking runs at every start, and its loops need the vectoriser.
set_source_files_properties(quant_block.cpp scaled_matrix.cpp PROPERTIES COMPILE_OPTIONS -O3)
