//@ abs labs llabs llmax llmin max min ullm umax umin
// `abs`, `min` and `max`, which many kernels use with no other math.

// Unoptimised, `?:` would be a branch, and so a finding for an unwritten value that is discarded.
__GW_ANYWHERE int abs(int x) { return __builtin_elementwise_abs(x); }
__GW_ANYWHERE long abs(long x) { return __builtin_elementwise_abs(x); }
__GW_ANYWHERE long long abs(long long x) { return __builtin_elementwise_abs(x); }
__GW_ANYWHERE float abs(float x) { return __builtin_fabsf(x); }
__GW_ANYWHERE double abs(double x) { return __builtin_fabs(x); }
__GW_ANYWHERE long labs(long x) { return abs(x); }
__GW_ANYWHERE long long llabs(long long x) { return abs(x); }

#define __GW_ORDER(prefix, R, A, B)                                                   \
  __GW_ANYWHERE R prefix##min(A x, B y) { return __builtin_elementwise_min((R)x, (R)y); } \
  __GW_ANYWHERE R prefix##max(A x, B y) { return __builtin_elementwise_max((R)x, (R)y); }
#define __GW_ORDER_INTEGERS(T)                                                  \
  __GW_ORDER(, T, T, T) __GW_ORDER(, unsigned T, unsigned T, unsigned T)        \
  __GW_ORDER(, unsigned T, T, unsigned T) __GW_ORDER(, unsigned T, unsigned T, T)
#define __GW_ORDER_FLOATS(R, f, A, B)                               \
  __GW_ANYWHERE R min(A x, B y) { return __builtin_fmin##f(x, y); } \
  __GW_ANYWHERE R max(A x, B y) { return __builtin_fmax##f(x, y); }
__GW_ORDER_INTEGERS(int) __GW_ORDER_INTEGERS(long) __GW_ORDER_INTEGERS(long long)
__GW_ORDER(u, unsigned, unsigned, unsigned)
__GW_ORDER(ll, long long, long long, long long)
__GW_ORDER(ull, unsigned long long, unsigned long long, unsigned long long)
__GW_ORDER_FLOATS(float, f, float, float) __GW_ORDER_FLOATS(double, , double, double)
__GW_ORDER_FLOATS(double, , float, double) __GW_ORDER_FLOATS(double, , double, float)
