/* The entry point, and finding and opening devices. */
#include "example.h"

/* These count only if the device claims them and the plugin's table confirms them. */
#define CONFIRMED                                                                  \
  (GW_CAP_MODULES | GW_CAP_STRUCT_ARGUMENTS | GW_CAP_INDIRECT_BUFFERS |            \
   GW_CAP_CLUSTER_LAUNCH | GW_CAP_COOPERATIVE_LAUNCH | GW_CAP_RESIZABLE_LAUNCHES | \
   GW_CAP_VIRTUAL_MEMORY | GW_CAP_UNTOUCHED_RANGES | GW_CAP_BLOCK_COPIES |         \
   GW_CAP_PITCHED_COPIES | GW_CAP_STREAM_PRIORITIES | GW_CAP_TIMED_EVENTS |        \
   GW_CAP_PEER_COPIES | GW_CAP_IMPORTED_GRAPHS)

static gw_status count_devices(uint32_t *count, gw_error *error) {
#ifdef EXAMPLE_FULL
  *count = 2;
#else
  *count = 1;
#endif
  return GW_OK;
}

static gw_status describe_device(uint32_t ordinal, gw_device_info *info, gw_error *error) {
  snprintf(info->name, sizeof info->name, "Example device %u", (unsigned)ordinal);
  info->device_class = GW_CLASS_CPU;
  info->total_memory = TOTAL_MEMORY;
  info->max_allocation = SIZE_MAX / 4; /* so that no sum of sizes here overflows */
  info->alignment = ALIGNMENT;
#ifdef EXAMPLE_FULL
  info->capabilities = GW_CAP_FILL | GW_CAP_KERNELS | GW_CAP_DEVICE_ADDRESSES |
                       GW_CAP_HOST_REGISTRATION | GW_CAP_READ_ONLY_REGISTRATION |
                       GW_CAP_NATIVE_GRAPHS | GW_CAP_FOREIGN_CAPTURE | GW_CAP_RAW_HANDLES |
                       GW_CAP_RAW_GRAPHS | GW_CAP_BLOCK_OBSERVER | GW_CAP_BATCHED_COPIES |
                       GW_CAP_ADOPTED_STREAMS | GW_CAP_ADOPTED_MEMORY | GW_CAP_GRAPH_EVENTS |
                       CONFIRMED;
  if (GW_HAS(gw_device_info, info, max_param_bytes)) info->max_param_bytes = MAX_PACKED;
  if (GW_HAS(gw_device_info, info, page_size)) info->page_size = SMALLEST_PAGE;
  if (GW_HAS(gw_device_info, info, pci_address)) {
    memcpy(info->uuid, "Example device ", 15);
    info->uuid[15] = (uint8_t)ordinal;
    snprintf(info->pci_address, sizeof info->pci_address, "ffff:%02x:00.0", (unsigned)ordinal);
  }
  if (ordinal == 0) {
    info->capabilities |= GW_CAP_COHERENT_HOST_MEMORY | GW_CAP_PIN_BY_REGISTRATION |
                          GW_CAP_HOST_PARAMETERS | GW_CAP_OVERLAPPING_HOST_READS;
  }
#endif
#ifdef EXAMPLE_SHARES
  info->capabilities |= GW_CAP_SHAREABLE_MEMORY;
#endif
  return GW_OK;
}

static gw_status open_device(uint32_t ordinal, gw_device **device, gw_error *error) {
  gw_device *opened = calloc(1, sizeof *opened);
  if (!opened) return status_of(ENOMEM, error);
  opened->coherent = ordinal == 0;
  opened->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  opened->changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
  *device = opened;
  return GW_OK;
}

static void close_device(gw_device *device) {
  pthread_cond_destroy(&device->changed);
  pthread_mutex_destroy(&device->lock);
  free(device);
}

#ifdef EXAMPLE_FULL
/* A real plugin would release here what count_devices made, such as its driver's instance. */
static void shut_down(void) {}
#endif

const gw_plugin *gangway_plugin(uint32_t abi_version) {
  static const gw_plugin plugin = {
      .struct_size = sizeof plugin,
      .abi_version = GW_ABI_VERSION,
      .count_devices = count_devices,
      .describe_device = describe_device,
      .open_device = open_device,
      .close_device = close_device,
      .device = &device_table,
      .allocator = &allocator_table,
      .host_pinned = &host_pinned_table,
#ifdef EXAMPLE_FULL
      .graph_capture = &graph_capture_table,
      .confirmed = CONFIRMED | GW_CAP_OVERLAPPING_HOST_READS | GW_CAP_SHAREABLE_MEMORY,
      .shutdown = shut_down,
#endif
  };
  return &plugin;
}
