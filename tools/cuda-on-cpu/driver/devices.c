/* What the devices say that they are: H100s. */
#include "driver.h"

static const struct {
  int attribute, value;
} ATTRIBUTES[] = {
    {1, MOST_THREADS},   /* threads in a block */
    {2, MOST_THREADS},   /* block x */
    {3, MOST_THREADS},   /* block y */
    {4, 64},             /* block z */
    {5, INT32_MAX},      /* grid x */
    {6, 65535},          /* grid y */
    {7, 65535},          /* grid z */
    {8, DEFAULT_SHARED}, /* shared memory of a block */
    {10, LANES},         /* warp size */
    {12, 65536},         /* registers of a block */
    {13, 1700000},       /* clock, in kHz */
    {16, 132},           /* SMs */
    {17, 0},             /* kernels time out */
    {18, 0},             /* integrated */
    {19, 1},             /* can map host memory */
    {38, 50 << 20},      /* L2 cache */
    {39, 2048},          /* threads on an SM */
    {41, 1},             /* unified addressing */
    {81, 228 << 10},     /* shared memory of an SM */
    {82, 65536},         /* registers of an SM */
    {83, 1},             /* managed memory */
    {88, 0},             /* can read pageable memory */
    {89, 1},             /* concurrent managed access */
    {97, MOST_SHARED},   /* shared memory of a block that opts in */
    {106, 32},           /* blocks on an SM */
    {113, 1},            /* read-only host registration */
    {114, 0},            /* timeline semaphore interop */
    {115, 1},            /* memory pools */
    {122, 0},            /* 64-bit stream memory operations */
    {126, 4},            /* memory sync domains */
};

API cuDriverGetVersion(int *version) {
  *version = 13000;
  return SUCCESS;
}

API cuDeviceGetCount(int *count) {
  *count = settings.devices;
  return *count ? SUCCESS : NOT_INITIALIZED;
}

API cuDeviceGet(int *device, int number) {
  *device = number;
  return number >= 0 && number < settings.devices ? SUCCESS : INVALID_DEVICE;
}

API cuDeviceGetName(char *name, int capacity, int device) {
  snprintf(name, capacity, "NVIDIA H100 (cuda-on-cpu)");
  return SUCCESS;
}

API cuDeviceGetUuid(u8 uuid[16], int device) {
  memset(uuid, 0xcc, 16);
  uuid[15] = device;
  return SUCCESS;
}

API cuDeviceGetAttribute(int *value, int attribute, int device) {
  enum { MAJOR = 75, MINOR = 76 };
  if (attribute == MAJOR || attribute == MINOR) {
    *value = attribute == MAJOR ? settings.capability / 10 : settings.capability % 10;
    return SUCCESS;
  }
  for (size_t n = 0; n < sizeof ATTRIBUTES / sizeof *ATTRIBUTES; n++) {
    if (ATTRIBUTES[n].attribute != attribute) continue;
    *value = ATTRIBUTES[n].value;
    return SUCCESS;
  }
  return refuse(NOT_SUPPORTED, "device attribute %d is not implemented", attribute);
}
