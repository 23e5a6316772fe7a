// The compiler's own size types as members of `std`, and `offsetof`.
#ifndef GW_STDDEF_H
#define GW_STDDEF_H

namespace std {
using ::size_t; using ::ptrdiff_t;
typedef decltype(nullptr) nullptr_t;
}

#ifndef offsetof
#define offsetof(T, m) ((size_t)&((T*)0)->m)
#endif

#endif
