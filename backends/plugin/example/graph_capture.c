/* Native graphs. This device runs a graph's nodes one at a time, in stages: each event has a stage
 * with the nodes that it waits for, and the last has the rest. A stage is in the order recorded. */
#include "example.h"

#ifdef EXAMPLE_FULL
#define MAX_EVENTS 8

typedef struct node {
  gw_origin origin;
  task_list list;  /* one task, all those of some foreign work, or none for an event */
  gw_event *event; /* null for any other node */
  size_t stage;
} node;

struct gw_graph {
  size_t count, event_count; /* the event nodes are the last */
  node nodes[];
};

int append_tasks(task_list *list, const task *tasks, size_t count) {
  if (count == 0) return 0;
  task *grown = realloc(list->tasks, (list->count + count) * sizeof *tasks);
  if (!grown) return ENOMEM;
  memcpy(grown + list->count, tasks, count * sizeof *tasks);
  *list = (task_list){grown, list->count + count};
  return 0;
}

/* A task's parameters, as an imported graph shows and edits them. */
typedef struct task_params {
  unsigned char *buffers[MAX_ARGS];
  uint64_t scalars[MAX_ARGS];
  unsigned char packed[MAX_PACKED];
} task_params;

static void edit_tasks(task_list *list, const gw_command *imported) {
  for (size_t i = 0; i < imported->edit_count; i++) {
    task *edited = &list->tasks[imported->edits[i].node];
    task_params params;
    memcpy(&params, imported->edits[i].params, sizeof params);
    for (size_t arg = 0; arg < MAX_ARGS; arg++) {
      edited->args[arg].bytes = params.buffers[arg];
      edited->args[arg].scalar = params.scalars[arg];
    }
    memcpy(edited->packed, params.packed, MAX_PACKED);
  }
}

static gw_status patch(gw_device *device, gw_graph *graph, uint32_t index,
                       const gw_command *command, gw_error *error) {
  node *patched = &graph->nodes[index];
  task made;
  task_list work = {&made, 1};
  if (command->kind == GW_COMMAND_IMPORTED) {
    /* Only a node that is being made has no tasks yet. Later edits add to the earlier ones. */
    work = command->foreign->list;
    int code = patched->list.count ? 0 : append_tasks(&patched->list, work.tasks, work.count);
    if (code == 0) edit_tasks(&patched->list, command);
    return status_of(code, error);
  } else if (command->kind == GW_COMMAND_FOREIGN) {
    work = command->foreign->list;
  } else {
    gw_status status = make_task(command, &patched->origin, &made, error);
    if (status != GW_OK) return status;
  }
  patched->list.count = 0;
  return status_of(append_tasks(&patched->list, work.tasks, work.count), error);
}

static gw_status patch_event(gw_device *device, gw_graph *graph, uint32_t index, gw_event *event,
                             gw_error *error) {
  graph->nodes[index].event = event;
  return GW_OK;
}

static void assign_stages(gw_graph *graph, const gw_recording *recording) {
  size_t first_event = graph->count - graph->event_count;
  for (size_t i = 0; i < graph->count; i++) {
    graph->nodes[i].stage = i < first_event ? graph->event_count : i - first_event;
  }
  for (size_t i = graph->count; i-- > 0;) {
    for (size_t edge = 0; edge < recording->nodes[i]->after_count; edge++) {
      node *earlier = &graph->nodes[recording->nodes[i]->after[edge]];
      if (earlier->stage > graph->nodes[i].stage) earlier->stage = graph->nodes[i].stage;
    }
  }
}

static gw_status destroy_graph(gw_device *device, gw_graph *graph, gw_error *error) {
  for (size_t i = 0; i < graph->count; i++) free(graph->nodes[i].list.tasks);
  free(graph);
  return GW_OK;
}

static gw_status instantiate(gw_device *device, const gw_recording *recording, gw_graph **graph,
                             gw_error *error) {
  gw_graph *made = calloc(1, sizeof *made + recording->node_count * sizeof(node));
  if (!made) return status_of(ENOMEM, error);
  made->count = recording->node_count;
  for (uint32_t i = 0; i < made->count; i++) {
    const gw_command *command = recording->nodes[i]->command;
    made->nodes[i].origin = recording->nodes[i]->origin;
    if (command->kind == GW_COMMAND_RECORD_EVENT) {
      made->nodes[i].event = command->event;
      made->event_count++;
      continue;
    }
    gw_status status = patch(device, made, i, command, error);
    if (status != GW_OK) {
      destroy_graph(device, made, error);
      return status;
    }
  }
  assign_stages(made, recording);
  *graph = made;
  return GW_OK;
}

