// Forks three children in turn. Each loads CPython at another address, and runs it with the arguments.

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **arguments) {
    for (int child = 0; child < 3; child++) {
        if (fork() == 0) {
            mmap(0, (1 + child) << 26, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            int (*run)(int, char **) = dlsym(dlopen("libpython3.11.so.1", RTLD_NOW | RTLD_GLOBAL), "Py_BytesMain");
            return run(count, arguments);
        }
        wait(0);
    }
}
