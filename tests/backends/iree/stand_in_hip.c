/* A stand-in for ROCm's libamdhip64.so, under IREE's real HIP driver.
 *
 * It cannot run AMD's machine code. Its memory is the host's, it loads only code objects for the
 * current GPU, and whatever kernel is launched, it negates f32s from the first buffer into the
 * second. So it shows that data reaches the right GPU and comes back, and nothing about kernels.
 *
 *   STAND_IN_GPUS      name/architecture/UUID for each GPU, with commas between them
 *   STAND_IN_ELEMENTS  how many elements a launch negates
 *   STAND_IN_LOG       a file that gets the GPU's number at each launch
 */
#include <elf.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OK = 0, NO_DEVICE = 100, NO_BINARY_FOR_GPU = 209, NOT_SUPPORTED = 801 };

static struct { char name[64], architecture[64], uuid[17]; } gpus[8];
static int gpu_count;

int hipInit(unsigned flags) {
  const char *text = getenv("STAND_IN_GPUS");
  int used;
  for (gpu_count = 0; text && gpu_count < 8; gpu_count++, text += used + (text[used] == ',')) {
    if (sscanf(text, "%63[^/]/%63[^/]/%16[^,]%n", gpus[gpu_count].name,
               gpus[gpu_count].architecture, gpus[gpu_count].uuid, &used) != 3)
      break;
  }
  return gpu_count ? OK : NO_DEVICE;
}

const char *hipGetErrorName(int error) {
  if (error == NO_DEVICE) return "hipErrorNoDevice";
  return error == NO_BINARY_FOR_GPU ? "hipErrorNoBinaryForGpu" : "hipErrorNotSupported";
}

const char *hipGetErrorString(int error) {
  return error == NO_DEVICE ? "no ROCm-capable device is detected" : hipGetErrorName(error);
}

/* Devices */

int hipGetDeviceCount(int *count) { *count = gpu_count; return OK; }
int hipDeviceGet(int *device, int index) { *device = index; return OK; }
int hipDeviceGetName(char *name, int size, int device) {
  snprintf(name, size, "%s", gpus[device].name);
  return OK;
}
int hipDeviceGetUuid(char *uuid, int device) { memcpy(uuid, gpus[device].uuid, 16); return OK; }
int hipDeviceCanAccessPeer(int *can) { *can = 0; return OK; }

/* IREE asks only whether features are there, and for limits. */
int hipDeviceGetAttribute(int *value, int attribute, int device) { *value = 65536; return OK; }

int hipGetDeviceProperties(char *properties, int device) {
  enum { SIZE = 792, GCN_ARCH_NAME = 396 }; /* of hipDeviceProp_tR0000 */
  memset(properties, 0, SIZE);
  strcpy(properties + GCN_ARCH_NAME, gpus[device].architecture);
  return OK;
}

/* A context or a stream is its GPU's number plus one. */

static _Thread_local intptr_t contexts[16];
static _Thread_local int depth;

int hipDevicePrimaryCtxRetain(intptr_t *context, int device) { *context = device + 1; return OK; }
int hipCtxGetCurrent(intptr_t *context) { *context = contexts[depth]; return OK; }
int hipCtxSetCurrent(intptr_t context) { contexts[depth] = context; return OK; }
int hipSetDevice(int device) { return hipCtxSetCurrent(device + 1); }
int hipCtxPushCurrent(intptr_t context) { contexts[++depth] = context; return OK; }
int hipCtxPopCurrent(intptr_t *context) {
  if (context) *context = contexts[depth];
  depth -= depth > 0;
  return OK;
}
int hipStreamCreateWithFlags(intptr_t *stream, unsigned flags) { return hipCtxGetCurrent(stream); }

/* Memory. All work is done at once, so streams and events have nothing to wait for. */

int hipMalloc(void **pointer, size_t size) { return posix_memalign(pointer, 256, size); }
int hipFree(void *pointer) { free(pointer); return OK; }
int hipMemcpy(void *to, const void *from, size_t size) { memmove(to, from, size); return OK; }
int hipHostGetDevicePointer(void **device, void *host) { *device = host; return OK; }
int hipMemsetD8Async(void *to, char value, size_t count) { memset(to, value, count); return OK; }
int hipLaunchHostFunc(intptr_t stream, void (*function)(void *), void *data) {
  function(data);
  return OK;
}

