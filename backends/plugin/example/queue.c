/* A mock driver: queues that a thread works through, and fences in them. */
#include "example.h"

/* Passes a fence on to a queue of another device. It has a lock of its own, so that neither device
 * takes the other's, and the fence's device can close first. The waiting queue frees it. */
typedef struct beacon {
  struct beacon *next;
  pthread_mutex_t lock;
  pthread_cond_t changed;
  bool lit, reached; /* it is lit and not reached if the fence's device has faulted */
} beacon;

struct fence {
  size_t holders;
  bool reached;
  beacon *beacons; /* those that are not lit yet */
  struct timespec when;
};

/* Waits for one fence or beacon, runs tasks, or reaches a fence. */
typedef struct job {
  struct job *next;
  fence *awaits, *reaches;
  beacon *watches;
  size_t count;
  task tasks[];
} job;

struct queue {
  gw_device *device;
  pthread_t worker;
  pthread_cond_t wake; /* there is a job, or it is closing */
  job *first, **end;
  bool closing;
};

/* Functions whose names end in _locked are called with the device's lock held. */
static void release_locked(fence *released) {
  if (released && --released->holders == 0) free(released);
}

static void light_locked(fence *passed) {
  while (passed && passed->beacons) {
    beacon *first = passed->beacons;
    passed->beacons = first->next;
    pthread_mutex_lock(&first->lock);
    first->lit = true;
    first->reached = passed->reached;
    pthread_cond_signal(&first->changed);
    pthread_mutex_unlock(&first->lock);
  }
}

/* Waits for a beacon, frees it, and says whether its fence was reached. */
static bool watch(beacon *watched) {
  pthread_mutex_lock(&watched->lock);
  while (!watched->lit) pthread_cond_wait(&watched->changed, &watched->lock);
  pthread_mutex_unlock(&watched->lock);
  bool reached = watched->reached;
  pthread_cond_destroy(&watched->changed);
  pthread_mutex_destroy(&watched->lock);
  free(watched);
  return reached;
}

static void fault_locked(gw_device *device, const char *what, const gw_origin *origin) {
  if (device->fault[0]) return;
  snprintf(device->fault, sizeof device->fault, "%s, at %s:%u", what, origin->file,
           (unsigned)origin->line);
  pthread_cond_broadcast(&device->changed);
}

static void reach_locked(gw_device *device, fence *reached) {
  clock_gettime(CLOCK_MONOTONIC, &reached->when);
  if (!device->fault[0]) reached->reached = true;
  light_locked(reached);
  pthread_cond_broadcast(&device->changed);
}

static bool run_task(gw_device *device, const task *next) {
  if (!next->reaches) return next->run(next);
  pthread_mutex_lock(&device->lock);
  reach_locked(device, next->reaches);
  pthread_mutex_unlock(&device->lock);
  return true;
}

/* After a fault, jobs are still taken off their queues, but none runs and no fence is reached. */
static void run_locked(gw_device *device, const job *job) {
  if (job->watches) {
    pthread_mutex_unlock(&device->lock);
    bool reached = watch(job->watches);
    pthread_mutex_lock(&device->lock);
    if (!reached) fault_locked(device, "a peer faulted", &(gw_origin){__FILE__, __LINE__, 0});
  }
  while (job->awaits && !job->awaits->reached && !device->fault[0]) {
    pthread_cond_wait(&device->changed, &device->lock);
  }
  if (job->count && !device->fault[0]) {
    size_t done = 0;
    device->running++;
    pthread_mutex_unlock(&device->lock);
    while (done < job->count && run_task(device, &job->tasks[done])) done++;
    pthread_mutex_lock(&device->lock);
    device->running--;
    if (done < job->count) {
      fault_locked(device, "a kernel went out of bounds", &job->tasks[done].origin);
    }
  }
  if (job->reaches) reach_locked(device, job->reaches);
  if (device->fault[0]) pthread_cond_broadcast(&device->changed);
}

static void *work(void *argument) {
  queue *queue = argument;
  pthread_mutex_lock(&queue->device->lock);
  while (queue->first || !queue->closing) {
    job *next = queue->first;
    if (!next) {
      pthread_cond_wait(&queue->wake, &queue->device->lock);
      continue;
    }
    queue->first = next->next;
    if (!queue->first) queue->end = &queue->first;
    run_locked(queue->device, next);
    release_locked(next->awaits);
    release_locked(next->reaches);
    for (size_t i = 0; i < next->count; i++) {
      light_locked(next->tasks[i].reaches); /* in case a fault kept the task from running */
      release_locked(next->tasks[i].reaches);
    }
    free(next);
  }
  pthread_mutex_unlock(&queue->device->lock);
  return NULL;
}

