# Every CUTLASS kernel uses sm_90's own matrix instructions and copies, at their full speed.
# Needs CUOBJDUMP, with nvdisasm beside it, and OBJECT.
if(NOT EXISTS "${CUOBJDUMP}")
  message(FATAL_ERROR "cuobjdump was not found; `make test-cuda` installs it")
endif()
get_filename_component(tools ${CUOBJDUMP} DIRECTORY)
set(ENV{PATH} "${tools}:$ENV{PATH}")

function(dump option)
  execute_process(COMMAND ${CUOBJDUMP} ${option} ${OBJECT} OUTPUT_VARIABLE text
    COMMAND_ERROR_IS_FATAL ANY)
  # These mean something in a list.
  string(REGEX REPLACE "[][;]" " " text "${text}")
  set(text "${text}" PARENT_SCOPE)
endfunction()

dump(--dump-resource-usage)
if(NOT text MATCHES "STACK:0 " OR text MATCHES "(STACK|LOCAL):[1-9]")
  message(SEND_ERROR "a kernel spills registers:\n${text}")
endif()

dump(--dump-sass)
string(REPLACE "Function : " ";" kernels "${text}")
list(POP_FRONT kernels)
list(LENGTH kernels count)
if(NOT count EQUAL 6)
  message(SEND_ERROR "found ${count} kernels, and not two tiles for each of three types")
endif()

foreach(kernel IN LISTS kernels)
  string(REGEX MATCH "^[^\n]*" name "${kernel}")
  set(instruction "QGMMA[.][0-9x]+[.]F32[.]E4M3[.]E4M3")
  if(name MATCHES "GemmTypeE0") # GemmType::halves, mangled.
    set(instruction "HGMMA[.][0-9x]+[.]F32")
  endif()
  # Only the last of a batch signals gsb0. Where ptxas has serialized them, each does.
  string(REGEX MATCHALL "${instruction}[^\n]*" overlapping "${kernel}")
  list(FILTER overlapping EXCLUDE REGEX "gsb0")
  if(NOT kernel MATCHES "${instruction}" OR NOT kernel MATCHES "UTMALDG")
    message(SEND_ERROR "${name} lacks wgmma or TMA")
  elseif(NOT overlapping)
    message(SEND_ERROR "${name} waits for each wgmma")
  endif()
  # Were one tile to round a block's scaled sum before adding it, its bits would differ.
  if(kernel MATCHES " FADD")
    message(SEND_ERROR "${name} adds without a fused multiplication")
  endif()
endforeach()
