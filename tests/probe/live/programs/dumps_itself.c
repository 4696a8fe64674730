/* Writes its aarch64 registers, in the order of NT_PRSTATUS, and then its stack. An emulator cannot be traced. */
#include <stdint.h>
#include <unistd.h>

extern char **environ;
static uint64_t registers[33];

__attribute__((noinline)) void leaf(void) {
    __asm__ volatile("stp x29, x30, [%0, 232]; mov x9, sp; adr x10, .; stp x9, x10, [%0, 248]" /* copies */
                     : : "r"(registers) : "x9", "x10", "memory");
    write(1, registers, sizeof registers);
    write(1, (void *)registers[31], (uint64_t)environ - registers[31]);
    _exit(0);
}

__attribute__((noinline)) int grows(int size) {
    volatile char buffer[size];
    buffer[0] = 0;
    leaf(); /* calls leaf */
    return buffer[0];
}

int main(int count, char **arguments) { return grows(100 * count) + 1; }
