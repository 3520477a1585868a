# Adds the CUDA back end to tokenmill_backend. The runtime is linked statically, so the program
# starts where neither it nor a driver is installed.
find_package(CUDAToolkit 12 REQUIRED)

set(architectures 80 90)
if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
  list(APPEND architectures 100 120)
endif()
set(TOKENMILL_CUDA_ARCHITECTURES ${architectures} CACHE STRING
  "GPUs to build machine code for; the driver compiles for any other. 90 needs CUTLASS")

set(nvcc_options -std=c++20 -O2 -I${PROJECT_SOURCE_DIR}/src -ccbin ${CMAKE_CXX_COMPILER}
                 -Xcompiler=-fPIC,-fvisibility=hidden -Xptxas=--warn-on-spills)
if(TOKENMILL_WERROR)
  list(APPEND nvcc_options --Werror=all-warnings)
endif()

# Compiles a folder's kernels with these options too, and sets `objects`.
function(add_kernels folder)
  file(GLOB kernels CONFIGURE_DEPENDS cuda/${folder}/*.cu)
  set(objects)
  foreach(kernel ${kernels})
    get_filename_component(name ${kernel} NAME)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
    add_custom_command(OUTPUT ${object} DEPENDS ${kernel} DEPFILE ${object}.d VERBATIM
      COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${CUDAToolkit_NVCC_EXECUTABLE} ${nvcc_options} ${ARGN}
              -MD -MF ${object}.d -c ${kernel} -o ${object})
    list(APPEND objects ${object})
  endforeach()
  target_sources(tokenmill_backend PRIVATE ${objects})
  set(objects ${objects} PARENT_SCOPE)
endfunction()

# All come from one PTX, which is kept too. A GPU runs the code of its major version: sm_89 that of
# sm_80. As on the CPU, the compiler may not fuse a multiply and an add that the source keeps apart.
list(TRANSFORM TOKENMILL_CUDA_ARCHITECTURES PREPEND sm_ OUTPUT_VARIABLE codes)
list(JOIN codes , codes)
add_kernels(kernels --fmad=false -arch=compute_80 -code=${codes},compute_80)

file(GLOB_RECURSE host CONFIGURE_DEPENDS cuda/*.cpp)
list(FILTER host EXCLUDE REGEX "/absent\\.cpp$")
add_library(tokenmill_cuda_host OBJECT ${host})
target_include_directories(tokenmill_cuda_host SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(tokenmill_cuda_host PRIVATE tokenmill_formats)
target_sources(tokenmill_backend PRIVATE $<TARGET_OBJECTS:tokenmill_cuda_host>)
target_link_libraries(tokenmill_backend PRIVATE ${CUDA_cudart_static_LIBRARY} ${CMAKE_DL_LIBS} rt)

if(NOT 90 IN_LIST TOKENMILL_CUDA_ARCHITECTURES)
  target_compile_definitions(tokenmill_cuda_host PRIVATE TOKENMILL_WITHOUT_CUTLASS)
  return()
endif()

# Where the Makefile installs requirements.txt.
file(GLOB packages ${PROJECT_SOURCE_DIR}/build/cuda-venv/lib/python*/site-packages)
find_path(TOKENMILL_CUTLASS cutlass/gemm/collective/collective_builder.hpp
  HINTS ${packages}/cutlass_library/source/include DOC "The include folder of CUTLASS 4.2 or later")
if(NOT TOKENMILL_CUTLASS)
  message(FATAL_ERROR "The products for sm_90 need CUTLASS 4.2 or later. Run `make build CUDA=ON`, "
    "which installs it; or pass -DTOKENMILL_CUTLASS=its/include; or leave 90 out of "
    "-DTOKENMILL_CUDA_ARCHITECTURES.")
endif()
# An assertion is a function call, across which the matrix instructions cannot overlap.
add_kernels(hopper -DNDEBUG -isystem ${TOKENMILL_CUTLASS} --expt-relaxed-constexpr
            -arch=compute_90a -code=sm_90a)

# For the test of their machine code.
set_target_properties(tokenmill_backend PROPERTIES HOPPER_OBJECT "${objects}")
find_program(TOKENMILL_CUOBJDUMP cuobjdump HINTS ${packages}/nvidia/cu13/bin ${CUDAToolkit_BIN_DIR})
