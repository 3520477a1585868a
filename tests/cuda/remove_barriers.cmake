# Removes each barrier of the kernels in turn, and fails if the tests then still pass.
# Needs PROGRAM, the emulated tests, and KERNELS, their folder.

# The tests that reach a file's barriers.
set(tests_attention.cu "CudaAttention.RowsSeeAhead*")
set(tests_rotate.cu "Ops/AttentionTest.MatchesTheReference*")
set(tests_product.cu "Ops/LinearTest.MatchesTheReference*")
set(tests_device.cuh "Ops/LinearTest.FusedOps*")
set(tests_routing.cu "Ops/ExpertsTest.MatchTheReference*:Ops/LayerOpsTest.Experts*")
set(tests_low_rank.cu "Ops/Adapter*")
set(tests_logit_row.cuh "CudaSampling.*")
set(tests_survey.cu "CudaSampling.*")

file(GLOB files RELATIVE ${KERNELS} ${KERNELS}/*)
foreach(file ${files})
  execute_process(COMMAND grep -n -o -E "__sync(threads|warp)" ${KERNELS}/${file}
    OUTPUT_VARIABLE found)
  string(REGEX MATCHALL "[0-9]+" lines "${found}")
  foreach(line ${lines})
    set(ENV{TOKENMILL_SKIP_BARRIER} ${file}:${line})
    execute_process(COMMAND ${PROGRAM} --gtest_fail_fast "--gtest_filter=${tests_${file}}"
      RESULT_VARIABLE result OUTPUT_VARIABLE output ERROR_VARIABLE output)
    if(result STREQUAL "0" OR NOT output MATCHES "\\[ RUN ")
      message(SEND_ERROR "no test fails without the barrier at ${file}:${line}")
    else()
      message(STATUS "the tests fail without the barrier at ${file}:${line} (${result})")
    endif()
  endforeach()
endforeach()
