find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND ${Python_EXECUTABLE} -c "import numpy; print(numpy.get_include())"
                OUTPUT_VARIABLE numpy_include OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(_core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_include_directories(_core SYSTEM PRIVATE ${numpy_include})
target_link_libraries(_core PRIVATE opwright)
set_target_properties(_core PROPERTIES INSTALL_RPATH "$<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>")

install(TARGETS _core opwright LIBRARY DESTINATION opwright RUNTIME DESTINATION opwright ARCHIVE EXCLUDE_FROM_ALL)

# For compile_kernel: the headers, and a line for each ISA with its name and its flags.
set(isa_flags "")
foreach(isa scalar ${OPWRIGHT_ISAS})
  string(JOIN " " line ${isa} ${flags_${isa}} ${common_flags})
  string(APPEND isa_flags "${line}\n")
endforeach()
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/flags.txt "${isa_flags}")
install(DIRECTORY ../simd ../compiled DESTINATION opwright/include)
install(FILES ../runtime/dtype.h DESTINATION opwright/include/runtime)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/flags.txt DESTINATION opwright/include)