#define SAME_AS(other, name) extern __typeof__(other) name __attribute__((alias(#other)));
SAME_AS(hipMalloc, hipMallocAsync) SAME_AS(hipMalloc, hipMallocFromPoolAsync)
SAME_AS(hipMalloc, hipMallocManaged) SAME_AS(hipMalloc, hipHostMalloc)
SAME_AS(hipFree, hipFreeAsync) SAME_AS(hipFree, hipHostFree)
SAME_AS(hipMemcpy, hipMemcpyAsync) SAME_AS(hipMemcpy, hipMemcpyHtoDAsync)

/* Kernels */

int hipModuleLoadDataEx(const void **module, const void *image) {
  static const struct { const char *name; int machine; } known[] = {
      {"gfx90a", 0x3f}, {"gfx942", 0x4c}, {"gfx1100", 0x41}};
  Elf64_Ehdr header;
  memcpy(&header, image, sizeof header);
  const char *own = gpus[contexts[depth] - 1].architecture;
  *module = image;
  for (size_t n = 0; n < sizeof known / sizeof *known; n++) {
    if (strstr(own, known[n].name) && (header.e_flags & 0xff) == known[n].machine) return OK;
  }
  return NO_BINARY_FOR_GPU;
}

int hipFuncGetAttribute(int *value) { *value = 0; return OK; }

int hipModuleLaunchKernel(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                          unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                          intptr_t stream, float ***buffers) {
  for (int n = 0; n < atoi(getenv("STAND_IN_ELEMENTS")); n++) (*buffers[1])[n] = -(*buffers[0])[n];
  FILE *log = fopen(getenv("STAND_IN_LOG"), "a");
  fprintf(log, "%d\n", (int)stream - 1);
  return fclose(log);
}

/* The rest of what IREE looks up. */

#define MAKES_HANDLE(name) int name(void **handle) { *handle = gpus; return OK; }
MAKES_HANDLE(hipEventCreate) MAKES_HANDLE(hipEventCreateWithFlags)
MAKES_HANDLE(hipMemPoolCreate) MAKES_HANDLE(hipModuleGetFunction)

#define GIVES(result, name) int name(void) { return result; }
GIVES(OK, hipDevicePrimaryCtxRelease) GIVES(OK, hipEventDestroy) GIVES(OK, hipEventQuery)
GIVES(OK, hipEventRecord) GIVES(OK, hipEventSynchronize) GIVES(OK, hipFuncSetAttribute)
GIVES(OK, hipGetLastError) GIVES(OK, hipHostRegister) GIVES(OK, hipHostUnregister)
GIVES(OK, hipMemPoolDestroy) GIVES(OK, hipMemPoolGetAttribute) GIVES(OK, hipMemPoolSetAttribute)
GIVES(OK, hipMemPoolTrimTo) GIVES(OK, hipMemPrefetchAsync) GIVES(OK, hipModuleUnload)
GIVES(OK, hipStreamDestroy) GIVES(OK, hipStreamSynchronize) GIVES(OK, hipStreamWaitEvent)

#define LACKS(name) GIVES(NOT_SUPPORTED, name)
LACKS(hipDeviceEnablePeerAccess) LACKS(hipEventElapsedTime)
LACKS(hipGraphAddEmptyNode) LACKS(hipGraphAddEventRecordNode) LACKS(hipGraphAddKernelNode)
LACKS(hipGraphAddMemsetNode) LACKS(hipGraphCreate) LACKS(hipGraphDestroy)
LACKS(hipGraphExecDestroy) LACKS(hipGraphInstantiate) LACKS(hipGraphLaunch)
LACKS(hipLaunchKernel) LACKS(hipMemset) LACKS(hipMemsetAsync) LACKS(hipMemsetD16Async)
LACKS(hipMemsetD32Async) LACKS(hipModuleGetGlobal) LACKS(hipModuleLoadData)
