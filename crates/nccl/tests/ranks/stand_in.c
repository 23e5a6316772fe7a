// Stands in for NCCL on the mock CUDA driver, where the real one cannot start. Ranks are processes
// that leave their parts in files. As in NCCL, a non-blocking communicator's call is in progress
// until the others have made it. Only a single rank's collectives can be captured.

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifndef VERSION
#define VERSION 22809
#endif

enum { SUCCESS, CUDA_ERROR, SYSTEM_ERROR, INVALID_ARGUMENT = 4, INVALID_USAGE, IN_PROGRESS = 7 };
typedef enum { JOIN, GATHER, REDUCE, BROADCAST, SCATTER } Kind;
typedef struct { char folder[128]; } Id;
typedef struct { size_t size; unsigned magic, version; int blocking; } Config;
typedef struct { Kind kind; const void *from; void *to, *stream; size_t count; int type, op, root; } Call;
typedef struct { Id id; int rank, count, device, is_blocking, calls, status; Call call; } Comm;

static const size_t WIDTHS[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};

#define CU(name, ...) \
    ((int (*)())dlsym(dlopen("libcuda.so.1", RTLD_LAZY), #name))(__VA_ARGS__)

static double get(const char *at, int type) {
    uint32_t high = type == 9 ? *(uint16_t *)at << 16 : 0;
    float widened;
    memcpy(&widened, &high, 4);
    switch (type) {
    case 0: return *(int8_t *)at;
    case 1: return *(uint8_t *)at;
    case 2: return *(int32_t *)at;
    case 3: return *(uint32_t *)at;
    case 4: return *(int64_t *)at;
    case 5: return *(uint64_t *)at;
    case 6: return *(_Float16 *)at;
    case 7: return *(float *)at;
    case 8: return *(double *)at;
    default: return widened;
    }
}

static void put(char *at, int type, double value) {
    float single = value;
    int64_t whole = value;
    switch (type) {
    case 6: *(_Float16 *)at = value; break;
    case 7: *(float *)at = single; break;
    case 8: *(double *)at = value; break;
    case 9: memcpy(at, (char *)&single + 2, 2); break;
    default: memcpy(at, &whole, WIDTHS[type]);
    }
}

static double combine(int op, double a, double b) {
    return op == 0 ? a + b : op == 1 ? a * b : (op == 2) == (a > b) ? a : b;
}

static const char *part_of(const Comm *comm, int rank, char path[256]) {
    snprintf(path, 256, "%s/%d.%d", comm->id.folder, comm->calls, rank);
    return path;
}

static size_t bytes_of(const Call *call) { return call->count * WIDTHS[call->type]; }

static size_t sent_by(const Comm *comm) {
    return bytes_of(&comm->call) * (comm->call.kind == SCATTER ? comm->count : 1);
}

// Finishes the call if every rank's part is there.
static int advance(Comm *comm) {
    const Call *call = &comm->call;
    size_t sent = sent_by(comm), bytes = bytes_of(call), width = WIDTHS[call->type];
    char path[256];
    for (int rank = 0; rank < comm->count; rank++)
        if (access(part_of(comm, rank, path), F_OK)) return IN_PROGRESS;
    if (call->kind == JOIN) return SUCCESS;

    char *all = malloc(sent * comm->count), *result = all;
    int status = SUCCESS;
    for (int rank = 0; rank < comm->count; rank++) {
        FILE *file = fopen(part_of(comm, rank, path), "rb");
        if (fread(all + rank * sent, 1, sent, file) != sent) status = INVALID_USAGE;
        fclose(file);
    }
    if (call->kind == REDUCE || call->kind == SCATTER)
        for (size_t at = sent; at < sent * comm->count; at += width) {
            char *sum = all + at % sent;
            put(sum, call->type, combine(call->op, get(sum, call->type), get(all + at, call->type)));
        }
    if (call->kind == GATHER) bytes *= comm->count;
    if (call->kind == BROADCAST) result += call->root * bytes;
    if (call->kind == SCATTER) result += comm->rank * bytes;
    int is_root = call->kind == BROADCAST && call->root == comm->rank;
    if (!is_root && CU(cuMemcpyHtoDAsync_v2, call->to, result, bytes, call->stream)) status = CUDA_ERROR;
    free(all);
    return status;
}

static int start(Comm *comm, Call call) {
    char path[256], draft[300];
    int is_captured = 0;
    if (comm->status != SUCCESS) return INVALID_USAGE;
    if (call.kind != JOIN && comm->count == 1) {
        if (call.from == call.to) return SUCCESS;
        return !!CU(cuMemcpyDtoDAsync_v2, call.to, call.from, bytes_of(&call), call.stream);
    }
    if (call.kind != JOIN) CU(cuStreamIsCapturing, call.stream, &is_captured);
    if (is_captured) return INVALID_USAGE;

    comm->call = call;
    comm->calls++;
    size_t sent = sent_by(comm);
    char *own = calloc(1, sent + 1);
    int is_read = call.kind != JOIN && (call.kind != BROADCAST || call.root == comm->rank);
    if (is_read && (CU(cuMemcpyDtoHAsync_v2, own, call.from, sent, call.stream) ||
                    CU(cuStreamSynchronize, call.stream)))
        return free(own), CUDA_ERROR;
    snprintf(draft, sizeof draft, "%s.draft", part_of(comm, comm->rank, path));
    FILE *file = fopen(draft, "wb");
    if (!file) return free(own), SYSTEM_ERROR;
    fwrite(own, 1, sent, file);
    fclose(file);
    free(own);
    rename(draft, path);

    comm->status = IN_PROGRESS;
    while (comm->is_blocking && (comm->status = advance(comm)) == IN_PROGRESS) usleep(200);
    return comm->status;
}

int ncclGetVersion(int *version) { return *version = VERSION, SUCCESS; }
const char *ncclGetErrorString(int status) { return "the stand-in refused"; }
const char *ncclGetLastError(Comm *comm) { return ""; }

int ncclGetUniqueId(Id *id) {
    const char *scratch = getenv("TMPDIR");
    memset(id, 0, sizeof *id);
    snprintf(id->folder, sizeof id->folder, "%s/nccl-XXXXXX", scratch ? scratch : "/tmp");
    return mkdtemp(id->folder) ? SUCCESS : SYSTEM_ERROR;
}

int ncclCommInitRankConfig(Comm **made, int count, Id id, int rank, const Config *config) {
    int device;
    if (config && config->magic != 0xcafebeef) return INVALID_ARGUMENT;
    if (CU(cuCtxGetDevice, &device)) return CUDA_ERROR;
    *made = malloc(sizeof(Comm));
    **made = (Comm){id, rank, count, device, .is_blocking = !config || config->blocking};
    return start(*made, (Call){JOIN});
}

int ncclCommGetAsyncError(Comm *comm, int *status) {
    if (comm->status == IN_PROGRESS) comm->status = advance(comm);
    return *status = comm->status, SUCCESS;
}

int ncclCommCount(Comm *comm, int *count) { return *count = comm->count, SUCCESS; }
int ncclCommUserRank(Comm *comm, int *rank) { return *rank = comm->rank, SUCCESS; }
int ncclCommCuDevice(Comm *comm, int *device) { return *device = comm->device, SUCCESS; }
int ncclCommFinalize(Comm *comm) { return start(comm, (Call){JOIN}); }

// The tests read from standard error how each communicator ended.
int ncclCommDestroy(Comm *comm) { return fputs("stand-in: destroyed\n", stderr), free(comm), SUCCESS; }
int ncclCommAbort(Comm *comm) { return fputs("stand-in: aborted\n", stderr), free(comm), SUCCESS; }

int ncclAllGather(const void *from, void *to, size_t count, int type, Comm *comm, void *stream) {
    return start(comm, (Call){GATHER, from, to, stream, count, type});
}

int ncclAllReduce(const void *from, void *to, size_t count, int type, int op, Comm *comm, void *stream) {
    return start(comm, (Call){REDUCE, from, to, stream, count, type, op});
}

int ncclBroadcast(const void *from, void *to, size_t count, int type, int root, Comm *comm, void *stream) {
    return start(comm, (Call){BROADCAST, from, to, stream, count, type, .root = root});
}

int ncclReduceScatter(const void *from, void *to, size_t count, int type, int op, Comm *comm, void *stream) {
    return start(comm, (Call){SCATTER, from, to, stream, count, type, op});
}