int queue_create(gw_device *device, queue **made) {
  queue *fresh = malloc(sizeof *fresh);
  if (!fresh) return ENOMEM;
  *fresh = (queue){.device = device, .wake = PTHREAD_COND_INITIALIZER, .end = &fresh->first};
  int code = pthread_create(&fresh->worker, NULL, work, fresh);
  if (code) {
    free(fresh);
    return code;
  }
  *made = fresh;
  return 0;
}

void queue_destroy(queue *queue) {
  pthread_mutex_lock(&queue->device->lock);
  queue->closing = true;
  pthread_cond_signal(&queue->wake);
  pthread_mutex_unlock(&queue->device->lock);
  pthread_join(queue->worker, NULL);
  pthread_cond_destroy(&queue->wake);
  free(queue);
}

static int push(queue *queue, fence *awaits, fence *reaches, beacon *watches, const task *tasks,
                size_t count) {
  job *fresh = malloc(sizeof *fresh + count * sizeof *tasks);
  if (!fresh) return ENOMEM;
  *fresh = (job){.awaits = awaits, .reaches = reaches, .watches = watches, .count = count};
  if (count) memcpy(fresh->tasks, tasks, count * sizeof *tasks);
  pthread_mutex_lock(&queue->device->lock);
  if (awaits) awaits->holders++;
  if (reaches) reaches->holders++;
  for (size_t i = 0; i < count; i++) {
    if (tasks[i].reaches) tasks[i].reaches->holders++;
  }
  *queue->end = fresh;
  queue->end = &fresh->next;
  pthread_cond_signal(&queue->wake);
  pthread_mutex_unlock(&queue->device->lock);
  return 0;
}

int queue_tasks(queue *queue, const task *tasks, size_t count) {
  return push(queue, NULL, NULL, NULL, tasks, count);
}

int queue_wait(queue *queue, fence *awaited) { return push(queue, awaited, NULL, NULL, NULL, 0); }

int queue_wait_peer(queue *queue, gw_device *peer, fence *awaited) {
  beacon *fresh = malloc(sizeof *fresh);
  if (!fresh) return ENOMEM;
  *fresh = (beacon){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
  int code = push(queue, NULL, NULL, fresh, NULL, 0);
  if (code) {
    free(fresh);
    return code;
  }
  pthread_mutex_lock(&peer->lock);
  fresh->next = awaited->beacons;
  awaited->beacons = fresh;
  if (awaited->reached || peer->fault[0]) light_locked(awaited);
  pthread_mutex_unlock(&peer->lock);
  return 0;
}

fence *fence_create(void) {
  fence *fresh = malloc(sizeof *fresh);
  if (fresh) *fresh = (fence){.holders = 1};
  return fresh;
}

int queue_fence(queue *queue, fence **made) {
  fence *fresh = fence_create();
  if (!fresh) return ENOMEM;
  int code = push(queue, NULL, fresh, NULL, NULL, 0);
  if (code) {
    free(fresh);
    return code;
  }
  *made = fresh;
  return 0;
}

void fence_release(gw_device *device, fence *released) {
  pthread_mutex_lock(&device->lock);
  release_locked(released);
  pthread_mutex_unlock(&device->lock);
}

const char *fence_check(gw_device *device, const fence *checked, bool block, bool *reached) {
  pthread_mutex_lock(&device->lock);
  /* Told of a fault, Gangway frees memory at once, so the other queues must have stopped first. */
  while (device->fault[0] ? device->running > 0 : block && !checked->reached) {
    pthread_cond_wait(&device->changed, &device->lock);
  }
  *reached = checked->reached;
  const char *fault = device->fault[0] ? device->fault : NULL;
  pthread_mutex_unlock(&device->lock);
  return fault;
}

uint64_t fence_time(const fence *reached) {
  return (uint64_t)reached->when.tv_sec * 1000000000 + (uint64_t)reached->when.tv_nsec;
}

void raise_fault(gw_device *device, const char *what, const gw_origin *origin) {
  pthread_mutex_lock(&device->lock);
  fault_locked(device, what, origin);
  pthread_mutex_unlock(&device->lock);
}
