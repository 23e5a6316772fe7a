/* A plugin that does no work. Its calls fail, with what they were given as the error's text.
 * A test bends it by defining CHANGE as statements. */
#include <gangway_plugin.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

typedef struct text {
  char letters[4096];
} text;

static void say(text *to, const char *format, ...) {
  size_t used = strlen(to->letters);
  va_list args;
  va_start(args, format);
  vsnprintf(to->letters + used, sizeof to->letters - used, format, args);
  va_end(args);
}

static gw_status echo(const text *said, gw_error *error) {
  return gw_fail(error, GW_ERROR_DRIVER, 0, said->letters);
}

#define WORD(handle) ((size_t)(handle))
#define ECHO(...)          \
  text said = {""};        \
  say(&said, __VA_ARGS__); \
  return echo(&said, error)

static void say_region(text *to, const gw_region *region) {
  say(to, " %zu[%zu+%zu]", WORD(region->memory), region->offset, region->size);
}

static void say_command(text *to, const gw_command *c) {
  say(to, "kind %u", c->kind);
  if (c->to.size) say_region(to, &c->to);
  if (c->from.size) say_region(to, &c->from);
  if (c->pattern_size) say(to, " %" PRIx64 "/%u", c->pattern, c->pattern_size);
  if (c->foreign) say(to, " foreign %zu", WORD(c->foreign));
  if (c->event) say(to, " event %zu", WORD(c->event));
  if (c->block_size) say(to, " blocks of %zu", c->block_size);
  for (size_t i = 0; i < c->move_count; i++) say(to, " %u<%u", c->moves[i].to, c->moves[i].from);
  if (c->table.size) say_region(to, &c->table);
  if (c->rows) say(to, " rows %zu %zu<%zu", c->rows, c->to_pitch, c->from_pitch);
  for (size_t i = 0; i < c->untouched_count; i++) say_region(to, &c->untouched[i]);
  if (c->kernel) {
    say(to, " kernel %zu %u,%u,%u", WORD(c->kernel), c->grid[0], c->grid[1], c->grid[2]);
    say(to, " %u,%u,%u %zu", c->block[0], c->block[1], c->block[2], c->shared_size);
    if (c->cluster[0]) say(to, " cluster %u,%u,%u", c->cluster[0], c->cluster[1], c->cluster[2]);
    if (c->cooperative) say(to, " cooperative");
    if (c->packed) say(to, " packed ");
    for (size_t i = 0; i < c->packed_size; i++) say(to, "%02x", ((const uint8_t *)c->packed)[i]);
  }
  for (size_t i = 0; i < c->arg_count; i++) {
    const gw_arg *arg = c->args[i];
    say(to, " (%u %u", arg->kind, arg->access);
    if (arg->region.size) say_region(to, &arg->region);
    if (arg->scalar_size) say(to, " %" PRIx64 "/%zu", arg->scalar, arg->scalar_size);
    if (arg->role) say(to, " role %u", arg->role);
    if (c->packed && !arg->role) say(to, " @%zu", arg->offset);
    say(to, GW_HAS(gw_arg, arg, offset) ? ")" : " short)");
  }
}

static gw_status submit(gw_device *device, gw_stream *stream, const gw_command *command,
                        const gw_origin *origin, gw_error *error) {
  text said = {""};
  say(&said, "%s:%u:%u stream %zu ", origin->file, origin->line, origin->column, WORD(stream));
  say_command(&said, command);
  return echo(&said, error);
}

static gw_status instantiate(gw_device *device, const gw_recording *recording, gw_graph **graph,
                             gw_error *error) {
  text said = {""};
  for (size_t i = 0; i < recording->node_count; i++) {
    const gw_node *node = recording->nodes[i];
    say_command(&said, node->command);
    for (size_t j = 0; j < node->after_count; j++) say(&said, " after %u", node->after[j]);
    if (node->flags) say(&said, " flags %" PRIu64, node->flags);
    say(&said, " line %u;", node->origin.line);
  }
  return echo(&said, error);
}

static gw_status patch_event(gw_device *device, gw_graph *graph, uint32_t node, gw_event *event,
                             gw_error *error) {
  ECHO("graph %zu node %u event %zu", WORD(graph), node, WORD(event));
}

static void say_params(text *to, const gw_param *const *params, size_t count) {
  for (size_t i = 0; i < count; i++) {
    const gw_param *p = params[i];
    say(to, " (%s %u %u %zu", p->name, p->dtype, p->access, p->alignment);
    say(to, " kind %u %zu+%zu", p->kind, p->offset, p->size);
    say_params(to, p->fields, p->field_count);
    say(to, ")");
  }
}

