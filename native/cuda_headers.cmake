# Sets GPUFL_CUDA_INCLUDE_DIR to the headers in NVIDIA's wheels, which are build requirements.
find_package(Python REQUIRED COMPONENTS Interpreter)
if(NOT GPUFL_CUDA_INCLUDE_DIR)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import sys; print(*sys.path, sep=';', end='')"
    OUTPUT_VARIABLE python_path)
  find_path(GPUFL_CUDA_INCLUDE_DIR cupti.h
    PATHS ${python_path} PATH_SUFFIXES nvidia/cu13/include NO_DEFAULT_PATH)
endif()
if(NOT GPUFL_CUDA_INCLUDE_DIR)
  message(FATAL_ERROR "NVIDIA's headers were not found. Install the build requirements of "
    "pyproject.toml, or set GPUFL_CUDA_INCLUDE_DIR to a CUDA 13 include directory.")
endif()
