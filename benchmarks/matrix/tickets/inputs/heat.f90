! Keeps a 32 MB work array on the stack, as Intel's compiler does by default.
program heat
  call relax(2000)
contains
  subroutine relax(n)
    integer, intent(in) :: n
    real(8) :: grid(n, n)
    grid = 1
    print *, 'total heat', sum(grid)
  end subroutine
end program
