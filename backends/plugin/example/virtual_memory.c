/* Reserving addresses, and committing their pages. The host's own paging stands in for a driver's. */
#define _DEFAULT_SOURCE  /* for MAP_ANONYMOUS */
#define _DARWIN_C_SOURCE /* likewise */
#include "example.h"

#ifdef EXAMPLE_FULL
#include <sys/mman.h>

static void *map_nothing(void *start, size_t size, int flags) {
  return mmap(start, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
}

/* Any page of this device can be committed by itself, so page_size changes nothing. */
gw_status reserve(gw_device *device, const gw_allocation_request *request, size_t page_size,
                  gw_memory **memory, gw_error *error) {
  gw_memory *made = malloc(sizeof *made);
  void *start = made ? map_nothing(NULL, request->size, 0) : MAP_FAILED;
  if (start == MAP_FAILED) {
    free(made);
    return status_of(ENOMEM, error);
  }
  *made = (gw_memory){.bytes = start, .size = request->size};
  *memory = made;
  return GW_OK;
}

static void count_committed(gw_device *device, gw_memory *memory, size_t added, size_t removed) {
  pthread_mutex_lock(&device->lock);
  memory->committed = memory->committed + added - removed;
  pthread_mutex_unlock(&device->lock);
}

gw_status decommit(gw_device *device, const gw_region *pages, gw_error *error) {
  book(device, 0, pages->size);
  count_committed(device, pages->memory, 0, pages->size);
  void *start = map_nothing(pages->memory->bytes + pages->offset, pages->size, MAP_FIXED);
  return status_of(start == MAP_FAILED ? ENOMEM : 0, error);
}

gw_status commit(gw_device *device, const gw_region *pages, const gw_origin *origin,
                 gw_error *error) {
  if (!book(device, pages->size, 0)) return status_of(ENOMEM, error);
  count_committed(device, pages->memory, pages->size, 0);
  unsigned char *start = pages->memory->bytes + pages->offset;
  if (mprotect(start, pages->size, PROT_READ | PROT_WRITE) == 0) return GW_OK;
  decommit(device, pages, error);
  return status_of(ENOMEM, error);
}

gw_status unreserve(gw_device *device, gw_memory *memory, gw_error *error) {
  book(device, 0, memory->committed);
  munmap(memory->bytes, memory->size);
  free(memory);
  return GW_OK;
}
#endif
