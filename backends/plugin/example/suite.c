/* The kernels that the conformance suite asks for by name. */
#include "example.h"

#ifdef EXAMPLE_FULL
bool find_suite_kernel(const gw_kernel_spec *spec, task *prototype) { return false; }
#endif
