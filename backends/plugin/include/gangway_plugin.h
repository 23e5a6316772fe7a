/* The interface between Gangway and a custom device. C99 or C++11; nothing to link against.
 * SPDX-License-Identifier: MIT OR Apache-2.0
 *
 * A plugin is a shared library that exports one function, gangway_plugin(), at the end of this
 * file. It translates calls for its driver and reports errors. Gangway does the caching, the
 * checking of arguments, the ordering between streams and the tracking of lifetimes.
 *
 * WHAT GANGWAY PROMISES
 *   1. Each handle came from the same gw_device and has not been released. The entries that take
 *      a peer say which handles are that peer's.
 *   2. Each region lies within its allocation and is not empty. What work touches of a reservation
 *      is committed.
 *   3. Nothing is released while unfinished work uses it, unless the device has faulted.
 *   4. Everything is released before its device is closed. The library is never unloaded.
 *   5. A pointer is not null unless its comment says so. What it points to lasts only until the
 *      call returns, so copy what queued work needs.
 *   6. What goes with a capability is asked only of a device that claims it.
 *
 * THREADS
 *   Any call can come from any thread, so make the device current on entry if the driver needs
 *   that. Calls that name the same stream never run at the same time, and nor do calls that name
 *   the same graph. All other calls may. No exception or longjmp may leave a call.
 *
 * GROWTH
 *   A plugin works with every Gangway of its GW_ABI_VERSION, older or newer than this header.
 *   - A struct that starts with struct_size gains fields at its end. The others never change.
 *   - Set a table's struct_size to its sizeof. Gangway takes entries beyond that as null, and
 *     ignores those that it does not know.
 *   - In a struct from Gangway, test with GW_HAS before touching a field marked "Since". Version 1
 *     began with all the unmarked ones.
 *   - A list of growing structs is an array of pointers, so indexing never depends on their size.
 *   - Enumerations are fixed-width integers whose values are never reused. Answer an unknown one
 *     with GW_ERROR_UNSUPPORTED, but ignore an unknown gw_event_wait, gw_stream_priority or
 *     gw_block_event, which are hints. Gangway ignores capabilities that it does not know.
 */
#ifndef GANGWAY_PLUGIN_H
#define GANGWAY_PLUGIN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Changes only if the interface breaks, and not when it grows. */
#define GW_ABI_VERSION 1u

/* Whether the struct of this type at `pointer` is long enough to have `field`. */
#define GW_HAS(type, pointer, field) \
  (offsetof(type, field) + sizeof((pointer)->field) <= (pointer)->struct_size)

/* Handles. The plugin defines these structs, or casts any word to the pointer, zero included:
 * Gangway never looks inside. */
typedef struct gw_device gw_device;   /* an open device */
typedef struct gw_stream gw_stream;   /* a queue of work that runs in order */
typedef struct gw_event gw_event;     /* a point in a stream */
typedef struct gw_memory gw_memory;   /* one allocation: device, pinned or registered memory */
typedef struct gw_kernel gw_kernel;   /* a loaded kernel */
typedef struct gw_module gw_module;   /* a loaded file or image of many kernels */
typedef struct gw_graph gw_graph;     /* an instantiated graph */
typedef struct gw_foreign gw_foreign; /* another library's work, as the driver captured it */

/* ---- Errors ---------------------------------------------------------------------------------- */

/* A call that fails has queued nothing and made nothing, and its outputs are ignored. A failed
 * release is never tried again, except end_host_access.
 *
 * A plugin may hold commands back and hand them to its driver as a batch, in record_event at the
 * latest. If the driver refuses the batch, commands for which submit returned GW_OK are at stake:
 *   - If they are still queued, in order, and the next record_event tries them again, return the
 *     driver's error, such as GW_ERROR_OUT_OF_MEMORY. The event then counts as not recorded.
 *   - If any is lost, return GW_ERROR_DEVICE_FAULT, from this call or from the first that finds out,
 *     and let no event behind it complete. After any other status Gangway records another event,
 *     and would take the lost work as done.
 * GW_COMMAND_COPY_MANY alone may fail with some of its copies queued. Return the driver's error.
 * Those copies keep their place in the stream, and Gangway keeps their memory until they finish. */
typedef int32_t gw_status;
#define GW_OK 0
#define GW_ERROR_DRIVER 1        /* the call failed and the device still works; any unknown value */
#define GW_ERROR_UNAVAILABLE 2   /* the driver is missing or too old */
#define GW_ERROR_UNSUPPORTED 3   /* the device cannot do this */
#define GW_ERROR_OUT_OF_MEMORY 4 /* the device still works */
#define GW_ERROR_KERNEL_BUILD 5  /* a kernel did not compile or load */
/* Work faulted or the device was lost. Once this is returned no queued work may touch host memory,
 * and releasing things must still be harmless. */
#define GW_ERROR_DEVICE_FAULT 6
/* Only for check_config, import_memory and the entries of modules. From any other they mean
 * GW_ERROR_DRIVER. */
#define GW_ERROR_NOT_FOUND 7        /* a module has no kernel or variable of that name */
#define GW_ERROR_LIMIT_EXCEEDED 8   /* the kernel cannot have a launch so large */
#define GW_ERROR_INVALID_ARGUMENT 9 /* the kernel needs other clusters, or a descriptor is wrong */

/* Where a failing call leaves its account. Each call has its own. */
typedef struct gw_error gw_error;
struct gw_error {
  size_t struct_size;
  /* Keeps the driver's own code and a copy of `text`: UTF-8 of any length, or null. */
  void (*report)(gw_error *error, int64_t code, const char *text);
};

/* return gw_fail(error, GW_ERROR_DRIVER, result, npu_error_string(result)); */
static inline gw_status gw_fail(gw_error *error, gw_status status, int64_t code, const char *text) {
  error->report(error, code, text);
  return status;
}

/* ---- Describing a device --------------------------------------------------------------------- */

typedef uint32_t gw_device_class;
#define GW_CLASS_ACCELERATOR 0u
#define GW_CLASS_GPU 1u
#define GW_CLASS_CPU 2u
#define GW_CLASS_SIMULATOR 3u

