// `<stdlib.h>`, `<stdio.h>`, `<string.h>` and `<time.h>`. What is not built in is for host code.
#pragma once
#include <stddef.h>

#define EXIT_SUCCESS 0
#define EXIT_FAILURE 1
#define RAND_MAX 2147483647
#define CLOCKS_PER_SEC 1000000L
#define EOF (-1)

typedef unsigned int uint;
typedef unsigned short ushort;
typedef unsigned long ulong;
typedef long time_t;
typedef struct __gw_file FILE;
extern FILE *stdin, *stdout, *stderr;

[[noreturn]] void abort(), exit(int);
void *calloc(size_t, size_t), *realloc(void*, size_t), *memmove(void*, const void*, size_t);
void srand(unsigned), perror(const char*);
int rand(), atoi(const char*), puts(const char*), putchar(int), fflush(FILE*), fclose(FILE*);
int fprintf(FILE*, const char*, ...), sprintf(char*, const char*, ...);
int snprintf(char*, size_t, const char*, ...);
int memcmp(const void*, const void*, size_t), strcmp(const char*, const char*);
size_t strlen(const char*), fread(void*, size_t, size_t, FILE*);
size_t fwrite(const void*, size_t, size_t, FILE*);
double atof(const char*);
char* getenv(const char*);
FILE* fopen(const char*, const char*);
time_t time(time_t*);

namespace std {
using ::abort; using ::abs; using ::atof; using ::atoi; using ::calloc; using ::exit;
using ::fflush; using ::fprintf; using ::free; using ::getenv; using ::malloc; using ::memcmp;
using ::memcpy; using ::memmove; using ::memset; using ::printf; using ::puts; using ::rand;
using ::snprintf; using ::srand; using ::strcmp; using ::strlen; using ::time;
}
