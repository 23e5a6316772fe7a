/* Kernels. This device compiles nothing: it knows some kernels by name. */
#include "example.h"

#ifdef EXAMPLE_FULL
/* Anyone can name a kernel, so a name alone does not say how to read the arguments. */
bool has_signature(const gw_kernel_spec *spec, const slot *slots) {
  for (size_t i = 0; i < spec->param_count; i++) {
    const gw_param *param = spec->params[i];
    if (param->dtype != slots[i].dtype || param->access != slots[i].access) return false;
  }
  return slots[spec->param_count].dtype == 0;
}

gw_status load_kernel(gw_device *device, const gw_kernel_spec *spec, gw_kernel **kernel,
                      gw_error *error) {
  task prototype = {0};
  if (!find_builtin(spec, &prototype) && !find_suite_kernel(spec, &prototype)) {
    return gw_fail(error, GW_ERROR_UNSUPPORTED, ENOENT, "no kernel has this name and signature");
  }
  *kernel = malloc(sizeof **kernel);
  if (!*kernel) return status_of(ENOMEM, error);
  (*kernel)->prototype = prototype;
  return GW_OK;
}

gw_status unload_kernel(gw_device *device, gw_kernel *kernel, gw_error *error) {
  free(kernel);
  return GW_OK;
}
#endif
