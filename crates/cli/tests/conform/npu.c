/* A plugin with no compiler and no kernels by name. It does its work at once, and has a validation
 * layer of sorts, which prints to standard output.
 *
 * An image is the text "NPU step" or "NPU scale N", and picks one of two routines. */
#include <gangway_plugin.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static unsigned char *bytes_of(gw_region region) {
  return (unsigned char *)region.memory + region.offset;
}

/* A kernel's handle is its factor, or 0 for the step. */
static gw_status load_kernel(gw_device *device, const gw_kernel_spec *spec, gw_kernel **kernel,
                             gw_error *error) {
  char text[32] = "";
  size_t factor = 0;
  if (!spec->image) return gw_fail(error, GW_ERROR_UNSUPPORTED, 0, "it takes only images");
  memcpy(text, spec->image, spec->image_size < sizeof text ? spec->image_size : sizeof text - 1);
  if (strcmp(text, "NPU step") != 0 && sscanf(text, "NPU scale %zu", &factor) != 1) {
    return gw_fail(error, GW_ERROR_KERNEL_BUILD, 0, "not an NPU image");
  }
  *kernel = (gw_kernel *)factor;
  return GW_OK;
}

static gw_status submit(gw_device *device, gw_stream *stream, const gw_command *command,
                        const gw_origin *origin, gw_error *error) {
  if (command->kind == GW_COMMAND_COPY) {
    if (command->to.size == 1) printf("Validation Error: a copy of one byte\n");
    memcpy(bytes_of(command->to), bytes_of(command->from), command->to.size);
    return GW_OK;
  }
  const gw_arg *const *args = command->args;
  const uint32_t factor = (uint32_t)(size_t)command->kernel;
  uint32_t *out = (uint32_t *)bytes_of(args[0]->region), *x = (uint32_t *)bytes_of(args[1]->region);
  for (size_t i = 0; i < args[command->arg_count - 1]->scalar; i++) {
    out[i] = factor ? x[i] * factor : out[i] * 3 + x[i] + (uint32_t)args[2]->scalar;
  }
  return GW_OK;
}

static gw_status allocate(gw_device *device, const gw_allocation_request *request,
                          gw_memory **memory, gw_error *error) {
  *memory = calloc(1, request->size + 8);
  return *memory ? GW_OK : GW_ERROR_OUT_OF_MEMORY;
}

static gw_status allocate_host(gw_device *device, const gw_allocation_request *request,
                               gw_memory **memory, void **address, gw_error *error) {
  gw_status status = allocate(device, request, memory, error);
  *address = *memory;
  return status;
}

static gw_status free_memory(gw_device *device, gw_memory *memory, gw_error *error) {
  free(memory);
  return GW_OK;
}

static gw_status query_event(gw_device *device, gw_event *event, gw_event_status *status,
                             gw_error *error) {
  *status = GW_EVENT_COMPLETE;
  return GW_OK;
}

#define IDLE(name, ...) \
  static gw_status name(gw_device *device, __VA_ARGS__, gw_error *error) { return GW_OK; }
IDLE(create_stream, gw_stream **stream)
IDLE(on_stream, gw_stream *stream)
IDLE(create_event, gw_event_wait wait, gw_event **event)
IDLE(on_event, gw_event *event)
IDLE(on_both, gw_stream *stream, gw_event *event)

static gw_status count_devices(uint32_t *count, gw_error *error) {
  *count = 1;
  return GW_OK;
}

static gw_status describe_device(uint32_t ordinal, gw_device_info *info, gw_error *error) {
  strcpy(info->name, "NPU");
  info->total_memory = 1 << 28;
  info->alignment = 8;
  info->capabilities = GW_CAP_KERNELS;
  return GW_OK;
}

static gw_status open_device(uint32_t ordinal, gw_device **device, gw_error *error) { return GW_OK; }
static void close_device(gw_device *device) {}

static void shut_down(void) {
  if (getenv("NPU_LEAKS")) printf("Validation Error: 1 object leaked\n");
}

const gw_plugin *gangway_plugin(uint32_t abi_version) {
  static const gw_device_table device = {
      sizeof device, create_stream, on_stream, submit,      create_event, on_event,
      on_both,       on_both,       query_event, on_event, load_kernel};
  static const gw_allocator_table allocator = {sizeof allocator, allocate, free_memory};
  static const gw_host_pinned_table host = {sizeof host, allocate_host, free_memory};
  static const gw_plugin plugin = {
      sizeof plugin, GW_ABI_VERSION, count_devices, describe_device, open_device, close_device,
      &device,       &allocator,     &host,         .shutdown = shut_down};
  return &plugin;
}
