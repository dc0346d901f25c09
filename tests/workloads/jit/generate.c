/* Runs generated code with a frame pointer, and names it `first` and later `second`, in a perf map
   or, with an argument, a jitdump file. */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../work.h"

/* push %rbp; mov %rsp,%rbp; call *%rdi; pop %rbp; ret */
static const unsigned char CODE[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};

static NOINLINE void callee(void) { SPIN(CHUNK); }

static void describe(FILE *file, int is_dump, void *code, const char *name) {
    if (is_dump) {
        uint32_t head[] = {0, 56 + strlen(name) + 1 + sizeof CODE, 0, 0, getpid(), getpid()};
        uint64_t place[] = {(uint64_t)code, (uint64_t)code, sizeof CODE, 0};
        fwrite(head, sizeof head, 1, file);
        fwrite(place, sizeof place, 1, file);
        fwrite(name, strlen(name) + 1, 1, file);
        fwrite(CODE, sizeof CODE, 1, file);
    } else {
        fprintf(file, "ne\r\n%p 8 %s\r\n%p 8 half a li", code, name, (void *)1);
    }
    fflush(file);
}

int main(int count, char **arguments) {
    char path[64];
    sprintf(path, count > 1 ? "jit-%d.dump" : "/tmp/perf-%d.map", getpid());
    FILE *file = fopen(path, "w+");
    if (getenv("MAP_OWNER") && fchown(fileno(file), atoi(getenv("MAP_OWNER")), -1)) return 1;
    if (count > 1) {
        fwrite((uint32_t[10]){0x4a695444, 1, 40, 62}, 40, 1, file);
        mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(file), 0);
    }
    void *code = mmap(0, 4096, PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, CODE, sizeof CODE);
    for (int phase = 0; phase < 2; phase++) {
        describe(file, count > 1, code, phase ? "second" : "first");
        setenv("WORK_SECONDS", phase ? "3" : "1", 1);
        while (time_is_left()) ((void (*)(void (*)(void)))code)(callee);
    }
}
