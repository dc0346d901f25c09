/* A fixed amount of work: as many rounds as the argument says, of about a millisecond each. */
#include "work.h"

static NOINLINE void round_of_work(void) { SPIN(CHUNK); }

int main(int count, char **arguments) {
    for (int round = count > 1 ? atoi(arguments[1]) : 1; round; round--) round_of_work();
}
