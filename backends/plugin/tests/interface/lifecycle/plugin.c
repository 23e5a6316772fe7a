/* A plugin that appends a letter to the file LOG for each call of its root table: Count, Describe,
 * Open, X for close, and Shutdown. It appends '!' for a call that finds the driver stopped, and for
 * a shutdown that finds a device open. Device 1 fails to open. A test bends it by defining CHANGE. */
#define _POSIX_C_SOURCE 200809L
#include <gangway_plugin.h>
#include <stdio.h>
#include <time.h>

static int is_running, open_devices;
static gw_status start_status = GW_OK;

#define GET(variable) __atomic_load_n(&variable, __ATOMIC_SEQ_CST)
#define SET(variable, value) __atomic_store_n(&variable, value, __ATOMIC_SEQ_CST)
#define ADD(variable, value) __atomic_add_fetch(&variable, value, __ATOMIC_SEQ_CST)

static void note(char letter, int is_in_order) {
  FILE *log = fopen(LOG, "a");
  fputc(is_in_order ? letter : '!', log);
  fclose(log);
}

static gw_status count_devices(uint32_t *count, gw_error *error) {
  note('C', 1);
  SET(is_running, start_status == GW_OK);
  *count = 2;
  return start_status;
}

static gw_status describe_device(uint32_t ordinal, gw_device_info *info, gw_error *error) {
  note('D', GET(is_running));
  info->total_memory = 1;
  return GW_OK;
}

static gw_status open_device(uint32_t ordinal, gw_device **device, gw_error *error) {
  note('O', GET(is_running));
  if (ordinal == 1) return GW_ERROR_DRIVER;
  ADD(open_devices, 1);
  return GW_OK;
}

static void close_device(gw_device *device) {
  note('X', GET(is_running));
  ADD(open_devices, -1);
}

/* It is slow, so that a call which is let in meanwhile has its driver stopped under it. */
static void shut_down(void) {
  nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
  note('S', GET(is_running) && GET(open_devices) == 0);
  SET(is_running, 0);
}

/* The other tables' entries have to be there, and are never called. */
static void unused(void) {}
static const struct {
  size_t struct_size;
  void (*entries[9])(void);
} ten = {sizeof ten, {unused, unused, unused, unused, unused, unused, unused, unused, unused}},
  three = {3 * sizeof(size_t), {unused, unused}};

static gw_plugin plugin = {
    .struct_size = sizeof plugin,
    .abi_version = GW_ABI_VERSION,
    .count_devices = count_devices,
    .describe_device = describe_device,
    .open_device = open_device,
    .close_device = close_device,
    .device = (const void *)&ten,
    .allocator = (const void *)&three,
    .host_pinned = (const void *)&three,
    .shutdown = shut_down,
};

const gw_plugin *gangway_plugin(uint32_t abi_version) {
  CHANGE;
  return &plugin;
}