/* The optional parts of a device. Claiming one without what it needs is an error at load. */
typedef uint64_t gw_capabilities;
/* It runs GW_COMMAND_FILL. Otherwise Gangway fills with copies. */
#define GW_CAP_FILL 0x1u
/* It runs GW_COMMAND_LAUNCH. Needs load_kernel. */
#define GW_CAP_KERNELS 0x2u
/* Memory has addresses that kernels can use. Needs device_address and kernel_address. */
#define GW_CAP_DEVICE_ADDRESSES 0x4u
/* The host may have one part of a pinned allocation while work uses another part. */
#define GW_CAP_COHERENT_HOST_MEMORY 0x8u
/* It allocates GW_CACHING_WRITE_COMBINED memory. */
#define GW_CAP_WRITE_COMBINED 0x10u
/* It page-locks existing memory. Needs register_host and unregister_host. */
#define GW_CAP_HOST_REGISTRATION 0x20u
/* It registers memory that cannot be written. Needs GW_CAP_HOST_REGISTRATION. */
#define GW_CAP_READ_ONLY_REGISTRATION 0x40u
/* Registered memory is as good as pinned memory, so Gangway makes large pinned allocations by
 * registering huge pages. Needs GW_CAP_HOST_REGISTRATION. */
#define GW_CAP_PIN_BY_REGISTRATION 0x80u
/* It runs graphs itself. Needs gw_graph_capture_table and GW_CAP_FILL. */
#define GW_CAP_NATIVE_GRAPHS 0x100u
/* Its graphs hold foreign work. Needs the three *_foreign entries and GW_CAP_NATIVE_GRAPHS. */
#define GW_CAP_FOREIGN_CAPTURE 0x200u
/* Other libraries can be given its streams and memory. Needs raw_stream and raw_memory. */
#define GW_CAP_RAW_HANDLES 0x400u
/* Likewise its graphs. Needs raw_graph, raw_executable and GW_CAP_NATIVE_GRAPHS. */
#define GW_CAP_RAW_GRAPHS 0x800u
/* A model can run on it with its parameters left on the host. */
#define GW_CAP_HOST_PARAMETERS 0x1000u
/* It wants to hear how allocations are divided. Needs observe_block. */
#define GW_CAP_BLOCK_OBSERVER 0x2000u
/* It runs GW_COMMAND_COPY_MANY, faster than one copy after another. */
#define GW_CAP_BATCHED_COPIES 0x4000u
/* It takes another library's streams. Needs adopt_stream, disown_stream and GW_CAP_RAW_HANDLES. */
#define GW_CAP_ADOPTED_STREAMS 0x8000u
/* Likewise its memory. Needs adopt_memory, disown_memory and GW_CAP_DEVICE_ADDRESSES. */
#define GW_CAP_ADOPTED_MEMORY 0x10000u
/* Its graphs hold GW_COMMAND_RECORD_EVENT. Needs GW_CAP_NATIVE_GRAPHS. Without patch_event the claim
 * is ignored, since an older plugin that wraps a newer one can pass it on unawares. */
#define GW_CAP_GRAPH_EVENTS 0x20000u

/* For the same reason, a claim of any below is ignored unless gw_plugin.confirmed has it too. */
/* It loads modules. Needs load_module, unload_module, load_module_kernel and GW_CAP_KERNELS. */
#define GW_CAP_MODULES 0x40000u
/* Its kernels take GW_PARAM_STRUCT. Needs GW_CAP_KERNELS. Only with GW_CAP_DEVICE_ADDRESSES is it
 * given a struct that holds a pointer. */
#define GW_CAP_STRUCT_ARGUMENTS 0x80000u
/* Its kernels take GW_PARAM_TABLE and GW_PARAM_ALSO_USED. Needs GW_CAP_DEVICE_ADDRESSES. */
#define GW_CAP_INDIRECT_BUFFERS 0x100000u
/* It honours a launch's `cluster`. Needs GW_CAP_KERNELS. */
#define GW_CAP_CLUSTER_LAUNCH 0x200000u
/* It honours a launch's `cooperative`. Needs check_config and GW_CAP_KERNELS. */
#define GW_CAP_COOPERATIVE_LAUNCH 0x400000u
/* Its graphs hold GW_NODE_RESIZABLE. Needs GW_CAP_NATIVE_GRAPHS. */
#define GW_CAP_RESIZABLE_LAUNCHES 0x800000u
/* It reserves addresses and commits their pages. Needs reserve, commit, decommit, unreserve and
 * GW_CAP_DEVICE_ADDRESSES. */
#define GW_CAP_VIRTUAL_MEMORY 0x1000000u
/* Other work and the host can use the bytes that a launch leaves `untouched` while it runs. Needs
 * GW_CAP_KERNELS. */
#define GW_CAP_UNTOUCHED_RANGES 0x2000000u
/* It runs GW_COMMAND_COPY_BLOCKS, in its graphs too. */
#define GW_CAP_BLOCK_COPIES 0x4000000u
/* It runs GW_COMMAND_COPY_PITCHED, in its graphs too. */
#define GW_CAP_PITCHED_COPIES 0x8000000u
/* Its streams have priorities. Needs create_stream_with_priority. */
#define GW_CAP_STREAM_PRIORITIES 0x10000000u
/* Its events can be timed. Needs create_timed_event and elapsed. */
#define GW_CAP_TIMED_EVENTS 0x20000000u
/* Host accesses that only read can overlap or be equal. Needs GW_CAP_COHERENT_HOST_MEMORY. */
#define GW_CAP_OVERLAPPING_HOST_READS 0x40000000u
/* Its streams wait for the events of its peers, and copy from their memory. A peer is any open
 * device of this plugin that claims this too. Needs enable_peer_access, wait_peer_event and
 * copy_from_peer. */
#define GW_CAP_PEER_COPIES 0x80000000u
/* It makes memory that other processes can import. Needs allocate_shareable, export_memory,
 * import_memory and release_shared, and a system that has file descriptors. */
#define GW_CAP_SHAREABLE_MEMORY 0x100000000u
/* It reads another library's graph, and its graphs hold GW_COMMAND_IMPORTED. Needs read_graph,
 * copy_graph and GW_CAP_FOREIGN_CAPTURE, and is of use only with GW_CAP_DEVICE_ADDRESSES. */
