/* Scores the number of ranks. With an argument above 0.5 it diverges instead, and is as hard to stop as it can be. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, one = 1, total, diverges = atof(argv[1]) > 0.5;
    char host[64];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    gethostname(host, sizeof host);
    printf("rank %d on %s after %d strays\n", rank, host, system("exit $(pgrep -cx stray)") >> 8);
    MPI_Barrier(MPI_COMM_WORLD);
    if (diverges) {
        signal(SIGTERM, SIG_IGN);
        system("cp /bin/sleep stray$$ && mkdir -p s$$ && mv stray$$ s$$/stray && setsid -f s$$/stray 600 >/dev/null 2>&1");
    }
    MPI_Allreduce(&one, &total, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) printf("step 1 res %g\nfinal %d\n", diverges ? 1e9 : 0.0, total);
    while (diverges) sleep(1);
    return MPI_Finalize();
}
