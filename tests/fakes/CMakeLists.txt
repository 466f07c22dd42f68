cmake_minimum_required(VERSION 3.20)
project(gpufl_stand_ins LANGUAGES CXX)
include(../../native/cuda_headers.cmake)
find_package(Threads REQUIRED)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_SKIP_RPATH ON)

function(stand_in target folder file)
  add_library(${target} SHARED ${ARGN})
  set_target_properties(${target} PROPERTIES
    PREFIX "" SUFFIX "" OUTPUT_NAME ${file} LIBRARY_OUTPUT_DIRECTORY ${folder})
  target_include_directories(${target} SYSTEM PRIVATE ${GPUFL_CUDA_INCLUDE_DIR})
  target_compile_options(${target} PRIVATE -O1 -Wall -Werror
    $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>)
  target_link_libraries(${target} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  target_link_options(${target} PRIVATE LINKER:-Bsymbolic)
endfunction()

stand_in(driver driver libcuda.so.1 driver.cpp driver_memory.cpp driver_graphs.cpp
  driver_compute.cpp driver_peers.cpp)
stand_in(nvml driver libnvidia-ml.so.1 nvml.cpp)
stand_in(disk disk libdisk.so disk.cpp)
foreach(major 12 13)
  stand_in(cupti${major} cupti${major} libcupti.so.${major}
    cupti_core.cpp cupti_activity.cpp cupti_pc_sampling.cpp cupti_sass.cpp
    cupti_metrics.cpp cupti_ranges.cpp)
  target_compile_definitions(cupti${major} PRIVATE FAKE_MAJOR=${major})
  stand_in(perfworks${major} cupti${major} libnvperf_host.so perfworks.cpp)
  # gpufl reads all of this library's static data, where a sanitizer would put its guard zones.
  target_compile_options(perfworks${major} PRIVATE -fno-sanitize=all)
endforeach()
