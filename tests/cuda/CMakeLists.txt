set(cuda_sources ${PROJECT_SOURCE_DIR}/src/backend/cuda)

set(model ${PROJECT_SOURCE_DIR}/tests/checkpoints/awq/config.json)
if(NOT TOKENMILL_SANITIZE)
  add_test(NAME without_a_gpu COMMAND ${CMAKE_COMMAND} -DHAS_CUDA=${TOKENMILL_CUDA} -DMODEL=${model}
    -DPROGRAM=$<TARGET_FILE:tokenmill> -DGPU_CHECK=${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/gpu-check
    -P ${CMAKE_CURRENT_SOURCE_DIR}/without_a_gpu.cmake)
endif()

# The fibers switch stacks in x86-64 assembly, which a sanitizer cannot follow.
set(can_emulate OFF)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64" AND NOT TOKENMILL_SANITIZE)
  set(can_emulate ON)
endif()
if(NOT can_emulate AND NOT TOKENMILL_CUDA)
  return()
endif()

# What runs on the emulator and on a GPU alike.
file(GLOB checks CONFIGURE_DEPENDS checks/*.cpp gpu_check/*_timings.cpp)
add_library(cuda_checks OBJECT ${checks} gpu_check/supervisor.cpp)
target_include_directories(cuda_checks PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(cuda_checks PRIVATE -O0)
target_link_libraries(cuda_checks PUBLIC tokenmill_engine GTest::gmock)

if(can_emulate)
  # Linked as objects, these take the place of whatever tokenmill_backend has.
  file(GLOB_RECURSE host CONFIGURE_DEPENDS ${cuda_sources}/*.cpp shim/*.cpp)
  list(FILTER host EXCLUDE REGEX "/absent\\.cpp$")
  file(GLOB kernels CONFIGURE_DEPENDS ${cuda_sources}/kernels/*.cu)
  add_library(emulated_cuda OBJECT ${host} ${kernels})
  target_include_directories(emulated_cuda PUBLIC shim)
  target_link_libraries(emulated_cuda PUBLIC tokenmill_backend)
  # A GPU faults on a misaligned access, so the host must too.
  set(kernel_options -Wno-unknown-pragmas -fno-strict-aliasing -fsanitize=alignment
                     -fsanitize-undefined-trap-on-error)
  set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX SKIP_UNITY_BUILD_INCLUSION ON
    COMPILE_OPTIONS "${kernel_options}")
  set_source_files_properties(shim/emulated_ptx.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
    COMPILE_OPTIONS -O3)
  set_source_files_properties(shim/fibers.cpp shim/runtime.cpp PROPERTIES
    SKIP_UNITY_BUILD_INCLUSION ON)

  add_executable(cuda_test machine_test.cpp gathers_test.cpp gpu_check_test.cpp self_check_test.cpp
                           gpu_check/card.cpp)
  target_compile_options(cuda_test PRIVATE -O0)
  target_compile_definitions(cuda_test PRIVATE
    TOKENMILL_CHECKPOINTS="${PROJECT_SOURCE_DIR}/tests/checkpoints")
  target_link_libraries(cuda_test PRIVATE emulated_cuda cuda_checks op_suite GTest::gtest_main)
  add_test(NAME cuda_ops COMMAND cuda_test --gtest_brief=1 --gtest_filter=Ops/*)
  add_test(NAME cuda COMMAND cuda_test --gtest_brief=1 --gtest_filter=Cuda*-CudaFullWidth.*)
  add_test(NAME cuda_needs_every_barrier COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:cuda_test>
    -DKERNELS=${cuda_sources}/kernels -P ${CMAKE_CURRENT_SOURCE_DIR}/remove_barriers.cmake)
  set_tests_properties(cuda_ops cuda cuda_needs_every_barrier PROPERTIES TIMEOUT 600)

  # The whole programs on the emulator, for trying them by hand.
  add_executable(tokenmill-emulated EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/src/cli/main.cpp)
  target_link_libraries(tokenmill-emulated PRIVATE emulated_cuda
    "$<LINK_LIBRARY:WHOLE_ARCHIVE,tokenmill_cli>")
  add_executable(gpu-check-emulated EXCLUDE_FROM_ALL gpu_check/main.cpp gpu_check/card.cpp)
  target_compile_options(gpu-check-emulated PRIVATE -O0)
  target_link_libraries(gpu-check-emulated PRIVATE emulated_cuda cuda_checks op_suite)
endif()

if(TOKENMILL_CUDA)
  add_executable(gpu_check_program gpu_check/main.cpp gpu_check/card.cpp)
  target_include_directories(gpu_check_program SYSTEM PRIVATE
    $<TARGET_PROPERTY:tokenmill_cuda_host,INCLUDE_DIRECTORIES>)
  target_compile_options(gpu_check_program PRIVATE -O0)
  target_link_libraries(gpu_check_program PRIVATE cuda_checks op_suite)
  set(bundle ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/gpu-check)
  set(bundler ${PROJECT_SOURCE_DIR}/scripts/bundle-program)
  add_custom_command(OUTPUT ${bundle} DEPENDS gpu_check_program tokenmill ${bundler} VERBATIM
    COMMAND ${bundler} ${bundle} gpu-check=$<TARGET_FILE:gpu_check_program>
            tokenmill=$<TARGET_FILE:tokenmill>)
  add_custom_target(gpu-check ALL DEPENDS ${bundle})

  get_target_property(hopper tokenmill_backend HOPPER_OBJECT)
  if(hopper)
    add_test(NAME without_a_gpu_machine_code COMMAND ${CMAKE_COMMAND} -DOBJECT=${hopper}
      -DCUOBJDUMP=${TOKENMILL_CUOBJDUMP} -P ${CMAKE_CURRENT_SOURCE_DIR}/machine_code.cmake)
  endif()
endif()
