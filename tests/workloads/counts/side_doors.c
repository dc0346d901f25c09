/* Hand-written loops that their neighbours enter by a short jump, past their first four bytes. */
#include <stdio.h>

#define SIDE(name) \
    ".globl " #name "_side\n.type " #name "_side, @function\n" #name "_side:\n" \
    "push %rbp\nmov %rsp, %rbp\njmp 1f\n.p2align 4\n"
#define LOOP(name) \
    ".globl " #name "\n.type " #name ", @function\n" #name ":\n" \
    "push %rbp\nmov %rsp, %rbp\n1: mov $1, %eax\n2: imul $3, %rax\ndec %rdi\njnz 2b\npop %rbp\nret\n" \
    ".size " #name ", . - " #name "\n"

/* The first two share their unwind information, and the third has none. */
__asm__(".text\n.cfi_startproc\n" SIDE(shared) LOOP(shared) ".cfi_endproc\n"
        ".p2align 4\n" SIDE(bare) ".cfi_startproc\n" LOOP(bare) ".cfi_endproc\n");

long shared(long), shared_side(long), bare(long), bare_side(long);

int main(void) {
    long sum = shared(200000000) ^ bare(200000001);
    printf("%d %ld %ld\n", sum != 0, shared_side(2), bare_side(3));
}
