/* Device memory. */
#include "example.h"

unsigned char *align_up(unsigned char *bytes) { return bytes + (-(uintptr_t)bytes % ALIGNMENT); }

/* The bytes follow the record. calloc initialises them without touching large ones. */
gw_memory *new_memory(size_t size) {
  gw_memory *made = calloc(1, sizeof *made + ALIGNMENT + size);
  if (made) *made = (gw_memory){.bytes = align_up((unsigned char *)(made + 1)), .size = size};
  return made;
}

bool book(gw_device *device, size_t taken, size_t returned) {
  pthread_mutex_lock(&device->lock);
  bool fits = taken <= TOTAL_MEMORY - device->allocated;
  if (fits) device->allocated = device->allocated + taken - returned;
  pthread_mutex_unlock(&device->lock);
  return fits;
}

static gw_status allocate(gw_device *device, const gw_allocation_request *request,
                          gw_memory **memory, gw_error *error) {
  if (!book(device, request->size, 0)) return status_of(ENOMEM, error);
  *memory = new_memory(request->size);
  if (*memory) return GW_OK;
  book(device, 0, request->size);
  return status_of(ENOMEM, error);
}

static gw_status free_memory(gw_device *device, gw_memory *memory, gw_error *error) {
  book(device, 0, memory->size);
  free(memory);
  return GW_OK;
}

#ifdef EXAMPLE_FULL
static gw_status available_memory(gw_device *device, uint64_t *bytes, gw_error *error) {
  pthread_mutex_lock(&device->lock);
  *bytes = TOTAL_MEMORY - device->allocated;
  pthread_mutex_unlock(&device->lock);
  return GW_OK;
}

gw_status memory_address(gw_device *device, gw_memory *memory, uint64_t *address, gw_error *error) {
  *address = (uintptr_t)memory->bytes;
  return GW_OK;
}

static gw_status raw_memory(gw_device *device, gw_memory *memory, void **raw, gw_error *error) {
  *raw = memory->bytes;
  return GW_OK;
}

static gw_status adopt_memory(gw_device *device, uint64_t address, size_t size, gw_memory **memory,
                              gw_error *error) {
  *memory = malloc(sizeof **memory);
  if (!*memory) return status_of(ENOMEM, error);
  **memory = (gw_memory){.bytes = (unsigned char *)(uintptr_t)address, .size = size};
  return GW_OK;
}

static gw_status disown_memory(gw_device *device, gw_memory *memory, gw_error *error) {
  free(memory);
  return GW_OK;
}

/* Only a device that checks its callers needs this. */
static void observe_block(gw_device *device, const gw_region *region, gw_block_event event,
                          const gw_origin *origin) {
  if (event == GW_BLOCK_ISSUED && region->offset + region->size > region->memory->size) {
    raise_fault(device, "a tensor lies outside its allocation", origin);
  }
}
#endif

const gw_allocator_table allocator_table = {
    .struct_size = sizeof allocator_table,
    .allocate = allocate,
    .free_memory = free_memory,
#ifdef EXAMPLE_FULL
    .available_memory = available_memory,
    .device_address = memory_address,
    .raw_memory = raw_memory,
    .observe_block = observe_block,
    .adopt_memory = adopt_memory,
    .disown_memory = disown_memory,
    .reserve = reserve,
    .commit = commit,
    .decommit = decommit,
    .unreserve = unreserve,
#endif
#ifdef EXAMPLE_SHARES
    .allocate_shareable = allocate_shareable,
    .export_memory = export_memory,
    .import_memory = import_memory,
    .release_shared = release_shared,
#endif
};
