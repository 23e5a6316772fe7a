// What a device has of <stdlib.h>, <stdio.h> and <string.h>, as members of `std`.
#ifndef GW_STDLIB_H
#define GW_STDLIB_H

namespace std {
using ::size_t; using ::abs; using ::labs; using ::llabs; using ::malloc; using ::free;
using ::printf; using ::memcpy; using ::memset;
}

#endif
