# With no GPU in sight, either kind of build runs on the CPU and explains why --device cuda cannot.
# Needs HAS_CUDA, PROGRAM, GPU_CHECK and MODEL, a config.json.
set(ENV{CUDA_VISIBLE_DEVICES} -1)

function(expect status pattern)
  execute_process(COMMAND ${ARGN} RESULT_VARIABLE result OUTPUT_VARIABLE text ERROR_VARIABLE text)
  if(NOT result STREQUAL status OR NOT text MATCHES "${pattern}")
    message(SEND_ERROR "${ARGN} gave ${result}, and not ${status} with '${pattern}':\n${text}")
  endif()
endfunction()

set(bench ${PROGRAM} bench ${MODEL} --load-format dummy --threads 1 --prompt-tokens 8
          --output-tokens 2 --repetitions 1)
expect(0 "tokens/s" ${bench} --device auto)
if(NOT HAS_CUDA)
  expect(2 "CPU only" ${bench} --device cuda)
  return()
endif()

expect(1 "needs an NVIDIA GPU" ${bench} --device cuda)
expect(1 "needs an NVIDIA GPU" ${GPU_CHECK} --json ${GPU_CHECK}.json)
expect(0 "^tokenmill [0-9]" ${GPU_CHECK} tokenmill --version)

file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${PROGRAM} RESOLVED_DEPENDENCIES_VAR libraries)
if(libraries MATCHES "/lib(cuda|cublas|nv)[^/;]*")
  message(SEND_ERROR "the program cannot start without ${CMAKE_MATCH_0}")
endif()

file(SIZE ${GPU_CHECK} bytes)
if(bytes GREATER_EQUAL 50000000)
  message(SEND_ERROR "gpu-check has ${bytes} bytes, and must stay under 50 MB")
endif()
