! One parallel loop with two callers.
module solver
contains
  subroutine relax(chunks, total)
    integer, intent(in) :: chunks
    real(8), intent(inout) :: total
    integer :: chunk, step
    !$omp parallel do reduction(+:total)
    do chunk = 1, chunks
      do step = 1, 4000
        total = total*0.999d0 + step
      end do
    end do
  end subroutine
end module

subroutine fine_grid(total) bind(c)
  use solver
  real(8), intent(inout) :: total
  call relax(6000, total)
  total = total/2
end subroutine

subroutine coarse_grid(total) bind(c)
  use solver
  real(8), intent(inout) :: total
  call relax(2000, total)
  total = total/3
end subroutine

program grids
  interface
    subroutine fine_grid(total) bind(c)
      real(8), intent(inout) :: total
    end subroutine
    subroutine coarse_grid(total) bind(c)
      real(8), intent(inout) :: total
    end subroutine
  end interface
  real(8) :: total = 0, used = 0
  do while (used < 3)
    call fine_grid(total)
    call coarse_grid(total)
    call cpu_time(used)
  end do
  if (total < 0) print *, total
end program
