/* Stands in for libamdhip64.so. The macros say what the machine has. With /sys/class/kfd, it needs /dev/kfd too. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int selected(const char *mask, int available) {
    int count = 0;
    if (!mask) return available;
    for (char *end;; mask = end + 1) {
        long index = strtol(mask, &end, 10);
        if (end == mask || index < 0 || index >= available) return count;
        count++;
        if (*end != ',') return count;
    }
}

static int visible(void) {
    char *inner = getenv("HIP_VISIBLE_DEVICES");
    if (!access("/sys/class/kfd", F_OK) && access("/dev/kfd", W_OK)) return 0;
    return selected(inner ? inner : getenv("CUDA_VISIBLE_DEVICES"), selected(getenv("ROCR_VISIBLE_DEVICES"), GPUS));
}

int hipInit(unsigned flags) { return RESULT ? RESULT : visible() ? 0 : 100; }
int hipGetDeviceCount(int *count) { *count = visible(); return 0; }
int hipDeviceGetName(char *name, int size, int device) { strncpy(name, "Stand-in", size); return 0; }
int hipGetDeviceProperties(char *properties, int device) {
    unsigned major, minor, step;
    char *override = getenv("HSA_OVERRIDE_GFX_VERSION");
    strcpy(properties + 396, GFX);
    if (override && sscanf(override, "%u.%u.%u", &major, &minor, &step) == 3)
        sprintf(properties + 396, "gfx%u%x%x", major, minor, step);
    return 0;
}