/* Only the kernel `eleven` loads, so that there is one to launch. */
static gw_status load_kernel(gw_device *device, const gw_kernel_spec *spec, gw_kernel **kernel,
                             gw_error *error) {
  text said = {""};
  *kernel = (gw_kernel *)11;
  if (strcmp(spec->name, "eleven") == 0) return GW_OK;
  say(&said, "%s of %zu", spec->name, spec->packed_size);
  say_params(&said, spec->params, spec->param_count);
  if (spec->source) say(&said, " source %s", spec->source);
  if (spec->image) say(&said, " image %.*s", (int)spec->image_size, (const char *)spec->image);
  return echo(&said, error);
}

static gw_status check_config(gw_device *device, const gw_command *launch, gw_error *error) {
  text said = {""};
  say_command(&said, launch);
  return echo(&said, error);
}

static gw_status load_module(gw_device *device, const gw_module_spec *m, gw_module **module,
                             gw_error *error) {
  text said = {""};
  say(&said, "%s", m->name);
  if (m->source) say(&said, " source %s", m->source);
  if (m->image) say(&said, " image %.*s", (int)m->image_size, (const char *)m->image);
  for (size_t i = 0; i < m->define_count; i++) {
    say(&said, " -D%s=%s", m->defines[i].name, m->defines[i].text);
  }
  for (size_t i = 0; i < m->header_count; i++) {
    say(&said, " %s:%s", m->headers[i].name, m->headers[i].text);
  }
  for (size_t i = 0; i < m->include_folder_count; i++) say(&said, " -I%s", m->include_folders[i]);
  for (size_t i = 0; i < m->flag_count; i++) say(&said, " %s", m->flags[i]);
  if (m->architecture) say(&said, " for %s", m->architecture);
  for (size_t i = 0; i < m->instance_count; i++) say(&said, " %s", m->instances[i]);
  say_params(&said, m->variables, m->variable_count);
  return echo(&said, error);
}

/* The module's word is the status to return. */
static gw_status unload_module(gw_device *device, gw_module *module, gw_error *error) {
  return (gw_status)WORD(module);
}

static gw_status load_module_kernel(gw_device *device, gw_module *module,
                                    const gw_kernel_spec *spec, gw_kernel **kernel,
                                    gw_error *error) {
  return load_kernel(device, spec, kernel, error);
}

/* The stream's word is the status to return, and the event's word picks the text. */
static gw_status fail_as_told(gw_device *device, gw_stream *stream, gw_event *event,
                              gw_error *error) {
  char long_text[100001] = "";
  const char *texts[] = {"as told", NULL, "bad \xff byte", memset(long_text, 'x', 100000)};
  if (WORD(event) >= 4) return (gw_status)WORD(stream);
  return gw_fail(error, (gw_status)WORD(stream), INT64_MIN, texts[WORD(event)]);
}

static gw_status create_event(gw_device *device, gw_event_wait wait, gw_event **event,
                              gw_error *error) {
  ECHO("wait %u", wait);
}

static gw_status allocate(gw_device *device, const gw_allocation_request *request,
                          gw_memory **memory, gw_error *error) {
  ECHO("%zu bytes, caching %u, line %u", request->size, request->caching, request->origin.line);
}

static gw_status allocate_host(gw_device *device, const gw_allocation_request *request,
                               gw_memory **memory, void **address, gw_error *error) {
  return allocate(device, request, memory, error);
}

static gw_status register_host(gw_device *device, void *address, size_t size, gw_access access,
                               gw_memory **memory, gw_error *error) {
  ECHO("%zu bytes at %zu, access %u", size, WORD(address), access);
}

static gw_status end_host_access(gw_device *device, const gw_region *region, gw_access access,
                                 gw_error *error) {
  ECHO("%zu[%zu+%zu] access %u", WORD(region->memory), region->offset, region->size, access);
}

static gw_status begin_host_access(gw_device *device, const gw_region *region, gw_access access,
                                   const gw_origin *origin, gw_error *error) {
  return end_host_access(device, region, access, error);
}

static gw_status create_stream_with_priority(gw_device *device, gw_stream_priority priority,
                                             gw_stream **stream, gw_error *error) {
  ECHO("priority %u", priority);
}

static gw_status elapsed(gw_device *device, gw_event *start, gw_event *end, uint64_t *nanoseconds,
                         gw_error *error) {
  *nanoseconds = WORD(end) - WORD(start);
  return GW_OK;
}

static gw_status reserve(gw_device *device, const gw_allocation_request *request, size_t page_size,
                         gw_memory **memory, gw_error *error) {
  ECHO("%zu bytes in pages of %zu", request->size, page_size);
}

static gw_status commit(gw_device *device, const gw_region *pages, const gw_origin *origin,
                        gw_error *error) {
  ECHO("%zu[%zu+%zu] line %u", WORD(pages->memory), pages->offset, pages->size, origin->line);
}

static gw_status decommit(gw_device *device, const gw_region *pages, gw_error *error) {
  ECHO("%zu[%zu+%zu]", WORD(pages->memory), pages->offset, pages->size);
}

