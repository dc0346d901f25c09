! A module procedure with a private one inlined, beneath a large automatic array.
module solver
  implicit none
  private
  public :: relax
contains
  subroutine smooth(cells)
    real(8), intent(inout) :: cells(:)
    integer :: i
    do i = 2, size(cells)
      cells(i) = (cells(i) + cells(i - 1)) / 2.0001d0 + 1
    end do
  end subroutine

  subroutine relax(cells)
    real(8), intent(inout) :: cells(:)
    call smooth(cells)
  end subroutine
end module

program heat
  use solver
  implicit none
  real(8) :: cells(400000), used
  cells = 1
  used = 0
  do while (used < 1)
    call relax(cells)
    call cpu_time(used)
  end do
end program