/* The queue gets a copy of every task, so a later patch leaves this run alone. */
static gw_status launch(gw_device *device, gw_graph *graph, gw_stream *stream,
                        const gw_origin *origin, gw_error *error) {
  task_list all = {NULL, 0};
  fence *fences[MAX_EVENTS] = {NULL};
  int code = 0;
  for (size_t stage = 0; stage <= graph->event_count; stage++) {
    for (size_t i = 0; i < graph->count && code == 0; i++) {
      const node *next = &graph->nodes[i];
      if (next->stage != stage) continue;
      if (next->event) {
        task reach = {.reaches = fences[stage] = fence_create()};
        code = reach.reaches ? append_tasks(&all, &reach, 1) : ENOMEM;
      } else {
        code = append_tasks(&all, next->list.tasks, next->list.count);
      }
    }
  }
  gw_status status = code ? status_of(code, error) : enqueue(stream, all.tasks, all.count, error);
  free(all.tasks);
  for (size_t i = 0; i < graph->event_count; i++) {
    gw_event *event = graph->nodes[graph->count - graph->event_count + i].event;
    fence_release(device, status == GW_OK ? event->latest : fences[i]);
    if (status == GW_OK) event->latest = fences[i];
  }
  return status;
}

/* Kernels here work on memory where it lies, so the list changes nothing. */
static gw_status launch_with_untouched(gw_device *device, gw_graph *graph, gw_stream *stream,
                                       const gw_region *untouched, size_t untouched_count,
                                       const gw_origin *origin, gw_error *error) {
  return launch(device, graph, stream, origin, error);
}

static gw_status begin_foreign(gw_device *device, gw_stream *stream, gw_error *error) {
  stream->capture = calloc(1, sizeof *stream->capture);
  return status_of(stream->capture ? 0 : ENOMEM, error);
}

static gw_status end_foreign(gw_device *device, gw_stream *stream, gw_foreign **foreign,
                             gw_error *error) {
  *foreign = stream->capture;
  stream->capture = NULL;
  return GW_OK;
}

static gw_status release_foreign(gw_device *device, gw_foreign *foreign, gw_error *error) {
  free(foreign->list.tasks);
  free(foreign);
  return GW_OK;
}

/* Here a graph is its own executable. */
static gw_status raw_graph(gw_device *device, gw_graph *graph, void **raw, gw_error *error) {
  *raw = graph;
  return GW_OK;
}

/* Each task is a node, and follows the one before it. */
static void read_task(const task *read, uint32_t index, gw_node_list *nodes) {
  task_params params;
  char settings[512];
  size_t end = (size_t)snprintf(settings, sizeof settings, "function %jx, grid %u %u %u, sizes",
                                (uintmax_t)(uintptr_t)read->run, (unsigned)read->grid[0],
                                (unsigned)read->grid[1], (unsigned)read->grid[2]);
  for (size_t arg = 0; arg < MAX_ARGS; arg++) {
    params.buffers[arg] = read->args[arg].bytes;
    params.scalars[arg] = read->args[arg].scalar;
    end += (size_t)snprintf(settings + end, sizeof settings - end, " %zu", read->args[arg].size);
  }
  memcpy(params.packed, read->packed, MAX_PACKED);
  const uint32_t previous = index - 1;
  const gw_imported_node described = {
      sizeof described, "task", settings, &previous, index > 0, &params, sizeof params};
  nodes->add(nodes, &described);
}

static gw_status read_graph(gw_device *device, void *raw, gw_node_list *nodes, gw_error *error) {
  const gw_graph *graph = raw;
  if (graph->event_count) return gw_fail(error, GW_ERROR_UNSUPPORTED, 0, "it has an event node");
  uint32_t index = 0;
  for (size_t i = 0; i < graph->count; i++) {
    const task_list *list = &graph->nodes[i].list;
    for (size_t t = 0; t < list->count; t++) read_task(&list->tasks[t], index++, nodes);
  }
  return GW_OK;
}

static gw_status copy_graph(gw_device *device, void *raw, gw_foreign **foreign, gw_error *error) {
  const gw_graph *graph = raw;
  gw_foreign *copy = calloc(1, sizeof *copy);
  int code = copy ? 0 : ENOMEM;
  for (size_t i = 0; i < graph->count && code == 0; i++) {
    code = append_tasks(&copy->list, graph->nodes[i].list.tasks, graph->nodes[i].list.count);
  }
  if (code == 0) *foreign = copy;
  if (code != 0 && copy) release_foreign(device, copy, error);
  return status_of(code, error);
}

const gw_graph_capture_table graph_capture_table = {
    .struct_size = sizeof graph_capture_table,
    .instantiate = instantiate,
    .launch_graph = launch,
    .destroy_graph = destroy_graph,
    .patch = patch,
    .begin_foreign = begin_foreign,
    .end_foreign = end_foreign,
    .release_foreign = release_foreign,
    .raw_graph = raw_graph,
    .raw_executable = raw_graph,
    .patch_event = patch_event,
    .launch_graph_with_untouched = launch_with_untouched,
    .read_graph = read_graph,
    .copy_graph = copy_graph,
};
#endif
