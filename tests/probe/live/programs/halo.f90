! halo.c in Fortran.
module halo
  use mpi
contains
  subroutine exchange(rank)
    integer :: rank, value, total, error
    value = 0
    if (rank == 1) call MPI_Recv(value, 1, MPI_INTEGER, 0, 9, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error) ! receives
    call MPI_Allreduce(value, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error) ! reduces
  end subroutine
end module

program main
  use halo
  integer :: rank, error
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  print *, rank, getpid()
  flush(6)
  call exchange(rank)
  call MPI_Finalize(error)
end program
