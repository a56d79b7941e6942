cmake_minimum_required(VERSION 3.26)
project(opwright LANGUAGES CXX)

option(OPWRIGHT_PYTHON "Build the Python extension" ON)
option(OPWRIGHT_TESTS "Build the C++ tests" OFF)
option(OPWRIGHT_BENCH "Build the C++ benchmarks" OFF)
option(OPWRIGHT_WERROR "Treat compiler warnings as errors" OFF)
set(OPWRIGHT_SANITIZE "" CACHE STRING "A value for -fsanitize=, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(MSVC OR (WIN32 AND NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang))
  # GCC does not align AVX registers on the stack there, and MSVC lacks the vector extensions.
  message(FATAL_ERROR "On Windows, build with clang++ and Ninja: see docs/install.md")
endif()
find_package(Threads REQUIRED)

# No contraction: a value must get the same bits on every path that computes it.
set(common_flags -Wall -Wextra -ffp-contract=off -fno-math-errno)
add_library(opwright_options INTERFACE)
target_include_directories(opwright_options INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_options(opwright_options INTERFACE ${common_flags}
                       $<$<BOOL:${OPWRIGHT_WERROR}>:-Werror>)
target_link_libraries(opwright_options INTERFACE Threads::Threads)
if(OPWRIGHT_SANITIZE)
  target_compile_options(opwright_options INTERFACE -fsanitize=${OPWRIGHT_SANITIZE}
                         -fno-sanitize-recover=all -g1)
  target_link_options(opwright_options INTERFACE -fsanitize=${OPWRIGHT_SANITIZE})
endif()

# One library holds the one copy of the kernels. Python links it and ONNX Runtime loads it.
file(GLOB_RECURSE baseline_sources CONFIGURE_DEPENDS runtime/*.cpp nodes/*.cpp ort/*.cpp)
add_library(opwright SHARED ${baseline_sources})
target_link_libraries(opwright PUBLIC opwright_options)
# Compiled apart, these files spend most of their time on the same standard headers. GCC takes the
# files of a batch for headers, and so warns of their private types.
set_target_properties(opwright PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 16)
target_compile_options(opwright PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
# GCC copies a shape or a small struct with `rep movs`, which takes longer to start than memcpy does.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  target_compile_options(opwright PRIVATE -mstringop-strategy=libcall)
endif()
if(WIN32)
  set_target_properties(opwright PROPERTIES PREFIX "" WINDOWS_EXPORT_ALL_SYMBOLS ON)
  target_compile_definitions(opwright_options INTERFACE NOMINMAX _USE_MATH_DEFINES _CRT_SECURE_NO_WARNINGS)
elseif(NOT APPLE)
  # Pool threads and thread-local scratch outlive a host's dlclose.
  target_link_options(opwright PRIVATE LINKER:-z,nodelete LINKER:-Bsymbolic-functions)
  # Or GCC inlines no function that the library exports.
  target_compile_options(opwright PRIVATE -fno-semantic-interposition)
endif()

include(isas.cmake)

string(TOUPPER "${CMAKE_BUILD_TYPE}" build_type)
string(JOIN " " reported_flags ${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_${build_type}} ${common_flags})
execute_process(COMMAND git describe --always --dirty --abbrev=12
                WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE revision
                OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
set_source_files_properties(runtime/build_info.cpp PROPERTIES COMPILE_DEFINITIONS
  "OW_COMPILER=\"${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}\";OW_FLAGS=\"${reported_flags}\";OW_REVISION=\"${revision}\"")

if(OPWRIGHT_PYTHON)
  add_subdirectory(python)
endif()
if(OPWRIGHT_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(OPWRIGHT_BENCH)
  add_subdirectory(bench)
endif()
