/* Stands in front of the OpenCL loader, which it links, and makes each device lack whatever the
   macros name. The functions that it leaves out are found in the loader. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#ifndef FLOAT_FLAGS_LACKED
#define FLOAT_FLAGS_LACKED 0
#endif
#ifndef MORE_OPTIONS
#define MORE_OPTIONS ""
#endif

#define LOADER(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

enum { SINGLE_FP_CONFIG = 0x101b, PROFILE = 0x102e, EXTENSIONS = 0x1030, WORK_GROUP_SIZE = 0x11b0 };
enum { DRIVER_VERSION = 0x102d, INVALID_BINARY = -42, INVALID_WORK_GROUP_SIZE = -54 };
enum { UUID = 0x106a, PCI_BUS_INFO = 0x410f };

static int answer(const char* text, char* value, size_t* size) {
  if (value) strcpy(value, text);
  if (size) *size = strlen(text) + 1;
  return 0;
}

int clGetDeviceInfo(void* device, uint32_t query, size_t room, void* value, size_t* size) {
#ifdef OTHER_DRIVER
  if (query == DRIVER_VERSION) return answer("0.1", value, size);
#endif
#ifdef IDENTIFIED
  const uint32_t pci[] = {1, 0x3b, 2, 5};
  if (query == EXTENSIONS) return answer("cl_khr_device_uuid cl_khr_pci_bus_info", value, size);
  if (query == UUID || query == PCI_BUS_INFO) {
    if (value) memcpy(value, query == UUID ? "0123456789abcdef" : (const char*)pci, 16);
    if (size) *size = 16;
    return 0;
  }
#endif
#ifdef EMBEDDED_WITH
  if (query == PROFILE) return answer("EMBEDDED_PROFILE", value, size);
  if (query == EXTENSIONS) return answer(EMBEDDED_WITH, value, size);
#endif
  int status = LOADER(clGetDeviceInfo)(device, query, room, value, size);
  if (query == SINGLE_FP_CONFIG && value) *(uint64_t*)value &= ~(uint64_t)FLOAT_FLAGS_LACKED;
  return status;
}

/* The embedded device's compiler has no double. The backend passes one string. */
#ifdef EMBEDDED_WITH
void* clCreateProgramWithSource(void* context, uint32_t count, const char** strings, size_t* lengths,
                                int* status) {
  const char* both[] = {"#define double no_such_type\n", strings[0]};
  return LOADER(clCreateProgramWithSource)(context, 2, both, NULL, status);
}
#endif

#ifdef REFUSES_BINARIES
void* clCreateProgramWithBinary(void* context, uint32_t count, void* devices, size_t* lengths,
                                void* binaries, int* statuses, int* status) {
  *status = INVALID_BINARY;
  return NULL;
}
#endif

int clBuildProgram(void* program, uint32_t count, void* devices, const char* options, void* notify,
                   void* data) {
  char all[4096];
  snprintf(all, sizeof all, "%s %s", options, MORE_OPTIONS);
  return LOADER(clBuildProgram)(program, count, devices, all, notify, data);
}

/* A fill that ends past 31 bits does nothing, and reports no error. */
#ifdef SHORT_FILLS
int clEnqueueFillBuffer(void* queue, void* buffer, void* pattern, size_t width, size_t offset,
                        size_t size, uint32_t count, void* after, void* event) {
  if (offset + size > INT32_MAX) return 0;
  return LOADER(clEnqueueFillBuffer)(queue, buffer, pattern, width, offset, size, count, after, event);
}
#endif

/* Every kernel reports one limit, and is held to another. */
#ifdef REPORTED_THREADS
int clGetKernelWorkGroupInfo(void* kernel, void* device, uint32_t query, size_t room, void* value,
                             size_t* size) {
  int status = LOADER(clGetKernelWorkGroupInfo)(kernel, device, query, room, value, size);
  if (query == WORK_GROUP_SIZE && value) *(size_t*)value = REPORTED_THREADS;
  return status;
}

int clEnqueueNDRangeKernel(void* queue, void* kernel, uint32_t dimensions, void* offset, void* grid,
                           size_t* block, uint32_t count, void* after, void* event) {
  size_t threads = 1;
  for (uint32_t axis = 0; block && axis < dimensions; axis++) threads *= block[axis];
  if (threads > ENFORCED_THREADS) return INVALID_WORK_GROUP_SIZE;
  return LOADER(clEnqueueNDRangeKernel)(queue, kernel, dimensions, offset, grid, block, count, after,
                                        event);
}
#endif
