! An MPI job in Fortran, whose Newton iteration has no root and no limit on one rank: newton NAME ODD_RANK
program newton
  use mpi
  implicit none
  integer :: rank, odd, error
  character(16) :: argument
  double precision :: x, energy, total

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call get_command_argument(2, argument)
  read (argument, *) odd
  call MPI_Barrier(MPI_COMM_WORLD, error)
  print '(a)', 'ready'
  flush (6)
  energy = merge(-1d0, 2d0, rank == odd)
  x = 0.5d0
  do while (abs(x*x - energy) > 1d-9)  ! at: unbounded_newton
    x = x - (x*x - energy)/(2*x)       ! at: unbounded_newton
  end do                               ! at: unbounded_newton
  call MPI_Allreduce(x, total, 1, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error)
  call MPI_Finalize(error)
end program
