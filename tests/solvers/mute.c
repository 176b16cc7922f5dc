/* Prints a bad step to stdout, or to the file named, and never flushes. */
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
    fprintf(argc > 1 ? fopen(argv[1], "w") : stdout, "step 1 res 1.0\nstep 2 res 1.0e100\n");
    sleep(600);
}