#define GW_CAP_IMPORTED_GRAPHS 0x200000000u

/* A language that the driver compiles. With one, every built-in kernel arrives as source. */
typedef uint32_t gw_dialect;
#define GW_DIALECT_NONE 0u
#define GW_DIALECT_CUDA 1u /* an extern "C" kernel; a buffer is one pointer */
#define GW_DIALECT_HIP 2u  /* the same */
/* OpenCL C 1.2. A buffer is two parameters: its allocation, then its offset in bytes as a ulong.
 * One more at the end, a __local pointer, gets the launch's dynamic shared memory. */
#define GW_DIALECT_OPENCL 3u

/* Arrives holding the defaults in brackets. Assign fields one by one, never the whole struct. */
typedef struct gw_device_info {
  size_t struct_size;
  char name[256];                 /* the product's name, in UTF-8 [empty] */
  gw_device_class device_class;   /* [GW_CLASS_ACCELERATOR] */
  gw_dialect dialect;             /* [GW_DIALECT_NONE] */
  gw_capabilities capabilities;   /* [none] */
  uint64_t total_memory;          /* bytes of device memory; it has to be set [0] */
  uint64_t max_allocation;        /* the largest device or pinned allocation [no limit] */
  uint64_t alignment;             /* of every such allocation: a power of two, 8 or more [256] */
  uint32_t max_block_threads;     /* the most threads in one block [1024] */
  uint32_t max_block[3];          /* and along each dimension [1024, 1024, 64] */
  uint32_t max_grid[3];           /* the most blocks [2^31 - 1, 65535, 65535] */
  uint64_t max_dynamic_shared;    /* the most shared bytes that a launch may ask for [0] */
  uint64_t max_patches_per_graph; /* after so many, Gangway instantiates afresh [0: no limit] */

  /* Since 0.1.1. These tune Gangway. Each arrives as 0, for its default. */
  uint32_t max_graph_width;         /* the most nodes of a graph side by side, up to 16 */
  uint32_t min_readers_to_copy;     /* a graph's input that keeps being replaced is copied, and its
                                     * nodes are not patched, if it has at least so many readers */
  uint64_t copied_bytes_per_reader; /* and at most so many bytes for each */
  uint32_t min_batched_copies;      /* fewer copies than this are submitted one by one */
  uint64_t max_batched_copy;        /* a larger one is batched only while there is no other work */

  /* Since 0.1.1. Each arrives as 0, for the default in brackets. */
  uint32_t max_cluster_blocks; /* the most blocks in one cluster [8] */
  uint64_t max_param_bytes;    /* the largest packed_size of a kernel [4096] */
  uint64_t page_size;          /* the smallest page of a reservation: a power of two, at least the
                                * alignment [2 MiB] */

  /* Since 0.1.1. Each arrives as zeros, which say that the device has none. */
  uint8_t uuid[16];     /* the same in every process */
  char pci_address[32]; /* domain, bus, device and function in hexadecimal: "0000:3b:00.0" */
} gw_device_info;

/* ---- Work ------------------------------------------------------------------------------------ */

/* The line of the user's program that asked for something, for reports. `file` lasts for ever. */
typedef struct gw_origin {
  const char *file;
  uint32_t line;
  uint32_t column;
} gw_origin;

/* A range of bytes in one allocation of any sort. */
typedef struct gw_region {
  gw_memory *memory;
  size_t offset;
  size_t size;
} gw_region;

/* What is done to a region. Bytes that a write leaves out keep their values. */
typedef uint32_t gw_access;
#define GW_ACCESS_NONE 0u
#define GW_ACCESS_READ 1u
#define GW_ACCESS_WRITE 2u
#define GW_ACCESS_READ_WRITE 3u

/* Element types, as safetensors names them. */
typedef uint32_t gw_dtype;
#define GW_DTYPE_BOOL 1u
#define GW_DTYPE_U8 2u
#define GW_DTYPE_I8 3u
#define GW_DTYPE_U16 4u
#define GW_DTYPE_I16 5u
#define GW_DTYPE_U32 6u
#define GW_DTYPE_I32 7u
#define GW_DTYPE_U64 8u
#define GW_DTYPE_I64 9u
#define GW_DTYPE_F16 10u
#define GW_DTYPE_BF16 11u
#define GW_DTYPE_F32 12u
#define GW_DTYPE_F64 13u
#define GW_DTYPE_C64 14u
#define GW_DTYPE_F4 15u
#define GW_DTYPE_F6_E2M3 16u
#define GW_DTYPE_F6_E3M2 17u
#define GW_DTYPE_F8_E4M3 18u
#define GW_DTYPE_F8_E5M2 19u
#define GW_DTYPE_F8_E4M3FNUZ 20u
#define GW_DTYPE_F8_E5M2FNUZ 21u
#define GW_DTYPE_F8_E8M0 22u

typedef uint32_t gw_param_kind;
#define GW_PARAM_SCALAR 1u
#define GW_PARAM_BUFFER 2u
#define GW_PARAM_STRUCT 3u    /* passed by value; its fields are scalars, buffers and tables */
#define GW_PARAM_TABLE 4u     /* a pointer to an array of pointers, which Gangway fills */
#define GW_PARAM_ALSO_USED 5u /* not passed: buffers that the kernel finds by its own means */

/* One parameter of a kernel, one field of a struct, or one variable of a module. A kernel's packed
 * bytes are its parameters laid out as the fields of a C struct are, with 8 bytes to a pointer. */
typedef struct gw_param {
  size_t struct_size;
  const char *name;
  gw_dtype dtype;   /* of the value, or of the buffer's elements */
  gw_access access; /* what the kernel does to a buffer; GW_ACCESS_NONE for a value */
  size_t alignment; /* of a buffer's start, or of a struct */

  /* Since 0.1.1. Before it, each was a scalar or a buffer. */
  gw_param_kind kind;
  size_t offset;                        /* among the kernel's packed bytes, even for a field */
  size_t size;                          /* there; offset and size are 0 for what is not passed */
  const struct gw_param *const *fields; /* STRUCT: the declared ones, which can leave gaps */
  size_t field_count;                   /* STRUCT */
} gw_param;

