/* Streams, events and submitting commands. */
#include "example.h"

gw_status status_of(int code, gw_error *error) {
  if (code == 0) return GW_OK;
  if (code == ENOMEM) return gw_fail(error, GW_ERROR_OUT_OF_MEMORY, code, "the memory is full");
  return gw_fail(error, GW_ERROR_DRIVER, code, "a worker thread cannot be started");
}

static gw_status create_stream(gw_device *device, gw_stream **stream, gw_error *error) {
  gw_stream *made = calloc(1, sizeof *made);
  int code = made ? queue_create(device, &made->queue) : ENOMEM;
  if (code) {
    free(made);
    return status_of(code, error);
  }
  *stream = made;
  return GW_OK;
}

static gw_status destroy_stream(gw_device *device, gw_stream *stream, gw_error *error) {
  queue_destroy(stream->queue);
  free(stream);
  return GW_OK;
}

static void bind_region(task *bound, size_t index, const gw_region *region) {
  bound->args[index].bytes = region->memory->bytes + region->offset;
  bound->args[index].size = region->size;
}

static bool run_copy(const task *copy) {
  memcpy(copy->args[0].bytes, copy->args[1].bytes, copy->args[0].size);
  return true;
}

#ifdef EXAMPLE_FULL
static bool run_fill(const task *fill) {
  unsigned char *bytes = fill->args[0].bytes;
  size_t size = fill->args[0].size, done = fill->args[1].size;
  memcpy(bytes, &fill->args[1].scalar, done);
  for (; done < size - done; done *= 2) memcpy(bytes + done, bytes, done);
  memcpy(bytes + done, bytes, size - done);
  return true;
}

/* The moves come from the table, so the task holds no list. */
static bool run_copy_blocks(const task *copy) {
  const gw_block_move *moves = BUFFER(copy, 2, const gw_block_move);
  size_t size = copy->args[3].size;
  for (size_t i = 0; i < copy->args[3].scalar; i++) {
    memcpy(copy->args[0].bytes + moves[i].to * size, copy->args[1].bytes + moves[i].from * size,
           size);
  }
  return true;
}

/* Each end's scalar is its pitch. */
static bool run_copy_pitched(const task *copy) {
  for (size_t row = 0; row < copy->args[2].scalar; row++) {
    memcpy(copy->args[0].bytes + row * copy->args[0].scalar,
           copy->args[1].bytes + row * copy->args[1].scalar, copy->args[0].size);
  }
  return true;
}

static bool run_nothing(const task *launch) { return true; }

static void bind_launch(task *made, const gw_command *launch) {
  *made = launch->kernel->prototype;
  memcpy(made->grid, launch->grid, sizeof made->grid);
  memcpy(made->block, launch->block, sizeof made->block);
  /* Only a resizable node's grid can be empty. */
  if (!launch->grid[0] || !launch->grid[1] || !launch->grid[2]) made->run = run_nothing;
  if (GW_HAS(gw_command, launch, packed_size)) {
    memcpy(made->cluster, launch->cluster, sizeof made->cluster);
    made->packed_size = launch->packed_size;
    if (launch->packed) memcpy(made->packed, launch->packed, launch->packed_size);
  }
  for (size_t i = 0, bound = 0; i < launch->arg_count; i++) {
    const gw_arg *arg = launch->args[i];
    /* A kernel finds the others by their addresses, and this device needs no warning of that. */
    if (GW_HAS(gw_arg, arg, role) && arg->role != GW_ROLE_PASSED) continue;
    made->args[bound].scalar = arg->scalar;
    made->args[bound].size = arg->scalar_size;
    if (arg->kind == GW_ARG_BUFFER) bind_region(made, bound, &arg->region);
    if (arg->kind == GW_ARG_BUFFER && made->packed_size) {
      const uint64_t address = (uintptr_t)made->args[bound].bytes;
      memcpy(made->packed + arg->offset, &address, sizeof address);
    }
    bound++;
  }
}
#endif

gw_status make_task(const gw_command *command, const gw_origin *origin, task *made,
                    gw_error *error) {
  switch (command->kind) {
    case GW_COMMAND_COPY:
      *made = (task){.run = run_copy};
      bind_region(made, 0, &command->to);
      bind_region(made, 1, &command->from);
      break;
#ifdef EXAMPLE_FULL
    case GW_COMMAND_FILL:
      *made = (task){.run = run_fill};
      bind_region(made, 0, &command->to);
      made->args[1].scalar = command->pattern;
      made->args[1].size = command->pattern_size;
      break;
    case GW_COMMAND_COPY_BLOCKS:
      *made = (task){.run = run_copy_blocks};
      bind_region(made, 0, &command->to);
      bind_region(made, 1, &command->from);
      bind_region(made, 2, &command->table);
      made->args[3].scalar = command->move_count;
      made->args[3].size = command->block_size;
      break;
    case GW_COMMAND_COPY_PITCHED:
      *made = (task){.run = run_copy_pitched};
      bind_region(made, 0, &command->to);
      bind_region(made, 1, &command->from);
      made->args[0].scalar = command->to_pitch;
      made->args[1].scalar = command->from_pitch;
      made->args[2].scalar = command->rows;
      break;
    case GW_COMMAND_LAUNCH:
      bind_launch(made, command);
      break;
#endif
    default:
      return gw_fail(error, GW_ERROR_UNSUPPORTED, command->kind, "an unknown kind of command");
  }
  made->origin = *origin;
  return GW_OK;
}

gw_status enqueue(gw_stream *stream, const task *tasks, size_t count, gw_error *error) {
#ifdef EXAMPLE_FULL
  if (stream->capture) return status_of(append_tasks(&stream->capture->list, tasks, count), error);
#endif
  return status_of(queue_tasks(stream->queue, tasks, count), error);
}

