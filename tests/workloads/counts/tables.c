/* A hot loop with data after it, as GHC lays out its tables. Read as code, the data uses the gs register. */
#include <stdio.h>

__asm__(".text\n.globl with_table\n.type with_table, @function\nwith_table:\n"
        "mov $1, %eax\n1: imul $3, %rax\ndec %rdi\njnz 1b\nret\n"
        ".byte 0x65, 0x00, 0x00, 0x06, 0x00, 0x00, 0x00, 0x00\n.size with_table, . - with_table\n");

long with_table(long);

int main(void) {
    printf("%d\n", with_table(200000000) != 0);
}