/* A kernel to load: from the image if there is one, else from the source, else by its name. */
typedef struct gw_kernel_spec {
  size_t struct_size;
  const char *name;
  const gw_param *const *params;
  size_t param_count; /* 0 to 64 */
  const char *source; /* a whole file in the device's dialect, or null */
  const void *image;  /* what the user gave as ImageFormat::Vendor, at any alignment, or null */
  size_t image_size;
  size_t packed_size; /* up to max_param_bytes. Since 0.1.1. */
} gw_kernel_spec;

typedef struct gw_named_text {
  const char *name;
  const char *text;
} gw_named_text;

/* A module to load: from the image if there is one, else from the source, else by its name. */
typedef struct gw_module_spec {
  size_t struct_size;
  const char *name;   /* what a compile error calls the source file */
  const char *source; /* as in gw_kernel_spec, and so are the next two */
  const void *image;
  size_t image_size;
  const gw_named_text *defines; /* macros, each with its value */
  size_t define_count;
  const gw_named_text *headers; /* what #include finds before any file */
  size_t header_count;
  const char *const *include_folders; /* where it then looks, in order */
  size_t include_folder_count;
  const char *const *flags; /* the user's options for the compiler of the device's dialect */
  size_t flag_count;
  const char *architecture;     /* to compile for in place of the device's own, or null */
  const char *const *instances; /* template kernels to instantiate, named as in C++ */
  size_t instance_count;
  const gw_param *const *variables; /* those that module_variable will be asked for */
  size_t variable_count;
} gw_module_spec;

typedef uint32_t gw_arg_kind;
#define GW_ARG_SCALAR 1u
#define GW_ARG_BUFFER 2u
#define GW_ARG_EMPTY_BUFFER 3u /* a buffer with no elements: pass the kernel a null pointer */

/* How the kernel comes by an argument. Only the first takes a place among its parameters. */
typedef uint32_t gw_arg_role;
#define GW_ROLE_PASSED 0u      /* a scalar, a buffer, a struct's field or a table's array */
#define GW_ROLE_TABLE_ENTRY 1u /* the array that was last passed points to it */
#define GW_ROLE_ALSO_USED 2u
#define GW_ROLE_VARIABLE 3u /* of the kernel's module */

/* One argument of a launch, of its parameter's type. Fields of the other kinds are zero. */
typedef struct gw_arg {
  size_t struct_size;
  gw_arg_kind kind;
  gw_access access;   /* BUFFER */
  gw_region region;   /* BUFFER: two of one launch can overlap */
  uint64_t scalar;    /* SCALAR: the value is the first scalar_size bytes, and the rest are zero */
  size_t scalar_size; /* SCALAR */

  /* Since 0.1.1. */
  gw_arg_role role;
  size_t offset; /* PASSED, in a launch that has `packed`: its place there */
} gw_arg;

typedef uint32_t gw_command_kind;
#define GW_COMMAND_COPY 1u    /* regions of one size that do not overlap, at any alignment */
#define GW_COMMAND_FILL 2u    /* a region whose address and size are multiples of pattern_size */
#define GW_COMMAND_LAUNCH 3u  /* a grid that is not empty and keeps to the device's limits */
#define GW_COMMAND_FOREIGN 4u /* only in a graph, which copies the work: the handle is released */
/* Copies in any order: nothing that one writes is touched by another. Never in a graph. They are
 * small, except while the context has no other work, when they can be megabytes. */
#define GW_COMMAND_COPY_MANY 5u
/* Only in a graph. Each launch records the event before launch_graph returns, as record_event would.
 * It completes when the stream's earlier work and the nodes with a path to this one have finished,
 * and does not wait for the other nodes. At a launch it is complete or was never recorded, and no
 * other node or call uses it. It can be released before the graph is. A recording has at most 8
 * such nodes. They are its last, and each names the one before it. */
#define GW_COMMAND_RECORD_EVENT 6u
/* Copies listed blocks of `from` to listed blocks of `to`, in any order, and touches no others. The
 * regions can overlap, but nothing that a move writes is touched by another. There can be no moves.
 * When the command runs, `table` starts with the same moves, so there is no list to keep. It
 * can be host memory if `to` or `from` is. */
#define GW_COMMAND_COPY_BLOCKS 7u
/* Copies rows in any order, and touches nothing between them. `to` and `from` are the first rows.
 * The two ends can interleave, but no row of one overlaps a row of the other. This kind and the
 * last can be of any size and alignment, run beside other work, and be in a graph. */
#define GW_COMMAND_COPY_PITCHED 8u
/* Only in a graph: runs `foreign`, which came from copy_graph, with the `edits`. The node takes a copy
 * and edits that alone, so many can be made from one handle, on any threads at once. In a patch, the
 * nodes with no edit keep what earlier edits gave them, though the memory at those addresses may have
 * been freed and allocated again. The memory that an edited node had may be gone. */
#define GW_COMMAND_IMPORTED 9u

/* New parameters for a node that read_graph listed. Only addresses in them have changed. */
typedef struct gw_node_edit {
  size_t node;
  const void *params; /* at any alignment */
  size_t params_size;
} gw_node_edit;

/* Block numbers, counted from the start of each region. */
typedef struct gw_block_move {
  uint32_t to;
  uint32_t from;
} gw_block_move;

typedef struct gw_copy {
  gw_region to;
  gw_region from;
} gw_copy;

/* One piece of work, on any mix of device, pinned and registered memory. Fields of the other kinds
 * are zero.
 *
 * A launch's arguments are one flat list with every buffer that it touches, in the order of the
 * parameters: one for a scalar or a buffer, those of each field for a struct, the array and then
 * each entry for a table, and each buffer that is also used. The module's variables come last.
 *
 * If a parameter is more than a scalar or a buffer, `packed` has the bytes to pass, with null for
 * each pointer. Copy them, and put each GW_ROLE_PASSED buffer's address at its `offset`. */
