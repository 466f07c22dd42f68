cmake_minimum_required(VERSION 3.20)
project(gpufl LANGUAGES CXX)

option(GPUFL_WERROR "Treat warnings as errors" OFF)
if(NOT SKBUILD_PROJECT_VERSION_FULL)
  set(SKBUILD_PROJECT_VERSION_FULL "unpackaged")
endif()

include(cuda_headers.cmake)
find_package(Threads REQUIRED)

# The sources are found by pattern, so that a new pass needs no line here.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS
  callsites/*.cpp cupti/*.cpp format/*.cpp host/*.cpp passes/*.cpp session/*.cpp)
add_library(gpufl SHARED inject.cpp ${sources})

set_target_properties(gpufl PROPERTIES
  CXX_STANDARD 17 CXX_STANDARD_REQUIRED ON CXX_EXTENSIONS OFF
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_include_directories(gpufl PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(gpufl SYSTEM PRIVATE ${GPUFL_CUDA_INCLUDE_DIR})
target_compile_definitions(gpufl PRIVATE GPUFL_VERSION="${SKBUILD_PROJECT_VERSION_FULL}")
target_compile_options(gpufl PRIVATE
  -Wall -Wextra -Wshadow -Wconversion -fno-semantic-interposition -ffunction-sections
  $<$<BOOL:${GPUFL_WERROR}>:-Werror>)
# GCC 16 guesses the target of a virtual call in std::future, and then warns about its own guess.
target_compile_options(gpufl PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-devirtualize-speculatively>)
target_link_libraries(gpufl PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
# A static libstdc++ suits hosts with an older one, and the version script keeps it private.
# nodelete: CUPTI keeps pointers to our callbacks for the life of the process.
# now: a signal handler may be on a stack too small for binding a symbol.
target_link_options(gpufl PRIVATE
  -static-libstdc++ "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map"
  LINKER:-z,nodelete LINKER:-z,now LINKER:-z,defs LINKER:--gc-sections)

add_custom_command(OUTPUT bindings.py DEPENDS gpufl.h write_bindings.py
  COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/write_bindings.py
    ${CMAKE_CURRENT_SOURCE_DIR}/gpufl.h bindings.py)
add_custom_target(bindings ALL DEPENDS bindings.py)

install(TARGETS gpufl LIBRARY DESTINATION gpufl/lib)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/bindings.py DESTINATION gpufl/lib)
install(FILES gpufl.h DESTINATION gpufl/include)
