/* An example plugin. Its "device" is host memory, with a worker thread for each stream.
 *
 * As it stands it has only what is required: memory, copies and events. With -DEXAMPLE_FULL it
 * has every entry of every table, and a second device whose host memory is not coherent.
 *
 *   cc -shared -fPIC -pthread -I../include *.c -o libexample.so
 */
#ifndef EXAMPLE_H
#define EXAMPLE_H

#define _POSIX_C_SOURCE 200809L

#include <errno.h>
#include <gangway_plugin.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#if defined(EXAMPLE_FULL) && defined(__linux__)
#define EXAMPLE_SHARES
#endif

#define TOTAL_MEMORY ((size_t)1 << 30)
#define ALIGNMENT 256
#define SMALLEST_PAGE 65536
#define MAX_ARGS 12
#define MAX_PACKED 128
#define MAX_COOPERATIVE_BLOCKS 64

struct gw_device {
  bool coherent;          /* whether work uses host memory where it lies */
  pthread_mutex_t lock;   /* guards the rest of this struct, and every stream's queue and fence */
  pthread_cond_t changed; /* a fence was reached, or the device faulted */
  size_t allocated;       /* bytes of device memory */
  size_t running;         /* jobs that are touching memory at this moment */
  char fault[256];        /* empty until the device faults */
};

struct gw_memory {
  unsigned char *bytes; /* where work finds it */
  unsigned char *host;  /* where the host finds it; null for device memory */
  size_t size;
  bool mirrored; /* `host` and `bytes` are two copies, and both can be written */
  size_t committed; /* bytes of a reservation, guarded by the device's lock */
  int file;         /* behind shareable memory; -1 for an import */
};

typedef struct fence fence;

/* A command that points to nothing of Gangway's, so that it can run later. */
typedef struct task task;
struct task {
  bool (*run)(const task *task); /* false if it would go out of bounds */
  fence *reaches;                /* in place of `run`, for a graph's event */
  gw_origin origin;
  gw_dtype from, to; /* a built-in kernel's types */
  char symbol;       /* and its operation */
  uint32_t grid[3], block[3], cluster[3];
  struct {
    unsigned char *bytes; /* a buffer */
    uint64_t scalar;      /* or a value */
    size_t size;          /* of either */
  } args[MAX_ARGS]; /* those that are passed; the last can be a module's variables */
  unsigned char packed[MAX_PACKED];
  size_t packed_size;
};

/* Tasks that run one after another. */
typedef struct task_list {
  task *tasks;
  size_t count;
} task_list;

/* queue.c stands in for a vendor's driver. Functions that return int give 0 or an errno value. */
typedef struct queue queue;
int queue_create(gw_device *device, queue **made);
void queue_destroy(queue *queue);
int queue_tasks(queue *queue, const task *tasks, size_t count);
int queue_fence(queue *queue, fence **made);
int queue_wait(queue *queue, fence *awaited);
int queue_wait_peer(queue *queue, gw_device *peer, fence *awaited);
fence *fence_create(void); /* null if the memory is full */
void fence_release(gw_device *device, fence *released);
/* Sets *reached, after waiting if `block`. Returns the device's fault, or null. */
const char *fence_check(gw_device *device, const fence *checked, bool block, bool *reached);
uint64_t fence_time(const fence *reached); /* when it was reached, in nanoseconds */
void raise_fault(gw_device *device, const char *what, const gw_origin *origin);

struct gw_stream {
  queue *queue;
  gw_foreign *capture; /* where work goes instead, between begin_foreign and end_foreign */
};

/* Each recording makes a new fence, so a stream that waits for the old one is unaffected. */
struct gw_event {
  fence *latest;
};

/* device.c */
gw_status status_of(int code, gw_error *error);
gw_status make_task(const gw_command *command, const gw_origin *origin, task *made,
                    gw_error *error);
gw_status enqueue(gw_stream *stream, const task *tasks, size_t count, gw_error *error);
extern const gw_device_table device_table;

