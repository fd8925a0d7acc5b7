/* The environment variables. */
#include "driver.h"

Settings settings;

static const char *setting(const char *name, const char *otherwise) {
  const char *value = getenv(name);
  return value && *value ? value : otherwise;
}

Result read_settings(void) {
  const char *orders[] = {"forward", "reverse", "threads", "reverse-threads"};
  const char *order = setting("CUDA_ON_CPU_ORDER", "forward");
  int n = 0;
  while (n < 4 && strcmp(order, orders[n])) n++;
  if (n == 4)
    return refuse(INVALID_VALUE,
                  "CUDA_ON_CPU_ORDER must be forward, reverse, threads or reverse-threads");
  const char *counts = setting("CUDA_ON_CPU_COUNTS", NULL);
  settings = (Settings){
      .reverse = n & 1,
      .one_by_one = n & 2,
      .races = strcmp(setting("CUDA_ON_CPU_RACES", "1"), "0"),
      .any_thread = strcmp(setting("CUDA_ON_CPU_ANY_THREAD", "0"), "0"),
      .devices = atoi(setting("CUDA_ON_CPU_DEVICES", "1")),
      .capability = atoi(setting("CUDA_ON_CPU_CAPABILITY", "90")),
      .counts = counts ? strdup(counts) : NULL,
  };
  if (settings.devices < 1 || settings.devices > MOST_DEVICES)
    return refuse(INVALID_VALUE, "CUDA_ON_CPU_DEVICES must be from 1 to %d", MOST_DEVICES);
  return SUCCESS;
}