typedef struct gw_command {
  size_t struct_size;
  gw_command_kind kind;
  uint32_t pattern_size;     /* FILL: 1, 2, 4 or 8 */
  uint64_t pattern;          /* FILL: its first pattern_size bytes are repeated */
  gw_region to;              /* COPY, FILL, COPY_BLOCKS, COPY_PITCHED */
  gw_region from;            /* COPY, COPY_BLOCKS, COPY_PITCHED */
  gw_kernel *kernel;         /* LAUNCH */
  uint32_t grid[3];          /* LAUNCH: blocks along x, y and z */
  uint32_t block[3];         /* LAUNCH: threads of one block */
  size_t shared_size;        /* LAUNCH: dynamic shared bytes for each block */
  const gw_arg *const *args; /* LAUNCH */
  size_t arg_count;          /* LAUNCH */
  gw_foreign *foreign;       /* FOREIGN, IMPORTED */
  const gw_copy *copies;     /* COPY_MANY: each as for COPY */
  size_t copy_count;         /* COPY_MANY */

  /* Since 0.1.1. */
  gw_event *event;      /* RECORD_EVENT */
  uint32_t cluster[3];  /* LAUNCH: blocks of one cluster, which divide the grid's, or all 0 */
  uint32_t cooperative; /* LAUNCH: 1 if all blocks must run at once, to wait for each other */
  const void *packed;   /* LAUNCH: at any alignment, or null */
  size_t packed_size;   /* LAUNCH: 0 if `packed` is null */

  /* Since 0.1.1. */
  const gw_region *untouched; /* LAUNCH: bytes that the kernel neither reads nor writes, or null.
                               * They come in any order, can overlap, and can lie anywhere. */
  size_t untouched_count;     /* LAUNCH */
  size_t block_size;          /* COPY_BLOCKS: 1 or more */
  const gw_block_move *moves; /* COPY_BLOCKS */
  size_t move_count;          /* COPY_BLOCKS */
  gw_region table;            /* COPY_BLOCKS: aligned to 8 bytes, and perhaps longer than needed */
  size_t rows;                /* COPY_PITCHED: 1 or more */
  size_t to_pitch;            /* COPY_PITCHED: bytes from the start of one row to the next */
  size_t from_pitch;          /* COPY_PITCHED */
  const gw_node_edit *edits;  /* IMPORTED: in the order of their nodes, once each */
  size_t edit_count;          /* IMPORTED */
} gw_command;

/* ---- Streams, events and kernels ------------------------------------------------------------- */

/* How a thread should wait for an event. A driver with one way ignores it. */
typedef uint32_t gw_event_wait;
#define GW_WAIT_FAST 0u  /* wake as early as can be, even by spinning */
#define GW_WAIT_SLEEP 1u /* leave the core free */

/* Whose work starts first. It changes no result, and a device with fewer levels takes the nearest. */
typedef uint32_t gw_stream_priority;
#define GW_PRIORITY_NORMAL 0u /* as a stream from create_stream */
#define GW_PRIORITY_LOW 1u
#define GW_PRIORITY_HIGH 2u

typedef uint32_t gw_event_status;
#define GW_EVENT_PENDING 0u
#define GW_EVENT_COMPLETE 1u

/* Which way a copy from a peer goes. */
typedef uint32_t gw_peer_access;
#define GW_PEER_STAGED 0u /* through host memory of the driver's own; any unknown value */
#define GW_PEER_DIRECT 1u

/* Work on one stream takes effect in the order submitted, and touches only its own regions. An
 * event is complete only when all that was queued on its stream before it has finished, waits
 * included; the results are then visible to later work and to the host. */
