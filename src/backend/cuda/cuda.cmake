# Adds the CUDA back end to tokenmill_backend. The runtime is linked statically and cuBLASLt is
# opened on first use, so the program starts where neither they nor a driver are installed.
find_package(CUDAToolkit 12 REQUIRED)

# As on the CPU, the compiler may not fuse a multiply and an add that the source keeps apart.
set(nvcc_options -std=c++20 -O2 --fmad=false -I${PROJECT_SOURCE_DIR}/src -ccbin ${CMAKE_CXX_COMPILER}
                 -Xcompiler=-fPIC,-fvisibility=hidden -Xptxas=--warn-on-spills)
# Both come from one PTX. sm_86 and sm_89 run the code for sm_80.
list(APPEND nvcc_options -arch=compute_80 -code=sm_80,sm_90)
if(TOKENMILL_WERROR)
  list(APPEND nvcc_options --Werror=all-warnings)
endif()

file(GLOB kernels CONFIGURE_DEPENDS cuda/kernels/*.cu)
foreach(kernel ${kernels})
  get_filename_component(name ${kernel} NAME)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
  add_custom_command(OUTPUT ${object} DEPENDS ${kernel} DEPFILE ${object}.d VERBATIM
    COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${CUDAToolkit_NVCC_EXECUTABLE} ${nvcc_options}
            -MD -MF ${object}.d -c ${kernel} -o ${object})
  target_sources(tokenmill_backend PRIVATE ${object})
endforeach()

file(GLOB host CONFIGURE_DEPENDS cuda/*.cpp)
list(FILTER host EXCLUDE REGEX "/absent\\.cpp$")
add_library(tokenmill_cuda_host OBJECT ${host})
target_include_directories(tokenmill_cuda_host SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(tokenmill_cuda_host PRIVATE tokenmill_formats)
target_sources(tokenmill_backend PRIVATE $<TARGET_OBJECTS:tokenmill_cuda_host>)
target_link_libraries(tokenmill_backend PRIVATE ${CUDA_cudart_static_LIBRARY} ${CMAKE_DL_LIBS} rt)