/* allocator.c and host_pinned.c */
unsigned char *align_up(unsigned char *bytes);
/* Books memory against the device's size, or gives it back. */
bool book(gw_device *device, size_t taken, size_t returned);
gw_memory *new_memory(size_t size); /* released by free() */
gw_status memory_address(gw_device *device, gw_memory *memory, uint64_t *address, gw_error *error);
extern const gw_allocator_table allocator_table;
extern const gw_host_pinned_table host_pinned_table;

#ifdef EXAMPLE_FULL
struct gw_kernel {
  task prototype; /* all but the grid and the arguments */
};

struct gw_foreign {
  task_list list;
};

/* kernel.c, builtin.c and suite.c */
gw_status load_kernel(gw_device *device, const gw_kernel_spec *spec, gw_kernel **kernel,
                      gw_error *error);
gw_status unload_kernel(gw_device *device, gw_kernel *kernel, gw_error *error);
gw_status new_kernel(const task *prototype, gw_kernel **kernel, gw_error *error);
gw_status check_config(gw_device *device, const gw_command *launch, gw_error *error);
/* What a kernel expects of one parameter, or of one field of a struct. */
typedef struct slot {
  gw_dtype dtype; /* 0 ends a list */
  uint32_t access; /* a gw_access, with any of the bits below */
} slot;
#define IS_FIELD 0x10u
#define IS_TABLE 0x20u
#define IS_ALSO_USED 0x40u
#define VALUE(type) {GW_DTYPE_##type, GW_ACCESS_NONE}
#define IN(type) {GW_DTYPE_##type, GW_ACCESS_READ}
#define OUT(type) {GW_DTYPE_##type, GW_ACCESS_WRITE}
#define IN_OUT(type) {GW_DTYPE_##type, GW_ACCESS_READ_WRITE}
typedef struct named_kernel {
  const char *name; /* null ends a list */
  bool (*run)(const task *job);
  slot slots[MAX_ARGS + 1];
} named_kernel;
/* Whether argument `index` has `count` elements of `type`. */
#define HOLDS(job, index, type, count) ((job)->args[index].size / sizeof(type) >= (count))
#define BUFFER(job, index, type) ((type *)(job)->args[index].bytes)
const named_kernel *find_name(const named_kernel *kernels, const char *name);
bool has_signature(const gw_kernel_spec *spec, const slot *slots);
bool find_builtin(const gw_kernel_spec *spec, task *prototype);
extern const named_kernel suite_kernels[];

/* suite_arguments.c and suite_grids.c */
extern const named_kernel argument_kernels[], grid_kernels[];

/* module.c */
gw_status load_module(gw_device *device, const gw_module_spec *spec, gw_module **module,
                      gw_error *error);
gw_status unload_module(gw_device *device, gw_module *module, gw_error *error);
gw_status load_module_kernel(gw_device *device, gw_module *module, const gw_kernel_spec *spec,
                             gw_kernel **kernel, gw_error *error);
gw_status module_kernel_name(gw_device *device, gw_module *module, size_t index, const char **name,
                             gw_error *error);
gw_status module_variable(gw_device *device, gw_module *module, const char *name, gw_region *region,
                          gw_error *error);

/* virtual_memory.c */
gw_status reserve(gw_device *device, const gw_allocation_request *request, size_t page_size,
                  gw_memory **memory, gw_error *error);
gw_status commit(gw_device *device, const gw_region *pages, const gw_origin *origin,
                 gw_error *error);
gw_status decommit(gw_device *device, const gw_region *pages, gw_error *error);
gw_status unreserve(gw_device *device, gw_memory *memory, gw_error *error);

/* shareable_memory.c */
gw_status allocate_shareable(gw_device *device, const gw_allocation_request *request,
                             gw_memory **memory, gw_error *error);
gw_status export_memory(gw_device *device, gw_memory *memory, int32_t *descriptor, gw_error *error);
gw_status import_memory(gw_device *device, int32_t descriptor, const gw_allocation_request *request,
                        gw_access access, gw_memory **memory, gw_error *error);
gw_status release_shared(gw_device *device, gw_memory *memory, gw_error *error);

/* graph_capture.c */
int append_tasks(task_list *list, const task *tasks, size_t count);
extern const gw_graph_capture_table graph_capture_table;
#endif

#endif