typedef struct gw_device_table {
  size_t struct_size;

  /* Required. */
  /* Makes a stream that is ordered with no other. */
  gw_status (*create_stream)(gw_device *device, gw_stream **stream, gw_error *error);
  /* Releases a stream. Events that were recorded on it can outlive it. */
  gw_status (*destroy_stream)(gw_device *device, gw_stream *stream, gw_error *error);
  /* Queues a command, which may run at any time until a later event of the stream completes. */
  gw_status (*submit)(gw_device *device, gw_stream *stream, const gw_command *command,
                      const gw_origin *origin, gw_error *error);
  gw_status (*create_event)(gw_device *device, gw_event_wait wait, gw_event **event,
                            gw_error *error);
  /* Releases an event that is complete or was never recorded. Streams may still wait for it. */
  gw_status (*destroy_event)(gw_device *device, gw_event *event, gw_error *error);
  /* Records such an event at the present end of the stream, and gets the work started. */
  gw_status (*record_event)(gw_device *device, gw_stream *stream, gw_event *event, gw_error *error);
  /* Makes the stream's later work wait for the event's latest recording, even if the event is
   * then recorded again or released. It does not block the host. The event has always been
   * recorded, by record_event or by a graph's launch, so a wait never comes before its signal. It
   * may be complete already, and the stream that recorded it may be gone. */
  gw_status (*wait_event)(gw_device *device, gw_stream *stream, gw_event *event, gw_error *error);
  /* Says whether a recorded event is complete, without blocking. Asked often enough, it is. */
  gw_status (*query_event)(gw_device *device, gw_event *event, gw_event_status *status,
                           gw_error *error);
  /* Blocks until a recorded event is complete. Other threads' calls go on meanwhile. */
  gw_status (*synchronize_event)(gw_device *device, gw_event *event, gw_error *error);

  /* Optional. */
  /* Loads a kernel, leaving nothing to prepare at its first launch. For one that the plugin does
   * not have, return GW_ERROR_UNSUPPORTED: Gangway adds the kernel's name to the text. */
  gw_status (*load_kernel)(gw_device *device, const gw_kernel_spec *spec, gw_kernel **kernel,
                           gw_error *error);
  /* Null if there is nothing to release. */
  gw_status (*unload_kernel)(gw_device *device, gw_kernel *kernel, gw_error *error);
  /* Gives the driver's own stream, and makes the calling thread ready to use it. */
  gw_status (*raw_stream)(gw_device *device, gw_stream *stream, void **raw, gw_error *error);
  /* Takes a stream of the driver that another library goes on using, from any thread. */
  gw_status (*adopt_stream)(gw_device *device, void *raw, gw_stream **stream, gw_error *error);
  /* Forgets an adopted stream, and leaves it to its owner. */
  gw_status (*disown_stream)(gw_device *device, gw_stream *stream, gw_error *error);
  /* Refuses a launch that keeps to the device's limits and that its kernel still cannot have, such
   * as a cooperative grid whose blocks do not all fit: GW_ERROR_LIMIT_EXCEEDED. Gangway asks before
   * a cluster, cooperative or resizable launch that is not empty. `launch` has no arguments. */
  gw_status (*check_config)(gw_device *device, const gw_command *launch, gw_error *error);
  /* Compiles and loads a module. If the spec has nothing that suits, return GW_ERROR_UNSUPPORTED.
   * The text of GW_ERROR_KERNEL_BUILD should give the file and the line. */
  gw_status (*load_module)(gw_device *device, const gw_module_spec *spec, gw_module **module,
                           gw_error *error);
  /* Releases a module and the memory of its variables. Its kernels are released already. */
  gw_status (*unload_module)(gw_device *device, gw_module *module, gw_error *error);
  /* Like load_kernel, for the module's kernel of the spec's name, or else GW_ERROR_NOT_FOUND. The
   * spec has no source or image. Where the kernel would misread those parameters and you can tell,
   * return GW_ERROR_KERNEL_BUILD. Each call's kernel goes to unload_kernel once. */
  gw_status (*load_module_kernel)(gw_device *device, gw_module *module, const gw_kernel_spec *spec,
                                  gw_kernel **kernel, gw_error *error);
  /* Names the module's kernels, from index 0, and gives null after the last. A name lasts as long
   * as its module. The entry is null if the driver cannot tell. */
  gw_status (*module_kernel_name)(gw_device *device, gw_module *module, size_t index,
                                  const char **name, gw_error *error);
  /* Gives the device memory of a variable, which holds its initial value, or GW_ERROR_NOT_FOUND.
   * Commands and device_address take it, and free_memory never does. The entry is null if modules
   * have no variables, and unused without GW_CAP_DEVICE_ADDRESSES. */
  gw_status (*module_variable)(gw_device *device, gw_module *module, const char *name,
                               gw_region *region, gw_error *error);
  /* Like create_stream. */
  gw_status (*create_stream_with_priority)(gw_device *device, gw_stream_priority priority,
                                           gw_stream **stream, gw_error *error);
  /* Like create_event, for an event that also notes when it completes. No graph records one. */
  gw_status (*create_timed_event)(gw_device *device, gw_event_wait wait, gw_event **event,
                                  gw_error *error);
  /* The time between two timed events that are complete, of any streams. 0 if `end` came first. */
  gw_status (*elapsed)(gw_device *device, gw_event *start, gw_event *end, uint64_t *nanoseconds,
                       gw_error *error);
  /* These three return GW_ERROR_DEVICE_FAULT only for a fault of `device`, never for the peer's.
   *
   * Lets `device` read the peer's memory directly if the driver can, and says whether it does. It
   * comes before any copy from that peer, and can come again. */
  gw_status (*enable_peer_access)(gw_device *device, gw_device *peer, gw_peer_access *access,
                                  gw_error *error);
  /* Like wait_event, for an event of the peer, which can be closed once that is complete. The wait
   * also ends if the peer faults first: `device` then faults too, or else goes on once the peer's
   * work has stopped. */
  gw_status (*wait_peer_event)(gw_device *device, gw_stream *stream, gw_device *peer,
                               gw_event *event, gw_error *error);
  /* Queues a copy from the peer's device memory to that of `device`, and does not block. The regions
   * are equally long. Gangway keeps the peer and its memory until the copy has finished or `device`
   * has returned a fault, even if the peer faults. */
  gw_status (*copy_from_peer)(gw_device *device, gw_stream *stream, const gw_region *to,
                              gw_device *peer, const gw_region *from, const gw_origin *origin,
                              gw_error *error);
} gw_device_table;

/* ---- Device memory --------------------------------------------------------------------------- */

typedef uint32_t gw_caching;
#define GW_CACHING_CACHED 0u
#define GW_CACHING_WRITE_COMBINED 1u

typedef struct gw_allocation_request {
  size_t struct_size;
  gw_caching caching; /* for pinned memory */
  size_t size;        /* 1 to max_allocation, or any more for a reservation */
  gw_origin origin;
} gw_allocation_request;

/* It holds for work submitted afterwards: what is already queued may still use a released block. */
typedef uint32_t gw_block_event;
#define GW_BLOCK_ISSUED 1u   /* the region now belongs to a new tensor */
#define GW_BLOCK_RELEASED 2u /* it belongs to none; also said of a whole new allocation */

