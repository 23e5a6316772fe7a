/* Modules. This device compiles nothing: it knows two of the conformance suite's by name. */
#include "example.h"

#ifdef EXAMPLE_FULL
static bool put(const task *job) {
  if (!HOLDS(job, 0, int32_t, 1)) return false;
  *BUFFER(job, 0, uint32_t) = (uint32_t)job->args[1].scalar;
  return true;
}

static bool twice(const task *job) {
  if (!HOLDS(job, 0, int32_t, 1) || !HOLDS(job, 1, int32_t, 1)) return false;
  *BUFFER(job, 0, uint32_t) = 2 * *BUFFER(job, 1, uint32_t);
  return true;
}

static bool to_float(const task *job) {
  if (!HOLDS(job, 1, float, 1)) return false;
  *BUFFER(job, 1, float) = (float)(int32_t)job->args[0].scalar;
  return true;
}

/* A launch names only the variables that the user declared, so the kernel keeps its own pointer. */
typedef struct globals {
  uint32_t table[4], count;
} globals;

static bool look_up(const task *job) {
  globals *own = BUFFER(job, MAX_ARGS - 1, globals);
  if (!HOLDS(job, 0, int32_t, 4)) return false;
  for (size_t i = 0; i < 4; i++) BUFFER(job, 0, uint32_t)[i] = own->table[i] + own->count;
  own->count++;
  return true;
}

static const named_kernel basics[] = {
    {"gw_test_put", put, {OUT(I32), VALUE(I32)}},
    {"gw_test_twice", twice, {OUT(I32), IN(I32)}},
    {"gw_test_to_float", to_float, {VALUE(I32), OUT(F32)}},
    {0},
};
static const named_kernel with_variables[] = {{"gw_test_look_up", look_up, {OUT(I32)}}, {0}};

struct gw_module {
  const named_kernel *kernels;
  gw_memory *globals; /* null if it has no variables */
};

gw_status load_module(gw_device *device, const gw_module_spec *spec, gw_module **module,
                      gw_error *error) {
  const bool has_variables = strcmp(spec->name, "gw_test_variables") == 0;
  if (!has_variables && strcmp(spec->name, "gw_test_basics") != 0) {
    return gw_fail(error, GW_ERROR_UNSUPPORTED, ENOENT, "no module has this name");
  }
  gw_module *made = malloc(sizeof *made);
  if (!made) return status_of(ENOMEM, error);
  *made = (gw_module){basics, NULL};
  if (has_variables) {
    *made = (gw_module){with_variables, new_memory(sizeof(globals))};
    if (!made->globals) {
      free(made);
      return status_of(ENOMEM, error);
    }
    *(globals *)made->globals->bytes = (globals){{1, 2, 3, 4}, 10};
  }
  *module = made;
  return GW_OK;
}

gw_status unload_module(gw_device *device, gw_module *module, gw_error *error) {
  free(module->globals);
  free(module);
  return GW_OK;
}

gw_status load_module_kernel(gw_device *device, gw_module *module, const gw_kernel_spec *spec,
                             gw_kernel **kernel, gw_error *error) {
  const named_kernel *found = find_name(module->kernels, spec->name);
  if (!found) return gw_fail(error, GW_ERROR_NOT_FOUND, ENOENT, "the module has no such kernel");
  if (!has_signature(spec, found->slots)) {
    return gw_fail(error, GW_ERROR_KERNEL_BUILD, EINVAL, "it has other parameters");
  }
  task prototype = {.run = found->run};
  if (module->globals) prototype.args[MAX_ARGS - 1].bytes = module->globals->bytes;
  return new_kernel(&prototype, kernel, error);
}

gw_status module_kernel_name(gw_device *device, gw_module *module, size_t index, const char **name,
                             gw_error *error) {
  *name = module->kernels[index].name;
  return GW_OK;
}

gw_status module_variable(gw_device *device, gw_module *module, const char *name, gw_region *region,
                          gw_error *error) {
  if (module->globals && strcmp(name, "table") == 0) {
    *region = (gw_region){module->globals, offsetof(globals, table), 4 * sizeof(uint32_t)};
  } else if (module->globals && strcmp(name, "count") == 0) {
    *region = (gw_region){module->globals, offsetof(globals, count), sizeof(uint32_t)};
  } else {
    return gw_fail(error, GW_ERROR_NOT_FOUND, ENOENT, "the module has no such variable");
  }
  return GW_OK;
}
#endif
