/* Kernels. This device compiles nothing: it knows some kernels by name. */
#include "example.h"

#ifdef EXAMPLE_FULL
static gw_param_kind kind_of(const gw_param *param) {
  if (GW_HAS(gw_param, param, kind)) return param->kind;
  return param->access ? GW_PARAM_BUFFER : GW_PARAM_SCALAR;
}

/* The slots after those of `params`, or null if they do not match. */
static const slot *match(const gw_param *const *params, size_t count, uint32_t is_field,
                         const slot *slots) {
  for (size_t i = 0; i < count && slots; i++) {
    const gw_param *param = params[i];
    const gw_param_kind kind = kind_of(param);
    if (kind == GW_PARAM_STRUCT) {
      slots = match(param->fields, param->field_count, IS_FIELD, slots);
      continue;
    }
    uint32_t access = param->access | is_field | (kind == GW_PARAM_TABLE ? IS_TABLE : 0) |
                      (kind == GW_PARAM_ALSO_USED ? IS_ALSO_USED : 0);
    slots = param->dtype == slots->dtype && access == slots->access ? slots + 1 : NULL;
  }
  return slots;
}

/* Anyone can name a kernel, so a name alone does not say how to read the arguments. */
bool has_signature(const gw_kernel_spec *spec, const slot *slots) {
  const slot *rest = match(spec->params, spec->param_count, 0, slots);
  return rest && rest->dtype == 0;
}

const named_kernel *find_name(const named_kernel *kernels, const char *name) {
  while (kernels->name && strcmp(kernels->name, name) != 0) kernels++;
  return kernels->name ? kernels : NULL;
}

gw_status new_kernel(const task *prototype, gw_kernel **kernel, gw_error *error) {
  *kernel = malloc(sizeof **kernel);
  if (!*kernel) return status_of(ENOMEM, error);
  (*kernel)->prototype = *prototype;
  return GW_OK;
}

gw_status load_kernel(gw_device *device, const gw_kernel_spec *spec, gw_kernel **kernel,
                      gw_error *error) {
  task prototype = {0};
  if (find_builtin(spec, &prototype)) return new_kernel(&prototype, kernel, error);
  const named_kernel *lists[] = {suite_kernels, argument_kernels, grid_kernels};
  for (size_t i = 0; i < sizeof lists / sizeof *lists; i++) {
    const named_kernel *found = find_name(lists[i], spec->name);
    if (found && has_signature(spec, found->slots)) {
      return new_kernel(&(task){.run = found->run}, kernel, error);
    }
  }
  return gw_fail(error, GW_ERROR_UNSUPPORTED, ENOENT, "no kernel has this name and signature");
}

/* A real device would ask how many blocks of this kernel it can hold at once. */
gw_status check_config(gw_device *device, const gw_command *launch, gw_error *error) {
  const double blocks = (double)launch->grid[0] * launch->grid[1] * launch->grid[2];
  if (!launch->cooperative || blocks <= MAX_COOPERATIVE_BLOCKS) return GW_OK;
  return gw_fail(error, GW_ERROR_LIMIT_EXCEEDED, E2BIG, "so many blocks cannot run at once");
}

gw_status unload_kernel(gw_device *device, gw_kernel *kernel, gw_error *error) {
  free(kernel);
  return GW_OK;
}
#endif
