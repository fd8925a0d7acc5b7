/* Allocations. Device addresses are ones that no host can map, and are never used twice. */
#include "driver.h"

#include <pthread.h>

#define DEVICE_BASE 0x00d0000000000000ull
#define CAPACITY (80ull << 30)
enum { ALIGNMENT = 256, WIDEST_LOAD = 16, GAP = 1 << 20 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Allocation **table; /* Sorted by address. */
static size_t count, capacity;
static u64 next_address = DEVICE_BASE + GAP;

bool is_device_address(u64 address) { return address >> 52 == DEVICE_BASE >> 52; }

void fill_with_garbage(void *bytes, u64 size) {
  static _Thread_local u64 seed = 1;
  u64 words[64];
  for (int n = 0; n < 64; n++) {
    seed = seed * 6364136223846793005ull + 1442695040888963407ull;
    words[n] = (seed ^ seed >> 32) | 0x7000700070007000ull; /* Huge in any type. */
  }
  for (u64 at = 0; at < size; at += sizeof words)
    memcpy((u8 *)bytes + at, words, size - at < sizeof words ? size - at : sizeof words);
}

/* How many allocations start at or before the address. */
static size_t position(u64 address) {
  size_t low = 0, high = count;
  while (low < high) {
    size_t middle = (low + high) / 2;
    if (table[middle]->address <= address) low = middle + 1;
    else high = middle;
  }
  return low;
}

/* Fails if it overlaps another. */
static bool insert(Allocation *a) {
  pthread_mutex_lock(&lock);
  if (a->home <= POOLED) {
    a->address = next_address + ALIGNMENT;
    next_address += (a->size / GAP + 2) * GAP;
  }
  size_t at = position(a->address + a->size - 1);
  bool is_free = !at || table[at - 1]->address + table[at - 1]->size <= a->address;
  if (is_free) {
    if (count == capacity) table = realloc(table, (capacity = 2 * capacity + 64) * sizeof *table);
    memmove(table + at + 1, table + at, (count++ - at) * sizeof *table);
    table[at] = a;
  }
  pthread_mutex_unlock(&lock);
  return is_free;
}

Allocation *find_allocation(u64 address, u64 size) {
  pthread_mutex_lock(&lock);
  size_t at = position(address);
  Allocation *a = at ? table[at - 1] : NULL;
  if (a && (size > a->size || address - a->address > a->size - size)) a = NULL;
  pthread_mutex_unlock(&lock);
  return a;
}

void describe_address(u64 address, char *text, size_t size) {
  snprintf(text, size, "0x%lx, which is in no allocation, or in one that was freed", address);
  pthread_mutex_lock(&lock);
  for (size_t n = 0; n < count; n++) {
    s64 offset = address - table[n]->address;
    if (offset > -GAP / 2 && offset < (s64)table[n]->size + GAP / 2) {
      snprintf(text, size, "offset %ld of an allocation of %lu bytes", offset, table[n]->size);
      if (offset >= 0 && offset <= (s64)table[n]->size) break;
    }
  }
  pthread_mutex_unlock(&lock);
}

Result allocate(Home home, int device, u64 size, Allocation **made) {
  const char *homes[] = {"device", "pool", "managed", "pinned"};
  void *bytes;
  if (!size) return refuse(INVALID_VALUE, "cannot allocate 0 bytes");
  if (size > CAPACITY || posix_memalign(&bytes, ALIGNMENT, size + WIDEST_LOAD))
    return refuse(OUT_OF_MEMORY, "cannot allocate %lu bytes", size);
  fill_with_garbage(bytes, size + WIDEST_LOAD);
  *made = malloc(sizeof **made);
  **made = (Allocation){(u64)bytes, size, bytes, home, device};
  insert(*made);
  record("\"event\": \"allocate\", \"memory\": \"%s\", \"bytes\": %lu", homes[home], size);
  return SUCCESS;
}

static void destroy(void *allocation) {
  Allocation *a = allocation;
  if (a->home != REGISTERED) free(a->bytes);
  free(a->touched);
  free(a);
}

/* The address is invalid at once. The bytes outlive whatever is running now. */
Result release(u64 address) {
  pthread_mutex_lock(&lock);
  size_t at = position(address);
  Allocation *a = at && table[at - 1]->address == address ? table[at - 1] : NULL;
  if (a) memmove(table + at - 1, table + at, (count-- - at) * sizeof *table);
  pthread_mutex_unlock(&lock);
  if (!a) return refuse(INVALID_VALUE, "cannot free 0x%lx: no allocation starts there", address);
  enqueue(destroy, a);
  return SUCCESS;
}

static Result allocate_here(const char *call, Home home, u64 size, u64 *address) {
  int device;
  Allocation *a = NULL;
  TRY(current_device(call, &device));
  TRY(allocate(home, device, size, &a));
  *address = a->address;
  return SUCCESS;
}

API cuMemAlloc(u64 *address, size_t size) { return allocate_here(__func__, DEVICE, size, address); }

API cuMemAllocManaged(u64 *address, size_t size, unsigned flags) {
  return allocate_here(__func__, MANAGED, size, address);
}

API cuMemHostAlloc(u64 *address, size_t size, unsigned flags) {
  enum { WRITE_COMBINED = 4 };
  if (flags & WRITE_COMBINED) record("\"event\": \"write_combined\", \"bytes\": %zu", size);
  return allocate_here(__func__, PINNED, size, address);
}

/* Freeing waits for the device, except for memory from a pool. */
static Result free_now(const char *call, u64 address) {
  Allocation *a = find_allocation(address, 1);
  if (a && a->home != POOLED) synchronize(call);
  return address ? release(address) : SUCCESS;
}

API cuMemFree(u64 address) { return free_now(__func__, address); }

API cuMemFreeHost(u64 address) { return free_now(__func__, address); }

API cuMemHostRegister(void *bytes, size_t size, unsigned flags) {
  enum { READ_ONLY = 8 };
  int device;
  TRY(current_device(__func__, &device));
  if (!bytes || !size) return INVALID_VALUE;
  Allocation *a = malloc(sizeof *a);
  *a = (Allocation){(u64)bytes, size, bytes, REGISTERED, device, flags & READ_ONLY};
  if (insert(a)) return SUCCESS;
  free(a);
  return HOST_MEMORY_ALREADY_REGISTERED;
}

API cuMemHostUnregister(u64 address) {
  Allocation *a = find_allocation(address, 1);
  return a && a->home == REGISTERED ? free_now(__func__, address) : HOST_MEMORY_NOT_REGISTERED;
}

API cuMemHostGetDevicePointer(u64 *address, u64 host, unsigned flags) {
  Allocation *a = find_allocation(host, 1);
  *address = host;
  return a && is_on_host(a) ? SUCCESS : INVALID_VALUE;
}

API cuMemPrefetchAsync(u64 address, size_t size, int device, Stream *stream) {
  Allocation *a = find_allocation(address, size);
  return a && a->home == MANAGED ? SUCCESS : INVALID_VALUE;
}
