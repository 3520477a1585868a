# Only these files are compiled for a particular processor; the rest of the program runs on any.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(TOKENMILL_INSTRUCTION_SETS portable avx2 avx_vnni avx512_vnni avx512_bf16 amx)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(TOKENMILL_INSTRUCTION_SETS portable neon_dotprod neon_i8mm)
else()
  set(TOKENMILL_INSTRUCTION_SETS portable)
endif()

# A sanitizer sees only code that runs, and these take minutes to compile with one.
if(TOKENMILL_SANITIZE AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  foreach(isa avx_vnni avx512_vnni)
    file(STRINGS /proc/cpuinfo present REGEX " ${isa}" LIMIT_COUNT 1)
    if(NOT present)
      list(REMOVE_ITEM TOKENMILL_INSTRUCTION_SETS ${isa})
      string(TOUPPER ${isa} name)
      add_compile_definitions(TOKENMILL_WITHOUT_${name})
    endif()
  endforeach()
  if(NOT avx512_vnni IN_LIST TOKENMILL_INSTRUCTION_SETS)
    list(REMOVE_ITEM TOKENMILL_INSTRUCTION_SETS avx512_bf16 amx)
  endif()
endif()

set(TOKENMILL_FLAGS_avx2 -mavx2 -mfma -mf16c)
set(TOKENMILL_FLAGS_avx_vnni ${TOKENMILL_FLAGS_avx2} -mavxvnni)
# GCC 12 warns about its own AVX-512 headers.
set(TOKENMILL_FLAGS_avx512_vnni ${TOKENMILL_FLAGS_avx2} -mavx512f -mavx512bw -mavx512vl
    -mavx512vnni -Wno-uninitialized)
set(TOKENMILL_FLAGS_avx512_bf16 ${TOKENMILL_FLAGS_avx512_vnni} -mavx512bf16)
set(TOKENMILL_FLAGS_amx ${TOKENMILL_FLAGS_avx512_vnni} -mamx-tile -mamx-int8 -mamx-bf16)
set(TOKENMILL_FLAGS_neon_dotprod -march=armv8.2-a+dotprod)
set(TOKENMILL_FLAGS_neon_i8mm -march=armv8.2-a+dotprod+i8mm)

# Optimised in every build type: a helper that was not inlined could be shared with plain code.
set(TOKENMILL_KERNEL_FLAGS -O2)
if(TOKENMILL_SANITIZE MATCHES "undefined")
  # Checks on every unrolled index would take many minutes to compile. Addresses are still checked.
  list(APPEND TOKENMILL_KERNEL_FLAGS -fno-sanitize=undefined -fno-sanitize-address-use-after-scope)
endif()
