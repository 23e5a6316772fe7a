/* Memory that other processes import. A Linux memory file stands in for a driver's allocation. */
#define _GNU_SOURCE /* for memfd_create and seals */
#include "example.h"

#ifdef EXAMPLE_SHARES
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* A file that shrank would kill every process that has it mapped. */
#define SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)

/* Returns null if that fails. The result has no descriptor of its own. */
static gw_memory *map_file(int file, size_t size, int protection) {
  gw_memory *made = malloc(sizeof *made);
  void *start = made ? mmap(NULL, size, protection, MAP_SHARED, file, 0) : MAP_FAILED;
  if (start == MAP_FAILED) {
    free(made);
    return NULL;
  }
  *made = (gw_memory){.bytes = start, .size = size, .file = -1};
  return made;
}

gw_status allocate_shareable(gw_device *device, const gw_allocation_request *request,
                             gw_memory **memory, gw_error *error) {
  size_t size = request->size;
  if (!book(device, size, 0)) return status_of(ENOMEM, error);
  int file = memfd_create("example", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  bool made = file >= 0 && !ftruncate(file, (off_t)size) && !fcntl(file, F_ADD_SEALS, SEALS);
  *memory = made ? map_file(file, size, PROT_READ | PROT_WRITE) : NULL;
  if (*memory) {
    (*memory)->file = file;
    return GW_OK;
  }
  if (file >= 0) close(file);
  book(device, 0, size);
  return status_of(ENOMEM, error);
}

gw_status export_memory(gw_device *device, gw_memory *memory, int32_t *descriptor,
                        gw_error *error) {
  *descriptor = fcntl(memory->file, F_DUPFD_CLOEXEC, 0);
  return *descriptor >= 0 ? GW_OK : gw_fail(error, GW_ERROR_DRIVER, errno, "no descriptor is left");
}

gw_status import_memory(gw_device *device, int32_t descriptor, const gw_allocation_request *request,
                        gw_access access, gw_memory **memory, gw_error *error) {
  struct stat file;
  int seals = fcntl(descriptor, F_GET_SEALS);
  if (seals < 0 || (seals & SEALS) != SEALS || fstat(descriptor, &file) ||
      (size_t)file.st_size != request->size) {
    return gw_fail(error, GW_ERROR_INVALID_ARGUMENT, EINVAL, "it is no export of that size");
  }
  int protection = access == GW_ACCESS_READ ? PROT_READ : PROT_READ | PROT_WRITE;
  *memory = map_file(descriptor, request->size, protection);
  return status_of(*memory ? 0 : ENOMEM, error);
}

gw_status release_shared(gw_device *device, gw_memory *memory, gw_error *error) {
  if (memory->file >= 0) {
    close(memory->file);
    book(device, 0, memory->size);
  }
  munmap(memory->bytes, memory->size);
  free(memory);
  return GW_OK;
}
#endif
