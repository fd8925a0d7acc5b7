/* Modules and their kernels. */
#include "driver.h"

API cuModuleLoadDataEx(Module **made, const char *ptx, unsigned count, int *options,
                       void **values) {
  enum { ERROR_LOG = 5, ERROR_LOG_SIZE = 6 };
  int device;
  TRY(current_device(__func__, &device));
  char *log = NULL, *stem;
  size_t log_size = 0;
  for (unsigned n = 0; n < count; n++) {
    if (options[n] == ERROR_LOG) log = values[n];
    if (options[n] == ERROR_LOG_SIZE) log_size = (u32)(uintptr_t)values[n];
  }
  const char *target = strstr(ptx, ".target sm_");
  int needed = target ? atoi(target + strlen(".target sm_")) : 0;
  if (needed > settings.capability)
    return refuse(INVALID_PTX, ".target sm_%d is newer than the device, which is sm_%d", needed,
                  settings.capability);
  TRY(translate(ptx, &stem, log, log ? log_size : 0));
  *made = calloc(1, sizeof **made);
  (*made)->device = device;
  Result result = read_program(stem, *made);
  free(stem);
  return result;
}

API cuModuleLoadData(Module **made, const char *ptx) {
  return cuModuleLoadDataEx(made, ptx, 0, NULL, NULL);
}

API cuModuleUnload(Module *module) {
  wait_until_idle();
  for (Kernel *k = module->kernels; k < module->kernels + module->kernel_count; k++) {
    for (u32 n = 0; n < k->instruction_count; n++) free((void *)k->code[n].operands);
    free(k->name);
    free(k->parameters);
    free(k->rows);
    free(k->code);
  }
  for (u32 n = 0; n < module->variable_count; n++) {
    release(module->variables[n].address);
    free(module->variables[n].name);
  }
  free(module->kernels);
  free(module->variables);
  free(module->ptx_path);
  free(module);
  return SUCCESS;
}

API cuModuleGetFunction(Kernel **kernel, Module *module, const char *name) {
  for (*kernel = module->kernels; *kernel < module->kernels + module->kernel_count; ++*kernel)
    if (!strcmp((*kernel)->name, name)) return SUCCESS;
  *kernel = NULL;
  return NOT_FOUND;
}

API cuModuleGetGlobal(u64 *address, size_t *size, Module *module, const char *name) {
  for (Variable *v = module->variables; v < module->variables + module->variable_count; v++) {
    if (strcmp(v->name, name)) continue;
    if (address) *address = v->address;
    if (size) *size = v->size;
    return SUCCESS;
  }
  return NOT_FOUND;
}

API cuFuncSetAttribute(Kernel *kernel, int attribute, int value) {
  enum { MAX_DYNAMIC_SHARED = 8 };
  if (attribute != MAX_DYNAMIC_SHARED)
    return refuse(NOT_SUPPORTED, "function attribute %d is not implemented", attribute);
  if (value < 0 || value + kernel->static_shared > MOST_SHARED)
    return refuse(INVALID_VALUE, "%s cannot have %d bytes of dynamic shared memory", kernel->name,
                  value);
  kernel->most_dynamic_shared = value;
  return SUCCESS;
}
