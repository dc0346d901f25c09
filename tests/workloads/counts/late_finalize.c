/* Linked into an Open MPI program, this holds rank 0 in its first MPI_Finalize, as a busy machine can. */
#include <dlfcn.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

int PMIx_Finalize(const void *info, size_t count) {
    int (*finalize)(const void *, size_t) = dlsym(dlopen("libpmix.so.2", RTLD_NOW), "PMIx_Finalize");
    if (atoi(getenv("PMIX_RANK")) == 0 && mkdir("was-late", 0700) == 0) sleep(3);
    return finalize(info, count);
}