#ifdef EXAMPLE_FULL
/* All of them go to the worker as one job. */
static gw_status copy_many(gw_stream *stream, const gw_command *command, gw_error *error) {
  task *tasks = calloc(command->copy_count + 1, sizeof *tasks);
  if (!tasks) return status_of(ENOMEM, error);
  for (size_t i = 0; i < command->copy_count; i++) {
    tasks[i].run = run_copy;
    bind_region(&tasks[i], 0, &command->copies[i].to);
    bind_region(&tasks[i], 1, &command->copies[i].from);
  }
  gw_status status = enqueue(stream, tasks, command->copy_count, error);
  free(tasks);
  return status;
}
#endif

static gw_status submit(gw_device *device, gw_stream *stream, const gw_command *command,
                        const gw_origin *origin, gw_error *error) {
#ifdef EXAMPLE_FULL
  if (command->kind == GW_COMMAND_COPY_MANY) return copy_many(stream, command, error);
#endif
  task made;
  gw_status status = make_task(command, origin, &made, error);
  return status == GW_OK ? enqueue(stream, &made, 1, error) : status;
}

static gw_status create_event(gw_device *device, gw_event_wait wait, gw_event **event,
                              gw_error *error) {
  *event = calloc(1, sizeof **event);
  return status_of(*event ? 0 : ENOMEM, error);
}

static gw_status destroy_event(gw_device *device, gw_event *event, gw_error *error) {
  fence_release(device, event->latest);
  free(event);
  return GW_OK;
}

static gw_status record_event(gw_device *device, gw_stream *stream, gw_event *event,
                              gw_error *error) {
  fence *earlier = event->latest;
  int code = queue_fence(stream->queue, &event->latest);
  if (code == 0) fence_release(device, earlier);
  return status_of(code, error);
}

static gw_status wait_event(gw_device *device, gw_stream *stream, gw_event *event,
                            gw_error *error) {
  return status_of(queue_wait(stream->queue, event->latest), error);
}

static gw_status query_event(gw_device *device, gw_event *event, gw_event_status *status,
                             gw_error *error) {
  bool reached;
  const char *fault = fence_check(device, event->latest, false, &reached);
  *status = reached ? GW_EVENT_COMPLETE : GW_EVENT_PENDING;
  return fault ? gw_fail(error, GW_ERROR_DEVICE_FAULT, EFAULT, fault) : GW_OK;
}

static gw_status synchronize_event(gw_device *device, gw_event *event, gw_error *error) {
  bool reached;
  const char *fault = fence_check(device, event->latest, true, &reached);
  return fault ? gw_fail(error, GW_ERROR_DEVICE_FAULT, EFAULT, fault) : GW_OK;
}

#ifdef EXAMPLE_FULL
/* Another library would pass this to enqueue(). */
static gw_status raw_stream(gw_device *device, gw_stream *stream, void **raw, gw_error *error) {
  *raw = stream;
  return GW_OK;
}

static gw_status adopt_stream(gw_device *device, void *raw, gw_stream **stream, gw_error *error) {
  *stream = raw;
  return GW_OK;
}

static gw_status disown_stream(gw_device *device, gw_stream *stream, gw_error *error) {
  return GW_OK;
}

/* Each stream has a thread of its own, so this device has one level. */
static gw_status create_stream_with_priority(gw_device *device, gw_stream_priority priority,
                                             gw_stream **stream, gw_error *error) {
  return create_stream(device, stream, error);
}

static gw_status elapsed(gw_device *device, gw_event *start, gw_event *end, uint64_t *nanoseconds,
                         gw_error *error) {
  uint64_t from = fence_time(start->latest), to = fence_time(end->latest);
  *nanoseconds = to > from ? to - from : 0;
  return GW_OK;
}

/* Every device's memory is the host's here, so each reaches all of it. */
static gw_status enable_peer_access(gw_device *device, gw_device *peer, gw_peer_access *access,
                                    gw_error *error) {
  *access = GW_PEER_DIRECT;
  return GW_OK;
}

static gw_status wait_peer_event(gw_device *device, gw_stream *stream, gw_device *peer,
                                 gw_event *event, gw_error *error) {
  return status_of(queue_wait_peer(stream->queue, peer, event->latest), error);
}

static gw_status copy_from_peer(gw_device *device, gw_stream *stream, const gw_region *to,
                                gw_device *peer, const gw_region *from, const gw_origin *origin,
                                gw_error *error) {
  task copy = {.run = run_copy, .origin = *origin};
  bind_region(&copy, 0, to);
  bind_region(&copy, 1, from);
  return enqueue(stream, &copy, 1, error);
}
#endif

const gw_device_table device_table = {
    .struct_size = sizeof device_table,
    .create_stream = create_stream,
    .destroy_stream = destroy_stream,
    .submit = submit,
    .create_event = create_event,
    .destroy_event = destroy_event,
    .record_event = record_event,
    .wait_event = wait_event,
    .query_event = query_event,
    .synchronize_event = synchronize_event,
#ifdef EXAMPLE_FULL
    .load_kernel = load_kernel,
    .unload_kernel = unload_kernel,
    .raw_stream = raw_stream,
    .adopt_stream = adopt_stream,
    .disown_stream = disown_stream,
    .check_config = check_config,
    .load_module = load_module,
    .unload_module = unload_module,
    .load_module_kernel = load_module_kernel,
    .module_kernel_name = module_kernel_name,
    .module_variable = module_variable,
    .create_stream_with_priority = create_stream_with_priority,
    .create_timed_event = create_event, /* every fence notes its time */
    .elapsed = elapsed,
    .enable_peer_access = enable_peer_access,
    .wait_peer_event = wait_peer_event,
    .copy_from_peer = copy_from_peer,
#endif
};
