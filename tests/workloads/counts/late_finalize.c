/* Linked into an Open MPI program, this keeps rank 0 connected after its first run's last barrier, as a busy machine can. */
#include <dlfcn.h>
#include <mpi.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static int is_late;

int MPI_Finalize(void) {
    is_late = atoi(getenv("PMIX_RANK")) == 0 && mkdir("was-late", 0700) == 0;
    return PMPI_Finalize();
}

int PMIx_Finalize(const void *info, size_t count) {
    int (*finalize)(const void *, size_t) = dlsym(dlopen("libpmix.so.2", RTLD_NOW), "PMIx_Finalize");
    if (is_late) sleep(3);
    return finalize(info, count);
}
