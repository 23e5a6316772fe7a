// The runtime's headers. Nearly all that they declare is built in.
#pragma once

#define CUDA_VERSION 12000
#define CUDART_VERSION 12000

enum cudaRoundMode { cudaRoundNearest, cudaRoundZero, cudaRoundPosInf, cudaRoundMinInf };

// The toolkit's headers find their neighbours before our stand-ins. These guards empty those.
#define __DEVICE_TYPES_H__
#define __VECTOR_FUNCTIONS_H__
#define __VECTOR_TYPES_H__
#define __CUDA_RUNTIME_H__
#define __NV_SILENCE_DEPRECATION_BEGIN
#define __NV_SILENCE_DEPRECATION_END
