/* Loops whose counts are known by construction: kernels CASE[,CASE...] N REPEATS.
   Prints a checksum, and to standard error the wall time of the loops. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "../work.h"

#define ROW 8
#define DIMENSIONS 3

static NOINLINE void triad(long n, double *restrict a, const double *restrict b, const double *restrict c) {
#pragma omp parallel for
    for (long i = 0; i < n; i++) // loop: triad
        a[i] = b[i] + 3.0 * c[i];
}

static NOINLINE void stencil(long n, double *restrict next, const double *restrict grid) {
#pragma omp parallel for
    for (long i = 1; i < n - 1; i++) // loop: stencil's rows
        for (long j = 1; j < n - 1; j++) // loop: stencil
            next[i * n + j] = 0.25 * (grid[i * n + j - n] + grid[i * n + j + n] + grid[i * n + j - 1] + grid[i * n + j + 1]);
}

static NOINLINE void matmul(long n, double *restrict c, const double *restrict a, const double *restrict b) {
#pragma omp parallel for
    for (long i = 0; i < n; i++) // loop: matmul's rows
        for (long k = 0; k < n; k++)
            for (long j = 0; j < n; j++) // loop: matmul
                c[i * n + j] += a[i * n + k] * b[k * n + j];
}

static NOINLINE void spmv(long n, double *y, const double *values, const double *x, const int *starts, const int *columns) {
#pragma omp parallel for
    for (long row = 0; row < n; row++) { // loop: spmv's rows
        double sum = 0;
        for (int k = starts[row]; k < starts[row + 1]; k++) // loop: spmv
            sum += values[k] * x[columns[k]];
        y[row] = sum;
    }
}

static NOINLINE void nbody(long n, double *restrict force, const double *restrict x, const double *restrict y) {
#pragma omp parallel for
    for (long i = 0; i < n; i++) { // loop: nbody's bodies
        double sum = 0;
        for (long j = 0; j < n; j++) { // loop: nbody
            double dx = x[j] - x[i], dy = y[j] - y[i];
            double square = dx * dx + dy * dy + 0.01;
            sum += dx / (square * sqrt(square));
        }
        force[i] = sum;
    }
}

static NOINLINE void brief(long n, long dimensions, double *restrict a, const double *restrict b) {
    for (long i = 0; i < n; i++) // loop: brief's points
        for (long d = 0; d < dimensions; d++) // loop: brief
            a[i * dimensions + d] += 0.5 * b[i * dimensions + d];
}

static NOINLINE void smooth(long n, double *a) {
    for (long i = 1; i < n; i++) // loop: smooth
        a[i] = 0.5 * a[i - 1] + a[i] * 0.25;
}

static NOINLINE void column(long n, double *restrict a, const int *restrict b) {
    for (long i = 0; i < n; i++) // loop: column
        a[i * ROW] = b[i];
}

static NOINLINE double damped(double value) { return 0.5 * value + 1.0; }

static NOINLINE void apply(long n, double *a) {
    for (long i = 0; i < n; i++) // loop: apply
        a[i] = damped(a[i]);
}

static NOINLINE void steps(long n, long count, double *a, double *b) {
    for (long step = 0; step < count; step++) { // loop: steps
        for (long i = 1; i < n - 1; i++) // loop: one step
            a[i] = 0.25 * (b[i - 1] + b[i + 1]) + 0.5 * b[i];
        double *last = a;
        a = b, b = last;
    }
}

static NOINLINE long fibonacci(long n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2) + (n > 90); }

static double *array(long len) {
    double *values = aligned_alloc(64, (len * sizeof *values + 63) / 64 * 64);
    /* The page faults, which are slow on some machines, then belong to no loop of this program. */
    explicit_bzero(values, len * sizeof *values);
    for (long i = 0; i < len; i++) values[i] = (i % 97) / 97.0;
    return values;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static double run(const char *name, long n, long repeats) {
#define IS(it) (strcmp(name, it) == 0)
#define REPEAT(call) for (long repeat = 0; repeat < repeats; repeat++) call
    long len = IS("stencil") || IS("matmul") ? n * n : IS("spmv") || IS("brief") || IS("column") ? n * ROW : n;
    double *a = array(len), *b = array(len), *c = array(len);
    int *starts = malloc((n + 1) * sizeof(int)), *columns = calloc(len, sizeof(int));
    /* Rows have 7 and 9 entries in turn. */
    for (long row = 0; row <= n && IS("spmv"); row++) starts[row] = row * ROW - row % 2;
    for (long k = 0; k < len && IS("spmv"); k++) columns[k] = (k / ROW + k % ROW * 37) % n;
    double began = now();
    if (IS("triad")) REPEAT(triad(n, a, b, c));
    if (IS("stencil")) REPEAT(stencil(n, a, b));
    if (IS("matmul")) REPEAT(matmul(n, a, b, c));
    if (IS("spmv")) REPEAT(spmv(n, a, b, c, starts, columns));
    if (IS("nbody")) REPEAT(nbody(n, a, b, c));
    if (IS("brief")) REPEAT(brief(n, DIMENSIONS, a, b));
    if (IS("smooth")) REPEAT((smooth(n, a), a[0] += 1, memcpy(a + 1, b, (n - 1) * sizeof *a)));
    if (IS("column")) REPEAT(column(n, a, columns));
    if (IS("apply")) REPEAT(apply(n, a));
    if (IS("steps")) steps(n, repeats, a, b);
    if (IS("fibonacci")) REPEAT(a[0] += fibonacci(n));
    fprintf(stderr, "seconds %f\n", now() - began);
    return a[0] + a[len / 2 + n / 2 - (len == n ? n / 2 : 0)];
}

int main(int count, char **arguments) {
    if (count != 4) return 2;
    for (char *name = strtok(arguments[1], ","); name; name = strtok(NULL, ","))
        printf("%s %.17g\n", name, run(name, atol(arguments[2]), atol(arguments[3])));
}
