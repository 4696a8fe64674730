/* Stands in for libcuda.so.1 and libnvidia-ml.so.1. The macros say what the machine has. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int visible(void) {
    char *mask = getenv("CUDA_VISIBLE_DEVICES"), *end;
    int count = 0;
    if (!mask) return GPUS;
    /* The one instance that it has is MIG-b, and the driver stops at an entry that it lacks. */
    if (!strncmp(mask, "MIG-", 4)) return mask[4] == 'b';
    for (;; mask = end + 1) {
        long index = strtol(mask, &end, 10);
        if (end == mask || index < 0 || index >= GPUS) return count;
        count++;
        if (*end != ',') return count;
    }
}

int cuInit(unsigned flags) {
    if (getenv("CUDA_LOG_FILE")) creat(getenv("CUDA_LOG_FILE"), 0644);
    if (RESULT == -1) sleep(600);
    if (RESULT == -2) _exit(9);
    return RESULT ? RESULT : visible() ? 0 : 100;
}
int cuDriverGetVersion(int *version) { *version = CUDA; return 0; }
int cuDeviceGetCount(int *count) {
    if (getenv("STAND_IN_STALLS")) sleep(600);
    *count = visible();
    return 0;
}
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char *name, int size, int device) { strncpy(name, "Stand-in", size); return 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
    *value = attribute == 75 ? ARCH / 10 : attribute == 76 ? ARCH % 10 : 0;
    return 0;
}
int nvmlInit_v2(void) { return NVML; }
int nvmlShutdown(void) { return 0; }