/* An allocation is as large as was asked, has the device's alignment and overlaps no other. */
typedef struct gw_allocator_table {
  size_t struct_size;

  /* Required. */
  /* Allocates device memory, with any contents. */
  gw_status (*allocate)(gw_device *device, const gw_allocation_request *request, gw_memory **memory,
                        gw_error *error);
  gw_status (*free_memory)(gw_device *device, gw_memory *memory, gw_error *error);

  /* Optional. */
  /* Says how many bytes of device memory no one has allocated. */
  gw_status (*available_memory)(gw_device *device, uint64_t *bytes, gw_error *error);
  /* Where a kernel finds the start of a device allocation. */
  gw_status (*device_address)(gw_device *device, gw_memory *memory, uint64_t *address,
                              gw_error *error);
  /* The driver's own object for an allocation of any sort. */
  gw_status (*raw_memory)(gw_device *device, gw_memory *memory, void **raw, gw_error *error);
  /* Tells a checking device how Gangway has divided a device or pinned allocation among tensors.
   * `origin` is null for GW_BLOCK_RELEASED. */
  void (*observe_block)(gw_device *device, const gw_region *region, gw_block_event event,
                        const gw_origin *origin);
  /* Takes one or more bytes of another library's device memory, with any alignment. */
  gw_status (*adopt_memory)(gw_device *device, uint64_t address, size_t size, gw_memory **memory,
                            gw_error *error);
  /* Forgets adopted memory, and leaves it to its owner. */
  gw_status (*disown_memory)(gw_device *device, gw_memory *memory, gw_error *error);
  /* Reserves addresses with no memory behind them, which commands and device_address take like an
   * allocation. Both sizes are multiples of the device's page_size. The last page is shorter if
   * `page_size` does not divide the request. */
  gw_status (*reserve)(gw_device *device, const gw_allocation_request *request, size_t page_size,
                       gw_memory **memory, gw_error *error);
  /* Puts memory behind whole pages that have none, and waits for no work. After an error none of
   * them has any. A launch's buffer can include uncommitted pages, which the kernel leaves alone.
   * A graph stays valid while its pages are decommitted and committed again. */
  gw_status (*commit)(gw_device *device, const gw_region *pages, const gw_origin *origin,
                      gw_error *error);
  /* Releases the memory behind whole pages, which were committed by any number of calls. Work can
   * be using the reservation's other pages. */
  gw_status (*decommit)(gw_device *device, const gw_region *pages, gw_error *error);
  /* Releases a reservation, with the pages that are still committed. */
  gw_status (*unreserve)(gw_device *device, gw_memory *memory, gw_error *error);
  /* Like allocate, for one physical allocation that can be exported. The size is a multiple of the
   * device's page_size. */
  gw_status (*allocate_shareable)(gw_device *device, const gw_allocation_request *request,
                                  gw_memory **memory, gw_error *error);
  /* Gives a new file descriptor of shareable memory, with FD_CLOEXEC set, which Gangway closes. The
   * memory lasts while any process has a gw_memory or a descriptor of it. */
  gw_status (*export_memory)(gw_device *device, gw_memory *memory, int32_t *descriptor,
                             gw_error *error);
  /* Maps exported memory with no copy, even this device's own. With GW_ACCESS_READ it is never
   * written. The descriptor stays Gangway's, and can be of any file: return
   * GW_ERROR_INVALID_ARGUMENT unless it is an export of at least the size asked. */
  gw_status (*import_memory)(gw_device *device, int32_t descriptor,
                             const gw_allocation_request *request, gw_access access,
                             gw_memory **memory, gw_error *error);
  /* Lets go of shareable or imported memory. */
  gw_status (*release_shared)(gw_device *device, gw_memory *memory, gw_error *error);
} gw_allocator_table;

/* ---- Pinned and registered memory ------------------------------------------------------------ */

/* Whether kernels reach some host memory where it lies. */
typedef uint32_t gw_zero_copy;
#define GW_ZERO_COPY_UNKNOWN 0u
#define GW_ZERO_COPY_YES 1u
#define GW_ZERO_COPY_NO 2u

/* Such memory starts as the device's. The host touches it only between begin_host_access and
 * end_host_access, and then sees what finished work wrote; later work sees what the host wrote. */
typedef struct gw_host_pinned_table {
  size_t struct_size;

  /* Required. */
  /* Allocates pinned memory, like device memory in size and alignment. Its bytes are initialised,
   * to any value (so not straight from malloc), and its host address never changes. */
  gw_status (*allocate_host)(gw_device *device, const gw_allocation_request *request,
                             gw_memory **memory, void **address, gw_error *error);
  gw_status (*free_host)(gw_device *device, gw_memory *memory, gw_error *error);

  /* Optional. */
  /* Page-locks memory where it lies, keeping its contents. The range has any alignment, overlaps
   * no registered range and lasts until it is unregistered. With GW_ACCESS_READ it is never
   * written. It is not touched after unregister_host, or after this call fails.
   *
   * Ranges share no byte, but they can share a page, even on different gw_devices. If their access
   * differs, the later one may be refused with GW_ERROR_UNSUPPORTED. If the driver locks whole pages,
   * a page stays locked until its last range is unregistered. The rest of a page is the user's live
   * data: never write it, even to restore it. */
  gw_status (*register_host)(gw_device *device, void *address, size_t size, gw_access access,
                             gw_memory **memory, gw_error *error);
  /* Ends a registration, leaving in the host's memory all that finished work wrote. */
  gw_status (*unregister_host)(gw_device *device, gw_memory *memory, gw_error *error);
  /* Both or neither: the place to map and unmap, or to invalidate and flush caches. They may block,
   * but wait for no stream: conflicting work has finished and none is submitted in between. Without
   * GW_CAP_COHERENT_HOST_MEMORY that holds for the whole allocation, which has one access open at
   * a time. The end repeats the arguments of the beginning, perhaps on another thread. If it
   * fails, other than with a device fault, the access is still open. */
  gw_status (*begin_host_access)(gw_device *device, const gw_region *region, gw_access access,
                                 const gw_origin *origin, gw_error *error);
  gw_status (*end_host_access)(gw_device *device, const gw_region *region, gw_access access,
                               gw_error *error);
  /* Where a kernel finds the start of pinned or registered memory. */
  gw_status (*kernel_address)(gw_device *device, gw_memory *memory, uint64_t *address,
                              gw_error *error);
  gw_zero_copy (*zero_copy)(gw_device *device, gw_memory *memory);
} gw_host_pinned_table;

/* ---- Native graphs --------------------------------------------------------------------------- */

typedef uint64_t gw_node_flags;
/* A launch whose grid and shared_size a patch can change. Its grid can be empty, now or later: it
 * then runs nothing, and still orders the nodes before it with the nodes after it. */
#define GW_NODE_RESIZABLE 0x1u

typedef struct gw_node {
  size_t struct_size;
  const gw_command *command;
  const uint32_t *after; /* the indices of earlier nodes that must finish first, each named once */
  size_t after_count;
  gw_origin origin;
  gw_node_flags flags; /* Since 0.1.1. */
} gw_node;

typedef struct gw_recording {
  size_t struct_size;
  const gw_node *const *nodes; /* running them in this order always keeps to the edges */
  size_t node_count;           /* 1 or more */
} gw_recording;

/* One node of another library's graph. Any pointer can be null if there is nothing to point to. */
typedef struct gw_imported_node {
  size_t struct_size;
  const char *name; /* what a report calls it, such as "kernel `gemm`" */
  /* All else that is the same when the same work is captured on other memory, as text that a report
   * can show: a kernel's identity and grid, say, or a copy's size. */
  const char *settings;
  const uint32_t *after; /* the indices of the nodes that it directly follows */
  size_t after_count;
  const void *params; /* each address that it takes is among these, at any offset, as a uint64_t */
  size_t params_size;
} gw_imported_node;