static gw_status launch_with_untouched(gw_device *device, gw_graph *graph, gw_stream *stream,
                                       const gw_region *untouched, size_t untouched_count,
                                       const gw_origin *origin, gw_error *error) {
  text said = {""};
  say(&said, "graph %zu stream %zu", WORD(graph), WORD(stream));
  for (size_t i = 0; i < untouched_count; i++) say_region(&said, &untouched[i]);
  return echo(&said, error);
}

static gw_status enable_peer_access(gw_device *device, gw_device *peer, gw_peer_access *access,
                                    gw_error *error) {
  *access = (gw_peer_access)(size_t)peer;
  return GW_OK;
}

static gw_status wait_peer_event(gw_device *device, gw_stream *stream, gw_device *peer,
                                 gw_event *event, gw_error *error) {
  ECHO("stream %zu peer %zu event %zu", (size_t)stream, (size_t)peer, (size_t)event);
}

static gw_status copy_from_peer(gw_device *device, gw_stream *stream, const gw_region *to,
                                gw_device *peer, const gw_region *from, const gw_origin *origin,
                                gw_error *error) {
  ECHO("stream %zu to %zu peer %zu from %zu line %u", (size_t)stream, (size_t)to->memory,
       (size_t)peer, (size_t)from->memory, (unsigned)origin->line);
}

#define IDLE(name, ...) \
  static gw_status name(gw_device *device, __VA_ARGS__, gw_error *error) { ECHO(#name); }
IDLE(create_stream, gw_stream **stream)
IDLE(on_stream, gw_stream *stream)
IDLE(on_event, gw_event *event)
IDLE(query_event, gw_event *event, gw_event_status *status)
IDLE(on_memory, gw_memory *memory)
IDLE(launch, gw_graph *graph, gw_stream *stream, const gw_origin *origin)
IDLE(on_graph, gw_graph *graph)

/* For a change that claims addresses. It is not static, because most leave it unused. */
gw_status address_of(gw_device *device, gw_memory *memory, uint64_t *address, gw_error *error) {
  ECHO("address_of");
}

static uint32_t device_count = 1;
static gw_status start_status = GW_OK;
static gw_device_info info;

static gw_status count_devices(uint32_t *count, gw_error *error) {
  *count = device_count;
  return start_status == GW_OK ? GW_OK : gw_fail(error, start_status, 19, "no /dev/npu0");
}

static gw_status open_device(uint32_t ordinal, gw_device **device, gw_error *error) {
  return GW_OK;
}

static void close_device(gw_device *device) {}
static gw_status describe_device(uint32_t ordinal, gw_device_info *described, gw_error *error);

/* Two tables have room behind them, for a test that plays a newer plugin. */
static struct {
  gw_plugin plugin;
  const char *later;
} root;
static struct {
  gw_device_table table;
  const char *later;
} devices;
#define plugin root.plugin
#define device_table devices.table
static gw_allocator_table allocator_table;
static gw_host_pinned_table host_table;
static gw_graph_capture_table graph_table;
static const gw_plugin *result;

static void change(void) { CHANGE; }

static gw_status describe_device(uint32_t ordinal, gw_device_info *described, gw_error *error) {
  info = *described;
  info.total_memory = 1 << 30;
  info.capabilities = GW_CAP_FILL | GW_CAP_KERNELS | GW_CAP_NATIVE_GRAPHS | GW_CAP_WRITE_COMBINED |
                      GW_CAP_HOST_REGISTRATION;
  change();
  *described = info;
  return GW_OK;
}

#ifndef ENTRY_POINT
#define ENTRY_POINT gangway_plugin
#endif

GW_EXPORT const gw_plugin *ENTRY_POINT(uint32_t abi_version) {
  device_table = (gw_device_table){
      sizeof device_table, create_stream, on_stream, submit, create_event, on_event,
      fail_as_told, fail_as_told, query_event, on_event, load_kernel, NULL, NULL, NULL, NULL,
      check_config, load_module, unload_module, load_module_kernel, NULL, NULL,
      create_stream_with_priority, create_event, elapsed, enable_peer_access, wait_peer_event,
      copy_from_peer};
  allocator_table = (gw_allocator_table){
      .struct_size = sizeof allocator_table, .allocate = allocate, .free_memory = on_memory,
      .reserve = reserve, .commit = commit, .decommit = decommit, .unreserve = on_memory};
  host_table = (gw_host_pinned_table){
      sizeof host_table, allocate_host, on_memory, register_host, on_memory,
      begin_host_access, end_host_access, NULL, NULL};
  graph_table = (gw_graph_capture_table){
      sizeof graph_table, instantiate, launch, on_graph, NULL, NULL, NULL, NULL, NULL, NULL,
      patch_event, launch_with_untouched, NULL, NULL};
  plugin = (gw_plugin){
      sizeof plugin, GW_ABI_VERSION, count_devices, describe_device, open_device, close_device,
      &device_table, &allocator_table, &host_table, &graph_table, 0, NULL};
  result = &plugin;
  change();
  return result;
}
