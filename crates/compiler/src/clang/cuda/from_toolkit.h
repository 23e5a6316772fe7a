// Includes the toolkit's header of the same name as this one, which is put in place of HEADER.
#if __has_include_next(<HEADER>)
#include <cuda_runtime.h>
// NVRTC has parts of these headers built in, and they leave those parts out for it.
#pragma push_macro("__CUDACC_RTC__")
#undef __CUDACC_RTC__
// A finding names the line that calls one of their functions.
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#pragma clang attribute(__attribute__((nodebug)), apply_to = hasType(functionType))
#include_next <HEADER>
#pragma clang attribute pop
#pragma pop_macro("__CUDACC_RTC__")
#else
// Unlike `#error`, a missing file ends the compile, so no other error buries this one.
#include <HEADER comes with CUDA: install a CUDA toolkit, or NVIDIA's pip wheel nvidia-cuda-runtime>
#endif
