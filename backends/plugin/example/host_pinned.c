/* Pinned and registered memory. A device that is not coherent works on a second copy of it. */
#include "example.h"

static gw_status allocate_host(gw_device *device, const gw_allocation_request *request,
                               gw_memory **memory, void **address, gw_error *error) {
  size_t size = request->size;
  gw_memory *made = new_memory(device->coherent ? size : size + ALIGNMENT + size);
  if (!made) return status_of(ENOMEM, error);
  made->size = size;
  made->host = device->coherent ? made->bytes : align_up(made->bytes + size);
  made->mirrored = !device->coherent;
  *memory = made;
  *address = made->host;
  return GW_OK;
}

static gw_status free_host(gw_device *device, gw_memory *memory, gw_error *error) {
  free(memory);
  return GW_OK;
}

#ifdef EXAMPLE_FULL
static gw_status register_host(gw_device *device, void *address, size_t size, gw_access access,
                               gw_memory **memory, gw_error *error) {
  gw_memory *made = new_memory(device->coherent ? 0 : ALIGNMENT + size);
  if (!made) return status_of(ENOMEM, error);
  made->size = size;
  made->host = address;
  if (device->coherent) {
    made->bytes = address;
  } else {
    /* The copy is aligned as the original is, since kernels rely on that. */
    made->bytes = memcpy(made->bytes + (uintptr_t)address % ALIGNMENT, address, size);
    made->mirrored = access & GW_ACCESS_WRITE;
  }
  *memory = made;
  return GW_OK;
}

static gw_status unregister_host(gw_device *device, gw_memory *memory, gw_error *error) {
  if (memory->mirrored) memcpy(memory->host, memory->bytes, memory->size);
  free(memory);
  return GW_OK;
}

static gw_status begin_host_access(gw_device *device, const gw_region *region, gw_access access,
                                   const gw_origin *origin, gw_error *error) {
  const gw_memory *memory = region->memory;
  /* Even for a write, because the bytes that the host leaves alone keep their values. */
  if (memory->mirrored) {
    memcpy(memory->host + region->offset, memory->bytes + region->offset, region->size);
  }
  return GW_OK;
}

static gw_status end_host_access(gw_device *device, const gw_region *region, gw_access access,
                                 gw_error *error) {
  const gw_memory *memory = region->memory;
  if (memory->mirrored && access & GW_ACCESS_WRITE) {
    memcpy(memory->bytes + region->offset, memory->host + region->offset, region->size);
  }
  return GW_OK;
}

static gw_zero_copy zero_copy(gw_device *device, gw_memory *memory) {
  return device->coherent ? GW_ZERO_COPY_YES : GW_ZERO_COPY_NO;
}
#endif

const gw_host_pinned_table host_pinned_table = {
    .struct_size = sizeof host_pinned_table,
    .allocate_host = allocate_host,
    .free_host = free_host,
#ifdef EXAMPLE_FULL
    .register_host = register_host,
    .unregister_host = unregister_host,
    .begin_host_access = begin_host_access,
    .end_host_access = end_host_access,
    .kernel_address = memory_address,
    .zero_copy = zero_copy,
#endif
};
