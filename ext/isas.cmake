# Compiles kernels/ once per instruction set, each into its own namespace.
# OPWRIGHT_FLAGS_AVX2 and the like add compiler flags for one set.

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set(default_isas avx2 avx512 avx512_bf16)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64|ARM64)$")
  set(default_isas neon)
endif()
set(OPWRIGHT_ISAS "${default_isas}" CACHE STRING "Instruction sets to build besides scalar")
set(OPWRIGHT_EMULATE_AVX512 "" CACHE PATH
    "SIMDe's include folder: runs the AVX-512 kernels on an AVX2 machine, for tests only")

option(OPWRIGHT_EMULATE_AMX "Run the AMX kernels on an AVX-512 machine, for tests only" OFF)

set(flags_avx2 -mavx2 -mfma -mf16c)
set(flags_avx512 ${flags_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
set(flags_avx512_bf16 ${flags_avx512} -mavx512bf16)
# Sources named *_dot.cpp are built for each ISA's 8-bit dot product, in a namespace of that name.
set(dot_of_avx2 avx_vnni)
set(dot_of_avx512 avx512_vnni)
set(dot_of_neon neon_dot)
set(flags_avx_vnni -mavxvnni)
set(flags_avx512_vnni -mavx512vnni)
if(NOT APPLE) # whose every arm64 CPU has it
  set(flags_neon_dot -march=armv8.2-a+dotprod)
endif()
if(OPWRIGHT_EMULATE_AVX512)
  set(flags_avx_vnni -O1)
  set(flags_avx512_vnni "")
  set(flags_avx512 ${flags_avx2} -Wno-psabi -O1)
  set(flags_avx512_bf16 ${flags_avx512})
  # Only where they matter, so that a plain build's other objects stay as they are.
  set(emulation OW_EMULATE_AVX512 OW_EMULATE_AMX)
  set_source_files_properties(runtime/cpu.cpp PROPERTIES COMPILE_DEFINITIONS "${emulation}")
endif()

# avx512_bf16 adds only the sources named *_bf16.cpp; for the rest it uses avx512's.
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS kernels/*.cpp)
set(bf16_sources ${kernel_sources})
list(FILTER bf16_sources INCLUDE REGEX "_bf16\\.cpp$")
set(dot_sources ${kernel_sources})
list(FILTER dot_sources INCLUDE REGEX "_dot\\.cpp$")
list(FILTER kernel_sources EXCLUDE REGEX "_(bf16|dot)\\.cpp$")

string(JOIN "," built_targets scalar ${OPWRIGHT_ISAS})
set_source_files_properties(runtime/isa.cpp PROPERTIES
                            COMPILE_DEFINITIONS "OW_BUILT_TARGETS=\"${built_targets}\"")

# The remaining arguments are the sources.
function(add_objects_for_isa name isa)
  string(TOUPPER ${isa} upper)
  add_library(${name} OBJECT ${ARGN})
  target_link_libraries(${name} PRIVATE opwright_options)
  target_compile_options(${name} PRIVATE ${flags_${isa}} ${OPWRIGHT_FLAGS_${upper}}
                         -fvisibility-inlines-hidden)
  target_compile_definitions(${name} PRIVATE OW_TARGET_${upper})
  if(name STREQUAL "kernels_${dot_of_${isa}}")
    target_compile_options(${name} PRIVATE ${flags_${dot_of_${isa}}})
    target_compile_definitions(${name} PRIVATE OW_ISA=${dot_of_${isa}} OW_HAS_DOT)
  else()
    target_compile_definitions(${name} PRIVATE OW_ISA=${isa})
  endif()
  if(OPWRIGHT_EMULATE_AVX512 AND name MATCHES "avx512|vnni")
    target_compile_definitions(${name} PRIVATE ${emulation})
    target_include_directories(${name} SYSTEM PRIVATE ${OPWRIGHT_EMULATE_AVX512})
  endif()
endfunction()

foreach(isa scalar ${OPWRIGHT_ISAS})
  set(sources ${kernel_sources})
  if(isa STREQUAL avx512_bf16)
    set(sources ${bf16_sources})
  endif()
  string(TOUPPER ${isa} upper)
  target_compile_definitions(opwright_options INTERFACE OW_BUILT_${upper})
  if(sources)
    add_objects_for_isa(kernels_${isa} ${isa} ${sources})
    # Linked after the baseline objects, so a shared inline function resolves to baseline code.
    target_link_libraries(opwright PRIVATE kernels_${isa})
  endif()
  if(dot_of_${isa})
    add_objects_for_isa(kernels_${dot_of_${isa}} ${isa} ${dot_sources})
    target_link_libraries(opwright PRIVATE kernels_${dot_of_${isa}})
  endif()
endforeach()

if(OPWRIGHT_EMULATE_AMX)
  target_compile_definitions(kernels_avx512_bf16 PRIVATE OW_EMULATE_AMX)
  set_source_files_properties(runtime/cpu.cpp PROPERTIES COMPILE_DEFINITIONS OW_EMULATE_AMX)
endif()
