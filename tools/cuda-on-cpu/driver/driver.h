/* The driver's own types, and what its files call in one another. */
#pragma once

#define _GNU_SOURCE
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "machine.h"

#define RESULTS(X)                                                                            \
  X(INVALID_VALUE, 1) X(OUT_OF_MEMORY, 2) X(NOT_INITIALIZED, 3) X(INVALID_DEVICE, 101)        \
  X(INVALID_CONTEXT, 201) X(INVALID_PTX, 218) X(INVALID_HANDLE, 400) X(NOT_FOUND, 500)        \
  X(NOT_READY, 600) X(ILLEGAL_ADDRESS, 700) X(HOST_MEMORY_ALREADY_REGISTERED, 712)            \
  X(HOST_MEMORY_NOT_REGISTERED, 713) X(MISALIGNED_ADDRESS, 716) X(LAUNCH_FAILED, 719)         \
  X(NOT_SUPPORTED, 801)
#define AS_ENUMERATOR(name, number) name = number,
typedef enum { SUCCESS, RESULTS(AS_ENUMERATOR) } Result;

#define API EXPORT Result
#define TRY(call)                \
  do {                           \
    Result result_ = (call);     \
    if (result_) return result_; \
  } while (0)
#define PRINTF(n) __attribute__((format(printf, n, n + 1)))

enum { MOST_THREADS = 1024, DEFAULT_SHARED = 48 << 10, MOST_SHARED = 227 << 10, MOST_DEVICES = 8 };

/* settings.c */
typedef struct {
  bool reverse, one_by_one, races, any_thread;
  int devices, capability;
  const char *counts;
} Settings;
extern Settings settings;
Result read_settings(void);

/* errors.c */
Result refuse(Result, const char *format, ...) PRINTF(2); /* Says why on stderr. */
extern _Atomic Result lasting_error; /* After a kernel's fault every call fails, as on a card. */

/* contexts.c */
Result current_device(const char *call, int *device);

/* memory.c */
typedef enum { DEVICE, POOLED, MANAGED, PINNED, REGISTERED } Home;
typedef struct {
  u64 address, size;
  u8 *bytes;
  Home home;
  int device;
  bool read_only;
  u32 *touched; /* For each 32-byte sector, the last block that used it. Only when counting. */
} Allocation;
static inline bool is_on_host(const Allocation *a) { return a->home >= PINNED; }
Result allocate(Home, int device, u64 size, Allocation **);
Result release(u64 address);
Allocation *find_allocation(u64 address, u64 size);
void describe_address(u64 address, char *text, size_t capacity);
bool is_device_address(u64 address);
void fill_with_garbage(void *bytes, u64 size);

/* queue.c: all streams share one queue, which a thread of its own works through. */
typedef struct {
  int device;
} Stream;
typedef void Work(void *data);
u64 enqueue(Work *, void *data); /* Returns a ticket. */
Result synchronize(const char *call);
Result stream_device(const char *call, Stream *, int *device);
void wait_until_idle(void);

/* copies.c */
API cuMemcpyAsync(u64 to, u64 from, size_t size, Stream *);
Result enqueue_fill(u64 to, u32 value, u32 width, u64 count, Stream *);

/* modules.c */
typedef struct {
  u32 x, y, z;
} Size;
static inline u64 volume(Size size) { return (u64)size.x * size.y * size.z; }

/* In the order of SPECIALS in translator/registers.py. */
typedef enum {
  CONSTANT, VARIABLE, TID, NTID = TID + 3, CTAID = NTID + 3, NCTAID = CTAID + 3,
  LANEID = NCTAID + 3, WARPID, LANEMASK_EQ, LANEMASK_LT, LANEMASK_LE, LANEMASK_GT, LANEMASK_GE
} Source;
typedef struct {
  u32 offset, is_wide, source;
  u64 value;
} FixedRow;
typedef struct {
  u32 offset, size;
} Parameter;
typedef struct {
  char *name;
  struct Module *module;
  u32 register_bytes, static_shared, most_dynamic_shared, local_bytes, most_threads;
  u32 smallest_shared_access;
  Size required_block;
  u32 parameter_count, parameter_bytes, row_count, instruction_count;
  Parameter *parameters;
  FixedRow *rows;
  Instruction *code;
} Kernel;
typedef struct {
  char *name;
  u64 address, size;
} Variable;
typedef struct Module {
  char *ptx_path;
  int device;
  u32 kernel_count, variable_count;
  Kernel *kernels;
  Variable *variables;
} Module;

/* translate.c, program.c */
const char *own_folder(void);
Result translate(const char *ptx, char **stem, char *log, size_t log_size);
Result read_program(const char *stem, Module *);

/* launch.c */
typedef struct {
  Kernel *kernel;
  Size grid, block;
  u32 shared_bytes;
  u8 parameters[];
} Launch;
Result prepare_launch(Kernel *, Size grid, Size block, u32 dynamic, void **arguments, Launch **);
Result enqueue_launch(const Launch *, Stream *);

/* blocks.c */
void run_launch(const Launch *);

/* counts.c */
void record(const char *format, ...) PRINTF(1);