/* Where read_graph leaves the nodes. */
typedef struct gw_node_list gw_node_list;
struct gw_node_list {
  size_t struct_size;
  /* Adds a copy of the node, and of all that it points to. */
  void (*add)(gw_node_list *list, const gw_imported_node *node);
};

/* Without this table Gangway replays a recording itself, through submit. */
typedef struct gw_graph_capture_table {
  size_t struct_size;

  /* Required. */
  /* Builds an executable graph. Nothing runs. */
  gw_status (*instantiate)(gw_device *device, const gw_recording *recording, gw_graph **graph,
                           gw_error *error);
  /* Queues one run of every node as it is now, as one piece of work on the stream. */
  gw_status (*launch_graph)(gw_device *device, gw_graph *graph, gw_stream *stream,
                            const gw_origin *origin, gw_error *error);
  /* Releases a graph whose launches have finished. The memory that it names may be gone already. */
  gw_status (*destroy_graph)(gw_device *device, gw_graph *graph, gw_error *error);

  /* Optional. */
  /* Changes one node for later launches, without waiting for queued ones or altering them. The
   * command differs only in scalars, the pattern, regions of the same size and sort of memory, or
   * the foreign handle, and as GW_NODE_RESIZABLE allows. So can `untouched`, the moves and their
   * number, and the pitches. After an error the graph is only destroyed.
   * If the entry is null or returns GW_ERROR_UNSUPPORTED, Gangway instantiates afresh. */
  gw_status (*patch)(gw_device *device, gw_graph *graph, uint32_t node, const gw_command *command,
                     gw_error *error);
  /* From now on, what is queued on the stream, by submit or through its raw handle, is kept and not
   * run. The same thread calls end_foreign. Other threads' calls must not disturb the capture. */
  gw_status (*begin_foreign)(gw_device *device, gw_stream *stream, gw_error *error);
  /* Ends the capture, which may be empty. After an error the stream is only destroyed. */
  gw_status (*end_foreign)(gw_device *device, gw_stream *stream, gw_foreign **foreign,
                           gw_error *error);
  /* Nodes that were made from the work are unaffected. */
  gw_status (*release_foreign)(gw_device *device, gw_foreign *foreign, gw_error *error);
  /* The driver's own graph, and its executable form. */
  gw_status (*raw_graph)(gw_device *device, gw_graph *graph, void **raw, gw_error *error);
  gw_status (*raw_executable)(gw_device *device, gw_graph *graph, void **raw, gw_error *error);
  /* Gives a GW_COMMAND_RECORD_EVENT node another event, as patch changes any other node. Both events
   * are alive. Gangway does this before each launch, so it should be quick. */
  gw_status (*patch_event)(gw_device *device, gw_graph *graph, uint32_t node, gw_event *event,
                           gw_error *error);
  /* Like launch_graph. In this run no kernel and no foreign work touches these bytes, though the
   * graph's copies and fills can. If the entry is null, launch_graph is called. */
  gw_status (*launch_graph_with_untouched)(gw_device *device, gw_graph *graph, gw_stream *stream,
                                           const gw_region *untouched, size_t untouched_count,
                                           const gw_origin *origin, gw_error *error);
  /* Lists the nodes of one of the driver's graphs, with those of its child graphs. Two captures of
   * the same work have theirs in the same order. If a node's addresses cannot be read, or it cannot
   * be copied, return GW_ERROR_UNSUPPORTED and name it. */
  gw_status (*read_graph)(gw_device *device, void *raw, gw_node_list *nodes, gw_error *error);
  /* Copies a graph that has been read, for GW_COMMAND_IMPORTED. The original is left as it is, and
   * can be destroyed. release_foreign releases the copy. */
  gw_status (*copy_graph)(gw_device *device, void *raw, gw_foreign **foreign, gw_error *error);
} gw_graph_capture_table;

/* ---- The entry point ------------------------------------------------------------------------- */

/* It and its tables last for ever and never change. They serve all of the plugin's devices. */
typedef struct gw_plugin {
  size_t struct_size;   /* these two fields come first in every version */
  uint32_t abi_version; /* GW_ABI_VERSION */

  /* Required. */
  /* Called before the others, perhaps often: the place to start the driver. */
  gw_status (*count_devices)(uint32_t *count, gw_error *error);
  /* Describes a device without opening it. Ordinals run from 0 and are below the count. */
  gw_status (*describe_device)(uint32_t ordinal, gw_device_info *info, gw_error *error);
  /* One device can be open several times. Each gw_device is independent of the others, except
   * through GW_CAP_PEER_COPIES. */
  gw_status (*open_device)(uint32_t ordinal, gw_device **device, gw_error *error);
  void (*close_device)(gw_device *device);
  const gw_device_table *device;
  const gw_allocator_table *allocator;
  const gw_host_pinned_table *host_pinned;

  /* Optional. */
  const gw_graph_capture_table *graph_capture;
  /* The capabilities from GW_CAP_MODULES on that this plugin's own code implements. Write them out,
   * and never copy them from another plugin. Each device still claims those that it has. */
  gw_capabilities confirmed;
  /* Stops the driver that count_devices started. Gangway calls it each time that it stops using the
   * plugin: after close_device of the last open device, and after listing devices or failing to
   * open one while none is open. It runs on that thread, and no other entry runs at the same time.
   * It comes once for any number of count_devices that succeeded, and not if none did. The plugin
   * can be used again afterwards, starting with count_devices.
   *
   * It is not called while a device is open, even at exit or in a forked child, and Gangway 0.1.0
   * never calls it. Each copy of Gangway in a process knows only of the devices that it opened. */
  void (*shutdown)(void);
} gw_plugin;

#if defined(_WIN32)
#define GW_EXPORT __declspec(dllexport)
#elif defined(__GNUC__)
#define GW_EXPORT __attribute__((visibility("default")))
#else
#define GW_EXPORT
#endif

/* The one function that a plugin exports. `abi_version` is Gangway's, for a plugin that has tables
 * of several versions to choose from. Any other returns its one table: Gangway does the check. */
GW_EXPORT const gw_plugin *gangway_plugin(uint32_t abi_version);

#ifdef __cplusplus
}
#endif

#endif
