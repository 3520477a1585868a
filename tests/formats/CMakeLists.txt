tokenmill_test(formats tokenmill_model)
target_compile_definitions(formats_test PRIVATE
  TOKENMILL_CHECKPOINTS="${PROJECT_SOURCE_DIR}/tests/checkpoints")
