/* Prints what is loaded at the start, and after each dlopen that its arguments ask for.
 * They come in threes: which object opens, the flags, the name. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef void *trampoline(const char *, int, void *(*)(const char *, int));

static struct link_map *own[256];
static int count;

static int is_system(const char *path) {
    return strstr(path, "/libc.so") || strstr(path, "/libdl.so") || strstr(path, "/ld-linux") ||
           strstr(path, "linux-vdso") || !*path;
}

static void report(const char *error) {
    printf("%s %s\n", error ? "failed" : "passed", error ? error : "");
    count = 1;
    for (struct link_map *map = _r_debug.r_map; map; map = map->l_next)
        if (!is_system(map->l_name)) {
            own[count++] = map;
            printf("file %s\n", map->l_name);
        }
}

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IONBF, 0);
    report(NULL);
    for (int i = 1; i + 2 < argc; i += 3) {
        struct link_map *opener = own[atoi(argv[i]) % count];
        int flags = atoi(argv[i + 1]);
        void *handle;
        printf("opener %s\n", opener ? opener->l_name : "");
        if (opener) {
            ElfW(Ehdr) *header = (ElfW(Ehdr) *)opener->l_addr;
            handle = ((trampoline *)(opener->l_addr + header->e_entry))(argv[i + 2], flags, dlopen);
        } else {
            handle = dlopen(argv[i + 2], flags);
        }
        report(handle ? NULL : dlerror());
    }
    return 0;
}
